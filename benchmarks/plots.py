"""Results as figures."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from egraph.errors import InputError
from egraph.files import PathLike, replacing
from egraph.report.formatting import format_cost

from .claims import moved_bytes
from .compare import INPUT, Row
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


class Panel(NamedTuple):
    title: str
    unit: str = ""


@rc_context({"font.size": 8, "text.parse_math": False})
def bars(rows: Sequence[Mapping[str, Any]], panels: Mapping[str, Panel]) -> Figure:
    """A panel for each column, as wide as a page together. Each model has a scale of its own."""
    models = list(dict.fromkeys(row["model"] for row in rows))
    tools = list(dict.fromkeys(row["tool"] for row in rows))
    colours = dict(zip(tools, cycle(colormaps["tab10"](range(10))))) | {INPUT: "0.65"}
    groups = [[row for row in rows if row["model"] == model] for model in models]
    figure = Figure((7, 0.45 + 0.16 * len(rows) + 0.15 * len(models)), layout="constrained")
    grid = figure.subplots(
        len(models), len(panels), sharey="row", squeeze=False, height_ratios=list(map(len, groups))
    )
    for group, line in zip(groups, grid, strict=True):
        for axes, (column, panel) in zip(line, panels.items(), strict=True):
            values = [row[column] if np.isfinite(row[column] or 0) else None for row in group]
            drawn = axes.barh(
                range(len(group)),
                [v or 0 for v in values],
                color=[colours[r["tool"]] for r in group],
            )
            texts = [
                _remark(row, column) if value is None else _rounded(value, panel.unit)
                for row, value in zip(group, values, strict=True)
            ]
            axes.bar_label(drawn, texts, padding=2, fontsize=7)
            axes.set(xlim=(0, 1.6 * max(filter(None, values), default=1)), xticks=[])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.tick_params(length=0)
            if group is groups[0]:
                axes.set_title(
                    textwrap.fill(panel.title, 72 // len(panels)), loc="left", fontsize=8
                )
        line[0].set_yticks(range(len(group)), [row["tool"] for row in group])
        line[0].set_ylim(len(group) - 0.4, -0.6)
        line[0].set_ylabel(group[0]["model"], rotation=0, ha="right", va="center", weight="bold")
    figure.align_ylabels()
    return figure


def _rounded(value: float, unit: str) -> str:
    return EngFormatter(unit)(float(f"{value:.3g}")) if unit else format_cost(value)


def _remark(row: Mapping[str, Any], column: str) -> str:
    if column == "cost" and row["fits_target"] is False:
        return "illegal"
    return (
        ""
        if row["status"] == "ok" or (row["tool"], column) == (INPUT, "seconds")
        else row["status"]
    )


def save(figure: Figure, path: PathLike) -> None:
    """In the format that the name ends in, whole or not at all."""
    form, known = Path(path).suffix[1:].lower(), ("pdf", "png", "svg")
    if form not in known:
        raise InputError(f"{path}: end a figure's name in .pdf, .png or .svg.")
    # Publishers refuse Type 3 fonts, which are the default.
    with rc_context({"pdf.fonttype": 42}), replacing(path) as file:
        figure.savefig(file, format=form, dpi=300)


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
