"""`castopt targets`."""

from typing import Annotated

import typer

from egraph.cli.output import show


def command(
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
