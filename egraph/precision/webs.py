"""Webs: the values that are rounded together or not at all.

An op that only moves or selects elements joins its operands and results. Otherwise one reader could
see an element rounded and another not, and `sqrt(max(a) - a)` would give NaN.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from egraph.ir import DType, Graph, Node, Role, Value, walk
from egraph.ir.partition import Partition
from egraph.numerics.values import ValueSet
from egraph.passes.folding import is_small
from egraph.precision.ranges import f32_values

_JOINING = (Role.LAYOUT, Role.SELECTION, Role.COMPARISON)


@dataclass(eq=False)
class Web:
    values: list[Value] = field(default_factory=list)
    #: Those that stand for a value of an enclosing graph.
    captures: list[Value] = field(default_factory=list)
    #: The ops that compute its elements, and those that compute on them, with the position.
    producers: list[Node] = field(default_factory=list)
    readers: list[tuple[Node, int]] = field(default_factory=list)


def webs_of(graph: Graph, dtype: DType) -> list[Web]:
    """A small constant that `dtype` holds exactly is in no web: any op can have it either way."""
    values = dict.fromkeys(v for v in f32_values(graph) if not _is_exact(v, dtype))
    nodes = [node for each in walk([graph]) for node in each.nodes]
    partition = Partition[Value]()
    for node in nodes:
        if node.op.kind.role in _JOINING:
            data = [*(node.operands[at] for at in node.data_positions()), *node.results]
            partition.join(value for value in data if value in values)
        for body in node.bodies:
            for pair in zip(body.captures, node.captures, strict=True):
                partition.join(value for value in pair if value in values)
    webs: dict[Value, Web] = defaultdict(Web)
    for value in values:
        webs[partition.find(value)].values.append(value)
    web_of: dict[Value | None, Web] = {v: web for web in webs.values() for v in web.values}
    for node in nodes:
        for inner in (value for body in node.bodies for value in body.captures if value in web_of):
            web_of[inner].captures.append(inner)
        if node.op.kind.role not in (*_JOINING, Role.SHAPE):
            for at, operand in enumerate(node.operands):
                if operand in web_of:
                    web_of[operand].readers.append((node, at))
            for result in filter(web_of.__contains__, node.results):
                web_of[result].producers.append(node)
    return list(webs.values())


def _is_exact(value: Value, dtype: DType) -> bool:
    load = value.load
    return bool(load and is_small(value) and ValueSet.of_array(load(), DType.F32).fits(dtype))
