"""`castopt verify`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import egraph
from egraph.cli.options import DimOption, JsonOption, RangeOption, parse_dims, parse_ranges
from egraph.cli.output import show


def verify(
    before: Annotated[Path, typer.Argument(help="The original model.")],
    after: Annotated[Path, typer.Argument(help="The model that should give the same results.")],
    target: Annotated[
        str | None,
        typer.Option(
            "--target", "-t", help="Run both on this target's real runtime, and measure them."
        ),
    ] = None,
    dims: DimOption = None,
    ranges: RangeOption = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Your own inputs, to try as well.")
    ] = None,
    only_inputs: Annotated[
        bool, typer.Option("--only-inputs", help="Try your own inputs, and make up none.")
    ] = False,
    atol: Annotated[float, typer.Option(help="The absolute error to allow.")] = 0.0,
    rtol: Annotated[float, typer.Option(help="The relative error to allow.")] = 0.0,
    edge_values: Annotated[
        bool, typer.Option(help="Also try limits, ties, subnormals, NaN, infinities and -0.")
    ] = True,
    seed: Annotated[int, typer.Option(help="The seed of the generated inputs.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Run two models on the same inputs, and compare their outputs bit for bit."""
    verification = egraph.verify(
        before,
        after,
        target=target,
        dims=parse_dims(dims),
        ranges=parse_ranges(ranges),
        inputs=inputs,
        only_inputs=only_inputs,
        seed=seed,
        atol=atol,
        rtol=rtol,
        edge_values=edge_values,
    )
    show(json.dumps(verification.to_json(), indent=2) if as_json else str(verification))
    if not verification.passed:
        raise typer.Exit(1)
