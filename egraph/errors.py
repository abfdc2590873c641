"""The errors that users see. Each message names the cause and the way out."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

_NAMES_SHOWN = 4


class CastoptError(Exception):
    """Base of every error that castopt raises on purpose."""

    exit_code = 2


class InputError(CastoptError, ValueError):
    """A model, target, cost table or option that cannot be used."""


class NoLegalProgramError(CastoptError):
    """The target cannot run the model at the numerics that were asked for."""

    exit_code = 1


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A sentence to append to an error about `word`, or "" if nothing valid is near it."""
    by_lower_case = {name.lower(): name for name in valid}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def some(names: Sequence[str], show: Callable[[str], str] = repr) -> str:
    """The first few, and how many more there are."""
    shown, more = ", ".join(map(show, names[:_NAMES_SHOWN])), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
