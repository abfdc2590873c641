"""A result as HTML: a page that needs no other file, or a part of one for a notebook."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import jinja2

from egraph.errors import InputError
from egraph.files import PathLike, check_writable, replacing
from egraph.ir import DType, Shape
from egraph.report.demands import joined
from egraph.report.explanations import Explanation, explain
from egraph.report.formatting import format_bytes
from egraph.report.picture import Neighbours
from egraph.report.summary import summarize
from egraph.selection.saturated import Selection

_ENTRIES_ON_PAGE, _ENTRIES_IN_NOTEBOOK = 24, 3
_OPS_SHOWN = 10

#: The bytes that an op moves at run time: `before` and `after`, each by the dtype that it writes.
_Traffic = dict[str, Counter[str]]


def check_page_path(path: PathLike) -> None:
    """Refuse a path that cannot be written, or where a slip could replace a model."""
    check_writable(path)
    if Path(path).resolve().suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is a web page. Give a name that ends in .html.")


def write_page(result: Selection, path: PathLike) -> None:
    check_page_path(path)
    page = _render("page.html", result, _ENTRIES_ON_PAGE)
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def notebook_html(result: Selection) -> str:
    return _render("report.html", result, _ENTRIES_IN_NOTEBOOK)


def _render(template: str, result: Selection, entry_count: int) -> str:
    explained, neighbours = explain(result), Neighbours(joined(result.graphs))
    casts = [each for each in explained if each.kind == "cast"]
    transposes = [each for each in explained if each.kind == "transpose" and not each.at_load]

    def likeness(cast: Explanation) -> Hashable:
        """Equal for the same cast in each layer of a model."""
        reason = cast.reason
        return (
            (cast.source, cast.target, cast.shape, cast.at_load, cast.dropped_at),
            (reason.cause, reason.node and reason.node.op, reason.missing),
            neighbours.writer(cast.node.reads()[0]).title,
            frozenset(reader.title for reader in neighbours.readers(cast.node.result)),
        )

    entries, summary = _grouped(casts, likeness), summarize(result)
    running = [cast for cast in casts if not cast.at_load]
    traffic = _traffic(result)
    sides = [side for _, both in traffic for side in both.values()]
    return TEMPLATES.get_template(template).render(
        summary=summary,
        title=Path(summary.model).name,
        traffic=traffic,
        most=max((side.total() for side in sides), default=0),
        dtypes=[dtype.label for dtype in DType if any(dtype.label in side for side in sides)],
        causes=_grouped(running, lambda cast: cast.reason.cause),
        droppable=_grouped([c for c in running if c.dropped_at], lambda cast: cast.dropped_at),
        at_load=[cast for cast in casts if cast.at_load],
        transposes=_grouped(transposes, lambda each: (each.reason.text, each.dropped_at)),
        entry_count=entry_count,
        wide_values=summary.precision.by_cause() if summary.precision else {},
        entries=entries[:entry_count],
        rest=[cast for entry in entries[entry_count:] for cast in entry],
        picture=neighbours.picture,
    )


def _grouped(
    casts: Iterable[Explanation], key: Callable[[Explanation], Hashable]
) -> list[list[Explanation]]:
    """The costliest group first, and those that run at load last."""
    groups = defaultdict(list)
    for cast in casts:
        groups[key(cast)].append(cast)
    return sorted(
        groups.values(),
        key=lambda g: (g[0].at_load, -sum(c.cost for c in g), -sum(c.bytes for c in g)),
    )


def _traffic(result: Selection) -> list[tuple[str, _Traffic]]:
    """The busiest ops, then all others as one."""
    sides = {"before": result.space.program.graphs, "after": result.graphs}
    by_op: dict[str, _Traffic] = defaultdict(lambda: {side: Counter() for side in sides})
    for side, graphs in sides.items():
        for _, view in result.space.enodes[result.target].nodes(graphs):
            if view.bytes and not view.is_constant:
                by_op[view.op][side][view.dtype or DType.OPAQUE.label] += view.bytes
    rows = sorted(by_op.items(), key=lambda row: -max(map(Counter.total, row[1].values())))
    if len(rest := rows[_OPS_SHOWN:]) > 1:
        others = {side: sum((both[side] for _, both in rest), Counter()) for side in sides}
        rows[_OPS_SHOWN:] = [(f"{len(rest)} other ops", others)]
    return rows


def _format_shape(shape: Shape | None) -> str:
    if shape is None:
        return "of unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(bytes=format_bytes, shape=_format_shape, number="{:,}".format)
