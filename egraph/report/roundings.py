"""Which numerics level would drop each rounding of a result."""

from collections.abc import Iterable
from dataclasses import replace

from egraph.ir import Graph, Node, Role, Value, walk
from egraph.ir.edit import origin_of
from egraph.numerics.variants import HALF_FLOATS
from egraph.passes.levels import Numerics
from egraph.passes.prepare import prepare
from egraph.report.demands import moved_by
from egraph.selection.saturated import Selection

_LEVELS = list(Numerics)


def dropping_levels(result: Selection) -> dict[Node, Numerics]:
    """For the casts that make a rounding or widen it again, the first level that drops it."""
    nodes = [node for graph in walk(result.graphs) for node in graph.nodes]
    casts = [node for node in nodes if _is_half_cast(node)]
    if not casts:
        return {}
    rounders = _rounders(result.space.program.graphs)
    by_origin = _levels_by_origin(result, rounders)
    levels: dict[Value, Numerics] = {}
    for node in nodes:
        sources = moved_by(node)
        if _is_half_cast(node) and id(node.source) not in rounders:
            sources = node.reads()[:1]
        if not sources:
            level = by_origin.get(id(node.source))
        elif all(source in levels for source in sources):
            level = max((levels[source] for source in sources), key=_LEVELS.index)
        else:
            continue
        if level:
            levels.update((value, level) for value in node.results if value)
    # An output gets a rounded copy at every level.
    ends = {value for graph in walk(result.graphs) for value in (*graph.outputs, *graph.kept)}
    for node in reversed(nodes):
        if not ends.isdisjoint(node.results):
            ends.update(moved_by(node))
    return {c: levels[c.result] for c in casts if c.result in levels and c.result not in ends}


def _levels_by_origin(result: Selection, rounders: set[int]) -> dict[int, Numerics]:
    """Each looser level is applied to the model, so this cannot disagree with what it does."""
    space = result.space
    levels: dict[int, Numerics] = {}
    looser = _LEVELS[_LEVELS.index(result.numerics) + 1 :]
    for level in (level for level in reversed(looser) if level.drops_roundings):
        options = replace(space.options, numerics=level)
        graphs = prepare(space.program, [result.target], options, space.sizes).graphs
        levels |= dict.fromkeys(rounders - _rounders(graphs), level)
    return levels


def _rounders(graphs: Iterable[Graph]) -> set[int]:
    """The identities of the format's nodes whose results are rounded to a half float."""
    return {
        id(origin)
        for graph in walk(graphs)
        for node in graph.nodes
        if node.op.kind.role is not Role.LAYOUT
        and any(value and value.dtype in HALF_FLOATS for value in node.results)
        and (origin := origin_of(node)) is not None
    }


def _is_half_cast(node: Node) -> bool:
    """Whether this is a cast between a half float and a wider one."""
    if node.op.kind.role is not Role.CAST:
        return False
    narrow, wide = sorted((node.reads()[0].dtype, node.result.dtype), key=lambda dtype: dtype.bits)
    return narrow in HALF_FLOATS and wide.is_float and wide.bits > narrow.bits
