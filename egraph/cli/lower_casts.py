"""`castopt lower-casts`."""

from pathlib import Path
from typing import Annotated

import typer

from egraph.cli.output import show
from egraph.errors import InputError


def command(
    model: Annotated[Path, typer.Argument(metavar="IN.mlir", help="A TOSA model.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")],
) -> None:
    """Lower each tosa.cast to linalg.generic over arith."""
    from egraph.files import replacing
    from egraph.formats import read
    from egraph.formats.tosa.lowering import casts, lower_casts
    from egraph.formats.tosa.program import TosaProgram

    program = read(model)
    if not isinstance(program, TosaProgram):
        raise InputError(f"{model}: this is not TOSA. lower-casts reads .mlir files.")
    with replacing(output) as file:
        file.writelines(part.encode() for part in lower_casts(program.document))
    count = len(casts(program.document))
    show(f"Lowered {count} cast{'' if count == 1 else 's'} into {output}.")
