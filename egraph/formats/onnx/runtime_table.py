"""What the installed ONNX Runtime can run on its CPU provider.

The runtime is asked in a subprocess, because some builds crash when asked, and its table is
cached. Where it cannot be asked, the snapshot beside this file stands in.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypedDict

from platformdirs import user_cache_path

from egraph.errors import InputError
from egraph.files import replacing
from egraph.ir import DType

SNAPSHOT = Path(__file__).with_name("runtime_snapshot.json")
_PROBE = Path(__file__).with_name("runtime_probe.py")
_PROBE_SECONDS = 120

#: Each type variable's dtypes, separated by spaces.
Variables = dict[str, str]
#: The first opset, the last one if there is one, and a signature as in a target file.
Kernel = tuple[int, int | None, str, Variables]


class Table(TypedDict):
    version: str
    #: Every op that the runtime knows, even if it has no kernel. None if it cannot be judged.
    kernels: dict[str, list[Kernel] | None]
    #: The first opset and the operand and result variables, oldest first.
    contrib_schemas: dict[str, list[tuple[int, list[str], list[str], Variables]]]


class Schema(NamedTuple):
    """The fields of the same names on `Op`."""

    operand_variables: tuple[str, ...]
    result_variables: tuple[str, ...]
    allowed: Mapping[str, frozenset[DType]]


def qualified_name(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def contrib_schema(domain: str, name: str, version: int) -> Schema | None:
    """The schema of an op that the runtime defines and the ONNX standard does not."""
    history = table()["contrib_schemas"].get(qualified_name(domain, name), [])
    for since, operands, results, variables in reversed(history):
        if since <= version:
            allowed = {
                variable: frozenset(map(DType.parse, dtypes.split()))
                for variable, dtypes in variables.items()
            }
            return Schema(tuple(operands) or ("",), tuple(results) or ("",), allowed)
    return None


def table() -> Table:
    return installed_table() or _read(SNAPSHOT)


@cache
def installed_table() -> Table | None:
    """The table of the installed runtime, or None if there is none or the probe fails."""
    spec = find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    cached = user_cache_path("castopt") / f"onnxruntime-{_build_key(Path(spec.origin))}.json"
    with suppress(OSError, ValueError):
        return _read(cached)
    try:
        printed = _ask_runtime()
        found: Table = json.loads(printed)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    # A cache that cannot be written only costs time.
    with suppress(OSError, InputError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cached) as file:
            file.write(printed)
    return found


@cache
def _read(path: Path) -> Table:
    found: Table = json.loads(path.read_bytes())
    return found


def _build_key(package: Path) -> str:
    """Changes with the runtime's binaries and with the probe, and reads neither."""
    files = [*sorted(package.parent.glob("capi/*onnxruntime*")), _PROBE]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _ask_runtime() -> bytes:
    return subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.{_PROBE.stem}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_SECONDS,
        check=True,
    ).stdout
