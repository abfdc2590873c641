"""The rows of a comparison, flat, and the files that they are saved to."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from egraph.errors import InputError, did_you_mean
from egraph.experiments.table import Table
from egraph.files import PathLike

from . import plots, records, tables
from .claims import moved_bytes
from .compare import Row
from .folders import files_of
from .measures import MEASURES
from .oracles import Judgement
from .plots import Panel

_MOST_PANELS = 4
_PANELS = {
    **{name: Panel(title) for name, title in MEASURES.items()},
    "moved_bytes": Panel("Casts and transposes", "B"),
    "cost": Panel("Cost, by castopt"),
    "latency": Panel("Latency on the CPU", "s"),
    "seconds": Panel("Time to optimize", "s"),
}


class Comparison(Table):
    """A flat dict for each model and tool, which `pandas.DataFrame` takes as it is."""

    def __init__(self, rows: Sequence[Row], *, shows_cost: bool = False) -> None:
        super().__init__(map(_flat, rows))
        self._rows, self._shows_cost = rows, shows_cost

    def __str__(self) -> str:  # type: ignore[override]
        costs = f"Cost on the target, by castopt:\n\n{tables.costs(self._rows)}"
        failures = [
            f"- {r['model']}, {r['tool']}: {r['reason'][:200]}" for r in self if r["reason"]
        ]
        parts = [tables.summary(self._rows), costs * self._shows_cost, "\n".join(failures)]
        return "\n\n".join(filter(None, parts))

    def plot(self, path: PathLike | None = None, columns: Sequence[str] = ()) -> Figure:
        """Bars for these columns, or for the main ones. Also saves them, if a path is given."""
        numeric = [c for c in self[0] if all(isinstance(r[c], int | float | None) for r in self)]
        columns = [columns] if isinstance(columns, str) else columns
        for column in columns:
            if column not in numeric:
                raise InputError(
                    f"no column of numbers is called {column!r}.{did_you_mean(column, numeric)}"
                )
        usual = [
            column
            for column in _PANELS
            if any(row[column] is not None for row in self)
            and (column != "cost" or self._shows_cost)
        ][:_MOST_PANELS]
        panels = {
            column: _PANELS.get(column) or Panel(column, "B" * column.endswith("_bytes"))
            for column in columns or usual or ["moved_bytes"]
        }
        figure = plots.bars(self, panels)
        if path is not None:
            plots.save(figure, path)
        return figure

    def save(self, stem: PathLike) -> list[Path]:
        """Write STEM.csv, .json, .md, .pdf and .svg, and return their paths."""
        files = files_of(stem)
        # JSON has no infinity, which is the error of a result with a stray NaN.
        rows = [
            {
                **row,
                "error": "inf" if row["error"] == math.inf else row["error"],
                "runs": own.timing.runs,
            }
            for row, own in zip(self, self._rows, strict=True)
        ]
        program, figure = Path(sys.argv[0]).name, self.plot()
        self.to_csv(files[0])
        records.save(files[0].with_suffix(""), rows, str(self), tables.details(self._rows), program)
        for file in files[-2:]:
            plots.save(figure, file)
        return files


def _flat(row: Row) -> dict[str, Any]:
    seen, failure = row.judgement or Judgement(legal=False), row.timing.failure
    status = "ok" if seen.legal else "illegal" if moved_bytes(row) is not None else "does not load"
    return {
        "model": row.model,
        "tool": row.tool,
        "status": tables.timed(row.timing) if failure else status,
        "reason": failure or seen.reason,
        "error": row.error,
        "same_bits": row.same_bits,
        "moved_bytes": moved_bytes(row) if seen.legal else None,
        **{n: getattr(seen, n) for n in ("casts", "cast_bytes", "transposes", "transpose_bytes")},
        "kernels": sum(seen.kernels.values()) or None,
        **{name: row.measured.get(name) for name in MEASURES},
        "latency": row.latency,
        "latency_spread": row.latency_spread,
        "runtime_bytes": row.runtime_bytes,
        "file_bytes": row.file_bytes,
        "fits_target": row.fits_target,
        "cost": row.cost,
        "optimal": row.timing.reported.get("optimal"),
        "seconds": row.timing.seconds,
        "peak_bytes": row.timing.peak_bytes,
    }
