"""The options that several commands share, and their parsing."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from egraph.errors import InputError

Parsed = TypeVar("Parsed")

TARGET_HELP = "A name from `castopt targets`, or a TOML file."
ModelArgument = Annotated[
    Path, typer.Argument(help="An .onnx, .mlir, .mlirbc, .tosa or .pt2 file.")
]
DimOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dim", metavar="NAME=N", help="The size of an open dimension, as in seq=128 or x.1=128."
    ),
]
RangeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--range",
        metavar="NAME=LO:HI",
        help="The bounds of an input's values, or of an open dimension's size.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]


def parse_pairs(
    option: str, form: str, texts: list[str] | None, parse: Callable[[str], Parsed]
) -> dict[str, Parsed]:
    """Parse each `NAME=VALUE` of a repeated option. A name may itself hold `=`."""
    pairs = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            if not name:
                raise ValueError(text)
            pairs[name.strip()] = parse(value)
        except InputError as error:
            raise InputError(f"{option} {text!r}: {error}") from error
        except ValueError as error:
            raise InputError(f"{option} {text!r}: expected {form}.") from error
    return pairs


def parse_dims(texts: list[str] | None) -> dict[str, int]:
    return parse_pairs("--dim", "NAME=N, as in batch=4", texts, int)


def parse_ranges(texts: list[str] | None) -> dict[str, tuple[float, float]]:
    return parse_pairs("--range", "NAME=LO:HI, as in seq=1:512", texts, _parse_bounds)


def _parse_bounds(text: str) -> tuple[float, float]:
    low, high = map(_parse_number, text.split(":"))
    return low, high


def _parse_number(text: str) -> float:
    # A float would round the bounds of a 64-bit integer.
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
