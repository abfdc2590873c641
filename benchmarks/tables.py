"""Results as Markdown."""

from collections.abc import Callable, Sequence
from functools import partial

from egraph.report.formatting import format_cost

from .claims import moved_bytes
from .compare import INPUT, Row
from .features import FeatureTime
from .markdown import ABSENT, duration, grid, number, size, table, yes_or_no
from .measures import MEASURES
from .speed import Growth
from .timing import Timing
from .webgpu import Placed


def summary(rows: Sequence[Row]) -> str:
    """A table for each headline figure, with a line for each model and a column for each tool."""
    was_timed = any(row.timing.runs for row in rows)
    figures: dict[str, Callable[[Sequence[Row]], str]] = {
        "Bytes moved by casts and transposes": lambda rows: grid(_cells(rows, _moved)),
        **{title: partial(_measured, name) for name, title in MEASURES.items()},
        "Time from load to save": lambda rows: times(rows) if was_timed else "",
        "Latency of the result on the CPU": lambda rows: grid(
            _cells(rows, lambda row: duration(row.latency))
        ),
        "Peak memory of the result": lambda rows: grid(_cells(rows, _runtime_memory)),
    }
    return "\n\n".join(
        f"{title}, {format_name}:\n\n{text}"
        for title, figure in figures.items()
        for suffix, format_name in ((".onnx", "ONNX"), (".mlir", "TOSA"))
        if (text := figure([row for row in rows if row.model.endswith(suffix)]))
    )


def costs(rows: Sequence[Row]) -> str:
    def cost(row: Row) -> str:
        if row.cost is None:
            return "illegal" if row.judgement else timed(row.timing)
        return format_cost(row.cost)

    return grid(_cells(rows, cost))


def _measured(name: str, rows: Sequence[Row]) -> str:
    return grid(_cells(rows, lambda row: number(row.measured.get(name), ",")))


def times(rows: Sequence[Row]) -> str:
    """The last column is over 1 where castopt is faster than every peer."""
    cells = _cells(rows, lambda row: timed(row.timing))
    peers = [(row.timing.seconds, row) for row in rows if row.group == "peers"]
    for ours in rows:
        rivals = [seconds for seconds, peer in peers if seconds and peer.model == ours.model]
        if ours.tool == "castopt" and ours.timing.seconds and rivals:
            ratio = min(rivals) / ours.timing.seconds
            cells.append((ours.model, "fastest peer / castopt", f"{ratio:.2f}"))
    return grid(cells)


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
        sections += [f"### {model}", table(map(_columns, own)), "\n".join(failures)]
    return "\n\n".join(filter(None, sections))


def scaling(results: Sequence[Growth]) -> str:
    return table(
        {
            "graph": result.graph,
            "ops": f"{result.ops:,}",
            "time": result.timing.failure or duration(result.timing.seconds),
            "peak memory": size(result.timing.peak_bytes),
            "proven optimal": yes_or_no(result.timing.reported.get("optimal")),
        }
        for result in results
    )


def features(results: Sequence[FeatureTime]) -> str:
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for each in results:
        heading = {"model": each.model, "through": each.through}
        lines.setdefault((each.model, each.through), heading)[each.feature] = timed(each.timing)
    return table(lines.values())


def arm_passes(rows: Sequence[Row]) -> str:
    def reported(key: str, form: str) -> str:
        cells = _cells(rows, lambda row: number(row.timing.reported.get(key), form))
        return grid(cells)

    figures = {
        "Largest difference from PyTorch": reported("difference", ".2g"),
        "Casts": reported("casts", ","),
        "Time to export and lower": times(rows),
    }
    return "\n\n".join(f"{title}:\n\n{text}" for title, text in figures.items() if text)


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
            latencies.append((row.model, row.tool, duration(row.latency)))
            peers = [peer for peer in rows if (peer.model, peer.group) == (row.model, "peers")]
            if row.group == "ours" and (rivals := [peer.latency for peer in peers if peer.latency]):
                ratio = min(rivals) / row.latency
                latencies.append((row.model, "fastest peer / castopt", f"{ratio:.2f}"))
    figures = {
        "Copies to the host in one run": grid(copies),
        "Largest difference from the input's outputs, over their largest value": grid(outputs),
        "Latency": grid(latencies) or "Left out: the provider ran on a software adapter.",
        "Failures": "\n".join(
            f"- {row.model}, {row.tool}: `` {row.failure[:200]} ``" for row in rows if row.failure
        ),
    }
    return "\n\n".join(f"{title}:\n\n{text}" for title, text in figures.items() if text)


def _columns(row: Row) -> dict[str, str]:
    columns = {"tool": row.tool, "drops roundings": yes_or_no(row.drops_roundings)}
    if not (seen := row.judgement):
        return columns | {"legal": _moved(row)}
    return columns | {
        "legal": yes_or_no(seen.legal),
        "error": number(row.error, ".2%"),
        "same bits as input": yes_or_no(row.same_bits),
        "casts": number(seen.casts, ","),
        "cast bytes": size(seen.cast_bytes),
        "transposes": number(seen.transposes, ","),
        "transpose bytes": size(seen.transpose_bytes),
        "on constants": size(seen.constant_bytes),
        "gap": number(row.gap, "z.1%"),
        "file": size(row.file_bytes),
        "time": duration(row.timing.seconds),
        "runs": number(len(row.timing.runs) or None, "d"),
        "first run": duration(next(iter(row.timing.runs), None)),
        "peak memory": size(row.timing.peak_bytes),
        "latency": duration(row.latency),
        "spread": duration(row.latency_spread),
        "peak memory of the result": _runtime_memory(row),
    }


def _runtime_memory(row: Row) -> str:
    return size(row.runtime_bytes)


def timed(timing: Timing) -> str:
    if timing.failure:
        return "missing" if timing.failure.startswith("missing") else "failed"
    return duration(timing.seconds)


def _moved(row: Row) -> str:
    if not row.judgement:
        return timed(row.timing)
    if (moved := moved_bytes(row)) is None:
        return "does not load"
    return size(moved) + ("" if row.judgement.legal else " (illegal)")


def _cells(rows: Sequence[Row], figure: Callable[[Row], str]) -> list[tuple[str, str, str]]:
    return [(row.model, row.tool, cell) for row in rows if (cell := figure(row)) != ABSENT]
