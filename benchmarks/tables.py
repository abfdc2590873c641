"""Results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rich.filesize import decimal
from tabulate import tabulate

from egraph.report.formatting import format_cost

from .claims import moved_bytes
from .compare import INPUT, Row
from .features import FeatureTime
from .measures import MEASURES
from .speed import Growth
from .timing import Timing
from .webgpu import Placed

ABSENT = "-"


def summary(rows: Sequence[Row]) -> str:
    """A table for each headline figure, with a line for each model and a column for each tool."""
    was_timed = any(row.timing.runs for row in rows)
    figures: dict[str, Callable[[Sequence[Row]], str]] = {
        "Bytes moved by casts and transposes": lambda rows: _grid(_cells(rows, _moved)),
        **{title: partial(_measured, name) for name, title in MEASURES.items()},
        "Time from load to save": lambda rows: times(rows) if was_timed else "",
        "Latency of the result on the CPU": lambda rows: _grid(
            _cells(rows, lambda row: _time(row.latency))
        ),
        "Peak memory of the result": lambda rows: _grid(_cells(rows, _runtime_memory)),
    }
    return "\n\n".join(
        f"{title}, {format_name}:\n\n{table}"
        for title, figure in figures.items()
        for suffix, format_name in ((".onnx", "ONNX"), (".mlir", "TOSA"))
        if (table := figure([row for row in rows if row.model.endswith(suffix)]))
    )


def costs(rows: Sequence[Row]) -> str:
    def cost(row: Row) -> str:
        if row.cost is None:
            return "illegal" if row.judgement else timed(row.timing)
        return format_cost(row.cost)

    return _grid(_cells(rows, cost))


def _measured(name: str, rows: Sequence[Row]) -> str:
    return _grid(_cells(rows, lambda row: _format(row.measured.get(name), ",")))


def times(rows: Sequence[Row]) -> str:
    """The last column is over 1 where castopt is faster than every peer."""
    cells = _cells(rows, lambda row: timed(row.timing))
    peers = [(row.timing.seconds, row) for row in rows if row.group == "peers"]
    for ours in rows:
        rivals = [seconds for seconds, peer in peers if seconds and peer.model == ours.model]
        if ours.tool == "castopt" and ours.timing.seconds and rivals:
            ratio = min(rivals) / ours.timing.seconds
            cells.append((ours.model, "fastest peer / castopt", f"{ratio:.2f}"))
    return _grid(cells)


def details(rows: Sequence[Row]) -> str:
    """Every column, in a table for each model, and then each failure."""
    sections = []
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model]
        own.sort(key=lambda row: (row.tool != INPUT, row.drops_roundings))
        failures = [
            f"- {row.tool}: `` {reason[:200]} ``"
            for row in own
            if (reason := row.judgement.reason if row.judgement else row.timing.failure)
        ]
        sections += [f"### {model}", _table(map(_columns, own)), "\n".join(failures)]
    return "\n\n".join(filter(None, sections))


def scaling(results: Sequence[Growth]) -> str:
    return _table(
        {
            "graph": result.graph,
            "ops": f"{result.ops:,}",
            "time": result.timing.failure or _time(result.timing.seconds),
            "peak memory": _size(result.timing.peak_bytes),
            "proven optimal": _yes(result.timing.reported.get("optimal")),
        }
        for result in results
    )


def features(results: Sequence[FeatureTime]) -> str:
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for each in results:
        heading = {"model": each.model, "through": each.through}
        lines.setdefault((each.model, each.through), heading)[each.feature] = timed(each.timing)
    return _table(lines.values())


def arm_passes(rows: Sequence[Row]) -> str:
    def reported(key: str, form: str) -> str:
        cells = _cells(rows, lambda row: _format(row.timing.reported.get(key), form))
        return _grid(cells)

    figures = {
        "Largest difference from PyTorch": reported("difference", ".2g"),
        "Casts": reported("casts", ","),
        "Time to export and lower": times(rows),
    }
    return "\n\n".join(f"{title}:\n\n{table}" for title, table in figures.items() if table)


def webgpu(rows: Sequence[Placed]) -> str:
    copies, outputs, latencies = [], [], []
    for row in rows:
        copies.append((row.model, row.tool, "failed" if row.failure else str(row.copies)))
        if row.predicted is not None:
            copies.append((row.model, f"{row.tool}, predicted", str(row.predicted)))
        if row.ranges:
            promises = (f"{name}={low}:{high}" for name, (low, high) in row.ranges.items())
            copies.append((row.model, "`--range`", " ".join(promises)))
        if row.error is not None:
            error = "same bits" if row.same_bits else f"{row.error:.1e}"
            outputs.append((row.model, row.tool, error))
        if row.latency:
            latencies.append((row.model, row.tool, _time(row.latency)))
            peers = [peer for peer in rows if (peer.model, peer.group) == (row.model, "peers")]
            if row.group == "ours" and (rivals := [peer.latency for peer in peers if peer.latency]):
                ratio = min(rivals) / row.latency
                latencies.append((row.model, "fastest peer / castopt", f"{ratio:.2f}"))
    figures = {
        "Copies to the host in one run": _grid(copies),
        "Largest difference from the input's outputs, over their largest value": _grid(outputs),
        "Latency": _grid(latencies) or "Left out: the provider ran on a software adapter.",
        "Failures": "\n".join(
            f"- {row.model}, {row.tool}: `` {row.failure[:200]} ``" for row in rows if row.failure
        ),
    }
    return "\n\n".join(f"{title}:\n\n{table}" for title, table in figures.items() if table)


def _columns(row: Row) -> dict[str, str]:
    columns = {"tool": row.tool, "drops roundings": _yes(row.drops_roundings)}
    if not (seen := row.judgement):
        return columns | {"legal": _moved(row)}
    return columns | {
        "legal": _yes(seen.legal),
        "error": _format(row.error, ".2%"),
        "same bits as input": _yes(row.same_bits),
        "casts": _format(seen.casts, ","),
        "cast bytes": _size(seen.cast_bytes),
        "transposes": _format(seen.transposes, ","),
        "transpose bytes": _size(seen.transpose_bytes),
        "on constants": _size(seen.constant_bytes),
        "gap": _format(row.gap, "z.1%"),
        "file": _size(row.file_bytes),
        "time": _time(row.timing.seconds),
        "runs": _format(len(row.timing.runs) or None, "d"),
        "first run": _time(next(iter(row.timing.runs), None)),
        "peak memory": _size(row.timing.peak_bytes),
        "latency": _time(row.latency),
        "spread": _time(row.latency_spread),
        "peak memory of the result": _runtime_memory(row),
    }


def _runtime_memory(row: Row) -> str:
    return _size(row.runtime_bytes)


def timed(timing: Timing) -> str:
    if timing.failure:
        return "missing" if timing.failure.startswith("missing") else "failed"
    return _time(timing.seconds)


def _moved(row: Row) -> str:
    if not row.judgement:
        return timed(row.timing)
    if (moved := moved_bytes(row)) is None:
        return "does not load"
    return _size(moved) + ("" if row.judgement.legal else " (illegal)")


def _cells(rows: Sequence[Row], figure: Callable[[Row], str]) -> list[tuple[str, str, str]]:
    return [(row.model, row.tool, cell) for row in rows if (cell := figure(row)) != ABSENT]


def _grid(cells: Iterable[tuple[str, str, str]]) -> str:
    cells = list(cells)
    blank = dict.fromkeys((column for _, column, _ in cells), ABSENT)
    lines: dict[str, dict[str, str]] = {}
    for model, column, cell in cells:
        lines.setdefault(model, {"model": model, **blank})[column] = cell
    return _table(lines.values())


def _table(lines: Iterable[dict[str, str]]) -> str:
    """Leaves out the columns that are empty throughout."""
    lines = list(lines)
    used = {name for line in lines for name, cell in line.items() if cell != ABSENT}
    kept = [{_plain(n): _plain(cell) for n, cell in line.items() if n in used} for line in lines]
    return tabulate(kept, "keys", "github", missingval=ABSENT, disable_numparse=True)


def _plain(text: str) -> str:
    """A name from a file must not end its cell, or open a tag."""
    return " ".join(text.replace("|", "\\|").replace("<", "&lt;").splitlines())


def _format(number: Any, form: str) -> str:
    return ABSENT if number is None else format(number, form)


def _yes(truth: bool | None) -> str:
    return ABSENT if truth is None else "yes" if truth else "no"


def _size(size: int | None) -> str:
    return ABSENT if size is None else decimal(size)


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
