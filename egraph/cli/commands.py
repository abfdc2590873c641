"""The subcommands of `castopt`."""

import typer

from egraph.cli import calibrate, check, extract, lower_casts, optimize, targets, verify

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
