"""`castopt calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import egraph
from egraph.cli.output import show
from egraph.cli.progress import spinner


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="COSTS.toml", help="Where to write the table.")
    ],
    threads: Annotated[int, typer.Option(help="How many threads one op may use.")] = 1,
) -> None:
    """Measure ops and casts on ONNX Runtime on this machine, and write a table for --cost."""
    with spinner() as progress:
        table = egraph.calibrate(output, threads=threads, progress=progress)
    show(f"{table.description}\nWrote {len(table.rows)} rows to {output}.")
