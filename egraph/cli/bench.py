"""`castopt bench`."""

import re
import runpy
import sys
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

import egraph
from egraph.cli.options import TARGET_HELP, DimOption, RangeOption, parse_dims, parse_ranges
from egraph.cli.output import show, spinner
from egraph.errors import InputError, did_you_mean

_FUNCTION = "FILE.py:FUNCTION"


def bench(
    models: Annotated[list[str], typer.Argument(help="Files and folders of ONNX and TOSA models.")],
    tool: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"A glob, ours, peers or baselines; or {_FUNCTION}, which reads one path and "
            "writes another. By default, castopt and peers.",
        ),
    ] = None,
    extractor: Annotated[
        list[str] | None, typer.Option(metavar=_FUNCTION, help="Add a row of castopt with it.")
    ] = None,
    target: Annotated[str | None, typer.Option("--target", "-t", help=TARGET_HELP)] = None,
    cost: Annotated[
        str | None, typer.Option(metavar="MODEL", help=f"As for optimize, or {_FUNCTION}.")
    ] = None,
    numerics: Annotated[str | None, typer.Option(metavar="LEVEL", help="As for optimize.")] = None,
    allow_lossy: Annotated[bool, typer.Option("--allow-lossy", help="As for optimize.")] = False,
    dim: DimOption = None,
    range_: RangeOption = None,
    timed: Annotated[bool, typer.Option(help="Time each tool, in a process of its own.")] = True,
    latency: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to time each model's results for.")
    ] = 1,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="STEM", help="Write STEM.csv, .json, .md, .pdf, .svg."
        ),
    ] = None,
) -> None:
    """Compare castopt, its peers and your own tools on your models."""
    from egraph.benchmarks.folders import files_of

    if output is not None:
        files_of(output)
    names = tool or ["castopt", "peers"]
    with spinner() as progress:
        comparison = egraph.bench(
            models,
            [_function(name) if ":" in name else name for name in names],
            extractor=list(map(_function, extractor)) if extractor else None,
            timed=timed,
            latency=latency,
            progress=progress,
            target=target,
            cost=_function(cost) if cost and re.search(r":\w+$", cost) else cost,
            numerics=numerics,
            allow_lossy=allow_lossy or None,
            dims=parse_dims(dim),
            ranges=parse_ranges(range_),
        )
    show(str(comparison))
    if output is not None:
        show(f"\nWrote {', '.join(map(str, comparison.save(output)))}.")


def _function(text: str) -> Any:
    """From `FILE.py:NAME`, or from `MODULE:NAME` as Python would import it in this folder."""
    source, _, name = text.rpartition(":")
    if not (source and name):
        raise InputError(f"{text!r}: expected {_FUNCTION} or MODULE:FUNCTION.")
    try:
        members = _members(source)
    except Exception as error:  # It is the user's code.
        raise InputError(f"{source}: cannot load it: {type(error).__name__}: {error}") from error
    if not callable(members.get(name)):
        raise InputError(f"{source} has no function {name!r}.{did_you_mean(name, members)}")
    return members[name]


@cache
def _members(source: str) -> dict[str, Any]:
    is_file = source.endswith(".py")
    sys.path.append(str(Path(source).absolute().parent if is_file else Path.cwd()))
    return runpy.run_path(source) if is_file else vars(resolve_name(source))
