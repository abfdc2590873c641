"""Tells a body which of the values that it captures have become constants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from egraph.ir import Graph, Node, Value


def with_constant_captures(graph: Graph) -> Graph:
    """The very same graph, if its bodies already know."""
    if not any(node.bodies for node in graph.nodes):
        return graph
    # Folding leaves a captured value as a copy of its constant.
    copied = {n.result: n.reads()[0] for n in graph.nodes if n.op.kind.name == "identity"}
    nodes = [_informed(node, copied) if node.bodies else node for node in graph.nodes]
    return graph if nodes == list(graph.nodes) else replace(graph, nodes=nodes)


def _informed(node: Node, copied: Mapping[Value, Value]) -> Node:
    bodies = []
    for body in node.bodies:
        constants = {
            stand_in: replace(stand_in, load=load)
            for stand_in, value in zip(body.captures, node.captures, strict=True)
            if not stand_in.load and (load := copied.get(value, value).load)
        }
        bodies.append(with_constant_captures(_renamed(body, constants) if constants else body))
    return node if bodies == list(node.bodies) else replace(node, bodies=bodies)


def _renamed(body: Graph, new: Mapping[Value, Value]) -> Graph:
    def each(values: Sequence[Any]) -> list[Any]:
        return [new.get(value, value) for value in values]

    nodes = [replace(n, operands=each(n.operands), captures=each(n.captures)) for n in body.nodes]
    outputs, captures, kept = map(each, (body.outputs, body.captures, body.kept))
    return replace(body, nodes=nodes, outputs=outputs, captures=captures, kept=kept)
