"""`castopt optimize`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

import egraph
from egraph.cli.options import (
    TARGET_HELP,
    DimOption,
    JsonOption,
    ModelArgument,
    RangeOption,
    parse_dims,
    parse_pairs,
    parse_ranges,
)
from egraph.cli.output import show, spinner
from egraph.errors import InputError
from egraph.stages import DEFAULT_TIME_LIMIT

_TARGET_HELP = (
    f"{TARGET_HELP} With none, the model is cleaned up, and still runs on ONNX Runtime if it did."
)


def optimize(
    model: ModelArgument,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to write the result.")
    ],
    target: Annotated[str | None, typer.Option("--target", "-t", help=_TARGET_HELP)] = None,
    numerics: Annotated[
        str, typer.Option(metavar="LEVEL", help="runtime, exact, excess-precision or relaxed.")
    ] = "runtime",
    allow_lossy: Annotated[
        bool, typer.Option("--allow-lossy", help="Change values where nothing else is legal.")
    ] = False,
    precision: Annotated[
        str | None, typer.Option(metavar="DTYPE", help="Round to f16 or bf16 where that pays.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.npz", help="A batch of real inputs, for --precision."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="ERROR", help="The relative L2 error that --precision may cause."),
    ] = None,
    cost: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="traffic, casts, roofline or a TOML cost table.",
            show_default="the target's own, or traffic",
        ),
    ] = None,
    dim: DimOption = None,
    range_: RangeOption = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A value that keeps its name, dtype and rounding."),
    ] = None,
    io_dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB=DTYPE", help="Retype inputs and outputs, by name or dtype."),
    ] = None,
    wide_weights: Annotated[
        bool,
        typer.Option("--wide-weights", help="Store weights as they are used, with no cast."),
    ] = False,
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
    from egraph.formats import check_output
    from egraph.ir import DType

    check_writable(output)
    others = [("--report", report), ("--target", target), ("--cost", cost)]
    for option, other in [*others, *(("--inputs", batch) for batch in inputs or ())]:
        is_file = other and (option == "--report" or os.path.isfile(other))  # noqa: PTH113
        if other and is_file and os.path.realpath(other) == os.path.realpath(output):
            raise InputError(
                f"{other}: {option} and --output name the same file. Give each its own."
            )
    check_output(output, model.suffix.lower())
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
            wide_weights=wide_weights,
            time_limit=time_limit,
            report=report,
            copy_weights=os.path.realpath(output) == os.path.realpath(model),
            progress=progress,
            precision=precision,
            inputs=inputs or None,
            tolerance=tolerance,
        )
        files = [*result.save(output), *filter(None, [report])]
        summary = result.summary()
    if as_json:
        show(json.dumps(summary.to_json() | {"files": [*map(str, files)]}, indent=2))
    else:
        show(f"{summary}\nWrote {' and '.join(map(str, files))}.")
