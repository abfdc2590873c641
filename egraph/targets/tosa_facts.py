"""The contents of `tosa.toml`."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def facts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("tosa.toml").read_text(encoding="utf-8"))


def op_names() -> list[str]:
    """Every op of any version and profile, named as in a row."""
    return sorted({f"tosa.{op}" for table in facts()["row"] for op in table["allow"]})
