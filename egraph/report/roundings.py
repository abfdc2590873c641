"""Which numerics level would drop each rounding of a result."""

from collections.abc import Sequence
from dataclasses import replace

from egraph.ir import Graph, Node, Role, Value
from egraph.ir.edit import origin_of
from egraph.numerics.variants import HALF_FLOATS, half_floats
from egraph.passes.levels import Numerics
from egraph.passes.prepare import prepare
from egraph.report.demands import joined, moved_by
from egraph.report.looser import looser_levels
from egraph.selection.saturated import Selection

_LEVELS = list(Numerics)


def dropping_levels(result: Selection) -> dict[Node, Numerics]:
    """For the casts that make a rounding or widen it again, the first level that drops it."""
    space, graph = result.space, joined(result.graphs)
    casts = set(filter(_is_half_cast, graph.nodes))
    if not casts:
        return {}
    # Each looser level is applied to the model, so this cannot disagree with what it does.
    rounders = _rounders(space.program.graphs)
    by_origin: dict[int, Numerics] = {}
    for looser in reversed(looser_levels(result.numerics)):
        options = replace(space.options, numerics=looser)
        prepared = prepare(space.program, [result.target], options, space.sizes)
        by_origin |= dict.fromkeys(rounders - _rounders(prepared.graphs), looser)

    levels: dict[Value, Numerics] = {}
    for node in graph.nodes:
        is_added = node in casts and id(node.source) not in rounders
        sources = node.reads()[:1] if is_added else moved_by(node)
        if not sources:
            level = by_origin.get(id(node.source))
        elif all(source in levels for source in sources):
            level = max((levels[source] for source in sources), key=_LEVELS.index)
        else:
            continue
        if level:
            levels.update((value, level) for value in node.results if value)
    # An output gets a rounded copy at every level.
    ends = {*graph.outputs, *graph.kept}
    for node in reversed(graph.nodes):
        if not ends.isdisjoint(node.results):
            ends.update(moved_by(node))
    return {c: levels[c.result] for c in casts if c.result in levels and c.result not in ends}


def _rounders(graphs: Sequence[Graph]) -> set[int]:
    """The identities of the format's nodes whose results are rounded to a half float."""
    return {
        id(origin)
        for node in joined(graphs).nodes
        if node.op.kind.role is not Role.LAYOUT and half_floats(node.results)
        if (origin := origin_of(node)) is not None
    }


def _is_half_cast(node: Node) -> bool:
    """Whether this is a cast between a half float and a wider one."""
    if node.op.kind.role is not Role.CAST:
        return False
    narrow, wide = sorted((node.reads()[0].dtype, node.result.dtype), key=lambda dtype: dtype.bits)
    return narrow in HALF_FLOATS and wide.is_float and wide.bits > narrow.bits
