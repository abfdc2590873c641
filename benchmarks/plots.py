"""Results as SVG."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from .claims import moved_bytes
from .compare import Row
from .speed import Growth

_MARKERS = "xosD^v<>p*h"
_COMPARED: list[tuple[str, str, Callable[[Row], float | None]]] = [
    (
        "Casts and transposes of legal results",
        "B",
        lambda row: moved_bytes(row) if row.judgement and row.judgement.legal else None,
    ),
    ("Time from load to save", "s", lambda row: row.timing.seconds),
]


def comparison(rows: Sequence[Row], path: Path) -> None:
    """Dots and not bars, since a bar's length means nothing on a log scale."""
    models = list(dict.fromkeys(row.model for row in rows))
    tools = list(dict.fromkeys(row.tool for row in rows))
    panels = [panel for panel in _COMPARED if any(map(panel[2], rows))] or _COMPARED[:1]
    figure = Figure(figsize=(11, 1.8 + 0.45 * len(models)), layout="constrained")
    (all_axes,) = figure.subplots(ncols=len(panels), sharey=True, squeeze=False)
    for axes, (title, unit, figure_of) in zip(all_axes, panels, strict=True):
        for index, tool in enumerate(tools):
            own = [row for row in rows if row.tool == tool and figure_of(row)]
            offset = 0.7 * ((index + 0.5) / len(tools) - 0.5)
            heights = [models.index(row.model) + offset for row in own]
            marker = _MARKERS[index % len(_MARKERS)]
            axes.plot(list(map(figure_of, own)), heights, marker, label=tool)
        for line in range(0, len(models), 2):
            axes.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
        axes.set(title=title, xscale="log", ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), models, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(unit))
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(handles=all_axes[0].lines, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def scaling(results: Sequence[Growth], path: Path) -> None:
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    time, memory = figure.subplots(ncols=2)
    for graph in dict.fromkeys(result.graph for result in results):
        own = [result for result in results if result.graph == graph and result.timing.seconds]
        ops = [result.ops for result in own]
        time.plot(ops, [result.timing.seconds for result in own], "o-", label=graph)
        memory.plot(ops, [result.timing.peak_bytes for result in own], "o-")
    for axes, title, unit in ((time, "Time from load to save", "s"), (memory, "Peak memory", "B")):
        axes.set(title=title, xlabel="ops", ylim=(0, None))
        axes.yaxis.set_major_formatter(EngFormatter(unit))
    time.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})
