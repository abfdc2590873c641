"""The subcommands of `castopt`. Those with many options or much to print have their own files."""

import json
from pathlib import Path
from typing import Annotated

import typer

import egraph
from egraph.cli.bench import bench
from egraph.cli.extract import extract
from egraph.cli.optimize import optimize
from egraph.cli.options import TARGET_HELP, JsonOption, ModelArgument
from egraph.cli.output import show, spinner, tell
from egraph.cli.verify import verify
from egraph.errors import InputError


def check(
    model: ModelArgument,
    target: Annotated[str, typer.Option("--target", "-t", help=TARGET_HELP)],
    as_json: JsonOption = False,
) -> None:
    """List what a target cannot run, or runs on its host, grouped by op and dtype."""
    legality = egraph.check(model, target)
    show(json.dumps(legality.to_json()) if as_json else str(legality))
    if not legality.ok:
        tell(f"castopt: {model} is not legal. `castopt optimize` looks for a version that is.")
        raise typer.Exit(1)


def targets(
    target: Annotated[str | None, typer.Argument(help="A target to print as TOML.")] = None,
) -> None:
    """List the targets, or print one as a file to edit."""
    from egraph.targets import LISTED, file, load

    if target is not None:
        show(file.dumps(load(target)))
        return
    width = max(map(len, LISTED))
    for name in LISTED:
        show(f"{name:{width}}  {load(name).description}")
    show("\nTOSA takes any profiles and extensions. A path to a .toml file works too.")


def lower_casts(
    model: Annotated[Path, typer.Argument(metavar="IN.mlir", help="A TOSA model.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")],
) -> None:
    """Lower each tosa.cast to linalg.generic over arith."""
    from egraph.files import replacing
    from egraph.formats import read
    from egraph.formats.tosa import lowering
    from egraph.formats.tosa.program import TosaProgram

    if output.suffix.lower() in (".tosa", ".mlirbc"):
        raise InputError(f"{output}: lower-casts writes MLIR text. End the name in .mlir.")
    program = read(model)
    if not isinstance(program, TosaProgram):
        raise InputError(f"{model}: this is not TOSA. lower-casts reads .mlir files.")
    with replacing(output) as file:
        file.writelines(part.encode() for part in lowering.lower_casts(program.document))
    count = len(lowering.casts(program.document))
    show(f"Lowered {count} cast{'' if count == 1 else 's'} into {output}.")


def calibrate(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="COSTS.toml", help="Where to write the table.")
    ],
    threads: Annotated[int, typer.Option(help="How many threads one op may use.")] = 1,
) -> None:
    """Measure ops and casts on ONNX Runtime on this machine, and write a table for --cost."""
    with spinner() as progress:
        table = egraph.calibrate(output, threads=threads, progress=progress)
    show(f"{table.description}\nWrote {len(table.rows)} rows to {output}.")


app = typer.Typer(
    help="Find the cheapest legal dtypes, casts and layouts for a model on a target.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"castopt {version('castopt')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for command in (optimize, check, verify, targets, lower_casts, extract, calibrate, bench):
    app.command()(command)
