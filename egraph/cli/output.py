"""Printing to the terminal, where a name from a model is only ever text."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: str) -> None:
    """Print a command's result."""
    print(_escaped(text))


def tell(text: str) -> None:
    """Print a message that is not the command's result."""
    print(_escaped(text), file=sys.stderr)


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
