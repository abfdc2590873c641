"""`castopt check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from egraph.cli.options import JsonOption, TargetOption
from egraph.cli.output import show, tell


def command(
    model: Annotated[Path, typer.Argument(help="An .onnx, .mlir or .pt2 file.")],
    target: TargetOption,
    as_json: JsonOption = False,
) -> None:
    """List what a target cannot run, grouped by op and dtype."""
    from egraph.targets.legality import check

    legality = check(model, target)
    show(json.dumps(legality.to_json()) if as_json else str(legality))
    if not legality.ok:
        tell(f"castopt: {model} is not legal. `castopt optimize` looks for a version that is.")
        raise typer.Exit(1)
