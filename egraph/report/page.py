"""A result as HTML: a page that needs no other file, or a part of one for a notebook."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from egraph.costs.pricing import ENodeBuilder
from egraph.errors import InputError
from egraph.files import PathLike, check_writable, replacing
from egraph.ir import DType, Graph, Shape
from egraph.report.explanations import Explanation, explain
from egraph.report.formatting import format_bytes
from egraph.report.picture import BOX_HEIGHT, BOX_WIDTH, Neighbours
from egraph.report.summary import summarize
from egraph.selection.saturated import Selection

_ENTRIES_ON_PAGE, _ENTRIES_IN_NOTEBOOK = 24, 3
_OPS_SHOWN = 10


@dataclass(frozen=True)
class _Group:
    """Some casts, the costliest first."""

    casts: Sequence[Explanation]

    @property
    def first(self) -> Explanation:
        return self.casts[0]

    @property
    def bytes(self) -> int:
        return sum(cast.bytes for cast in self.casts)

    @property
    def cost(self) -> float:
        return sum(cast.cost for cast in self.casts)


class _Traffic(NamedTuple):
    """The bytes that one op moves at run time, by the dtype that it writes."""

    op: str
    before: Counter[str]
    after: Counter[str]

    @property
    def most(self) -> int:
        return max(self.before.total(), self.after.total())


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
    casts, neighbours = explain(result), Neighbours(result.graphs)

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
    moved = {dtype for row in traffic for dtype in (*row.before, *row.after)}
    context = {
        "summary": summary,
        "title": Path(summary.model).name,
        "traffic": traffic,
        "dtypes": [dtype.label for dtype in DType if dtype.label in moved],
        "causes": _grouped(running, lambda cast: cast.reason.cause),
        "droppable": _grouped([c for c in running if c.dropped_at], lambda cast: cast.dropped_at),
        "at_load": _Group([cast for cast in casts if cast.at_load]),
        "entries": [
            (entry, neighbours.picture(entry.first.node, entry.first.reason.node))
            for entry in entries[:entry_count]
        ],
        "rest": _Group([cast for entry in entries[entry_count:] for cast in entry.casts]),
    }
    return _environment().get_template(template).render(context)


def _grouped(casts: Iterable[Explanation], key: Callable[[Explanation], Hashable]) -> list[_Group]:
    groups: dict[Hashable, list[Explanation]] = {}
    for cast in casts:
        groups.setdefault(key(cast), []).append(cast)
    return sorted(
        map(_Group, groups.values()),
        key=lambda group: (group.first.at_load, -group.cost, -group.bytes),
    )


def _traffic(result: Selection) -> list[_Traffic]:
    """The busiest ops, then all others as one."""
    enodes = result.space.enodes[result.target]
    before, after = (_bytes_by_op(g, enodes) for g in (result.space.program.graphs, result.graphs))
    rows = [
        _Traffic(op, before.get(op, Counter()), after.get(op, Counter())) for op in before | after
    ]
    rows.sort(key=lambda row: -row.most)
    if len(rest := rows[_OPS_SHOWN:]) > 1:
        rows[_OPS_SHOWN:] = [
            _Traffic(
                f"{len(rest)} other ops",
                sum((row.before for row in rest), Counter()),
                sum((row.after for row in rest), Counter()),
            )
        ]
    return rows


def _bytes_by_op(graphs: Sequence[Graph], enodes: ENodeBuilder) -> dict[str, Counter[str]]:
    moved: dict[str, Counter[str]] = {}
    for _, view in enodes.nodes(graphs):
        if view.bytes and not view.is_constant:
            moved.setdefault(view.op, Counter())[view.dtype or DType.OPAQUE.label] += view.bytes
    return moved


def _format_shape(shape: Shape | None) -> str:
    if shape is None:
        return "of unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(bytes=format_bytes, shape=_format_shape, number="{:,}".format)
    environment.globals.update(BOX_WIDTH=BOX_WIDTH, BOX_HEIGHT=BOX_HEIGHT)
    return environment
