"""The `castopt` command. Each subcommand only parses and prints, and imports what it runs late."""

import io
import sys
from typing import NoReturn

import typer

from egraph.cli import calibrate, check, extract, lower_casts, optimize, targets, verify
from egraph.cli.output import tell
from egraph.cli.signals import stopping_promptly
from egraph.errors import CastoptError

app = typer.Typer(
    help="Find the cheapest legal dtypes, casts and layouts for a model on a target.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("optimize")(optimize.command)
app.command("check")(check.command)
app.command("verify")(verify.command)
app.command("targets")(targets.command)
app.command("lower-casts")(lower_casts.command)
app.command("extract")(extract.command)
app.command("calibrate")(calibrate.command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name from a model may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_promptly():
            app(prog_name="castopt")
    except CastoptError as error:
        _fail(str(error), error.exit_code)
    except MemoryError:
        _fail("out of memory. Free some, or use a larger machine.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}.")


def _fail(message: str, exit_code: int = CastoptError.exit_code) -> NoReturn:
    tell(f"castopt: {message}")
    sys.exit(exit_code)
