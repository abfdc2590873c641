"""The rows that an experiment gives."""

import csv
import io
from typing import Any

from egraph.files import PathLike, replacing
from egraph.report.formatting import format_cost

Row = dict[str, Any]

#: A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")
_WIDEST_CELL = 40


class Table(list[Row]):
    """A list of flat dicts with the same keys, which `pandas.DataFrame` takes as it is."""

    def to_csv(self, path: PathLike) -> None:
        """Write the rows as UTF-8. Text that looks like a formula gets a `'` in front."""
        text = io.StringIO(newline="")
        writer = csv.writer(text)
        writer.writerows(self[:1])
        writer.writerows(map(_inert, row.values()) for row in self)
        with replacing(path) as file:
            file.write(text.getvalue().encode(errors="backslashreplace"))

    def show(self, *columns: str) -> str:
        """These columns, or all, as aligned text."""
        names = columns or [name for row in self[:1] for name in row]
        lines = [names, *([_short(row[name]) for name in names] for row in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        is_text = [any(isinstance(row[name], str) for row in self) for name in names]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width)
                for cell, width, left in zip(line, widths, is_text, strict=True)
            ).rstrip()
            for line in lines
        )

    __str__ = show


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def _short(cell: object) -> str:
    if isinstance(cell, float):
        return format_cost(cell)
    text = "" if cell is None else str(cell)
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
