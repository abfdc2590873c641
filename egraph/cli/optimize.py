"""`castopt optimize`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

import egraph
from egraph.cli.options import (
    DimOption,
    JsonOption,
    RangeOption,
    TargetOption,
    parse_dims,
    parse_pairs,
    parse_ranges,
)
from egraph.cli.output import show
from egraph.cli.progress import spinner
from egraph.errors import InputError
from egraph.stages import DEFAULT_TIME_LIMIT


def command(
    model: Annotated[Path, typer.Argument(help="An .onnx, .mlir or .pt2 file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")],
    target: TargetOption,
    numerics: Annotated[
        str, typer.Option(metavar="LEVEL", help="exact, excess-precision or relaxed.")
    ] = "exact",
    allow_lossy: Annotated[
        bool, typer.Option("--allow-lossy", help="Change values where nothing else is legal.")
    ] = False,
    cost: Annotated[
        str, typer.Option(metavar="MODEL", help="traffic, casts, roofline or a TOML cost table.")
    ] = "traffic",
    dim: DimOption = None,
    range_: RangeOption = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A value that keeps its name, dtype and rounding."),
    ] = None,
    io_dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB=DTYPE", help="Retype the inputs and outputs that match."),
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="When to settle for the best found.")
    ] = DEFAULT_TIME_LIMIT,
    as_json: JsonOption = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write a page that says why each cast stays."),
    ] = None,
) -> None:
    """Write the cheapest program that the target can run."""
    from egraph.files import check_writable
    from egraph.ir import DType

    check_writable(output)
    if report and report.resolve() == output.resolve():
        raise InputError(f"{report}: --report and --output name the same file. Give each its own.")
    with spinner() as progress:
        result = egraph.optimize(
            model,
            target,
            numerics,
            allow_lossy=allow_lossy,
            cost=cost,
            dims=parse_dims(dim),
            ranges=parse_ranges(range_),
            keep=keep or (),
            io_dtypes=parse_pairs(
                "--io-dtype", "GLOB=DTYPE, as in 'past*=f32'", io_dtype, DType.parse
            ),
            time_limit=time_limit,
            report=report,
            copy_weights=os.path.realpath(output) == os.path.realpath(model),
            progress=progress,
        )
        files = [*result.save(output), *filter(None, [report])]
        summary = result.summary()
    if as_json:
        show(json.dumps(summary.to_json() | {"files": [*map(str, files)]}, indent=2))
    else:
        show(f"{summary}\nWrote {' and '.join(map(str, files))}.")
