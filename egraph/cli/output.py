"""Printing to the terminal, where a name from a model is only ever text."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from egraph.errors import InputError

#: Control characters other than a newline, and those that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str) -> None:
    """Print a command's result."""
    try:
        print(_escaped(text), flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and fail in its own words.
        with suppress(OSError):
            sys.stdout.close()
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        raise InputError(f"cannot write to standard output: {error.strerror}.") from error


def tell(text: str) -> None:
    """Print a message that is not the command's result."""
    print(_escaped(text), file=sys.stderr)


@contextmanager
def spinner() -> Iterator[Callable[[str], None] | None]:
    """A spinner with the name of the stage, at a terminal only."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console

    with Console(stderr=True).status("load") as status:
        yield status.update


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
