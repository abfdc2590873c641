"""The differences between a graph and a rewritten one, as changes that can be made one by one."""

from collections.abc import Collection
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import pairwise

from egraph.ir.edit import has_effects, with_live_nodes
from egraph.ir.graph import Graph, Node, Value
from egraph.ir.partition import Partition

#: The nodes that go and those that come, for one part of a graph.
Change = tuple[Node, ...]


def changes_between(before: Graph, after: Graph) -> list[Change]:
    """Two nodes are in one change if a tensor joins them that only one of the graphs has."""
    old, new = set(before.nodes), set(after.nodes)
    differing = [n for n in (*before.nodes, *after.nodes) if (n in old) != (n in new)]
    results = [{value for node in side for value in node.results} for side in (old, new)]
    unshared = results[0] ^ results[1]
    parts: Partition[Value | Node] = Partition()
    for node in differing:
        reads = unshared.intersection(node.reads())
        parts.join([node, *filter(None, node.results), *filter(None, reads)])
    for outputs in zip(before.outputs, after.outputs, strict=True):
        parts.join(outputs)
    # These keep their order, which only one of the graphs can give.
    parts.join([node for node in differing if has_effects(node)])
    changes: dict[Value | Node, list[Node]] = {}
    for node in differing:
        changes.setdefault(parts.find(node), []).append(node)
    return list(map(tuple, changes.values()))


def with_changes(before: Graph, after: Graph, changed: Collection[Node]) -> Graph:
    """`before` with the changes that these nodes make up. Raises `CycleError` if they clash."""
    old, new = set(before.nodes), set(after.nodes)
    if all(node in changed for node in old ^ new):
        return after if old != new else before
    if not any(node in changed for node in old ^ new):
        return before
    nodes = [node for node in before.nodes if node not in changed]
    nodes += [node for node in after.nodes if node in changed and node not in old]
    producers = {value: node for node in nodes for value in node.results}
    gone = {value for node in old if node in changed for value in node.results} - {*producers}
    pairs = zip(before.outputs, after.outputs, strict=True)
    outputs = [now if was in gone else was for was, now in pairs]
    order = TopologicalSorter(
        {n: [producers[v] for v in n.reads() if v in producers] for n in nodes}
    )
    effects = list(filter(has_effects, nodes))
    for earlier, later in pairwise(effects):
        order.add(later, earlier)
    return with_live_nodes(replace(before, outputs=outputs), list(order.static_order()))
