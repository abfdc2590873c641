"""Tables in Markdown, and the figures in their cells."""

from collections.abc import Iterable
from typing import Any

from rich.filesize import decimal
from tabulate import tabulate

ABSENT = "-"


def grid(cells: Iterable[tuple[str, str, str]]) -> str:
    cells = list(cells)
    blank = dict.fromkeys((column for _, column, _ in cells), ABSENT)
    lines: dict[str, dict[str, str]] = {}
    for model, column, cell in cells:
        lines.setdefault(model, {"model": model, **blank})[column] = cell
    return table(lines.values())


def table(lines: Iterable[dict[str, str]]) -> str:
    """Leaves out the columns that are empty throughout."""
    lines = list(lines)
    used = {name for line in lines for name, cell in line.items() if cell != ABSENT}
    kept = [{_plain(n): _plain(cell) for n, cell in line.items() if n in used} for line in lines]
    return tabulate(kept, "keys", "github", missingval=ABSENT, disable_numparse=True)


def _plain(text: str) -> str:
    """A name from a file must not end its cell, or open a tag."""
    return " ".join(text.replace("|", "\\|").replace("<", "&lt;").splitlines())


def number(figure: Any, form: str) -> str:
    return ABSENT if figure is None else format(figure, form)


def yes_or_no(truth: bool | None) -> str:
    return ABSENT if truth is None else "yes" if truth else "no"


def size(count: int | None) -> str:
    return ABSENT if count is None else decimal(count)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
