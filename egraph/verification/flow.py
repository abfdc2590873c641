"""Which values of a model depend on some kind of node."""

from collections.abc import Callable

from egraph.ir import Node, Program, Value, walk

_FILTERS = {"Compress", "NonMaxSuppression", "NonZero"}


def downstream(program: Program, is_source: Callable[[Node], bool]) -> set[Value]:
    """The main graph's values that such a node computes, or that are computed from those."""
    main, *functions = program.graphs
    in_functions = any(is_source(node) for graph in walk(functions) for node in graph.nodes)
    reached: set[Value] = set()
    for node in main.nodes:
        inner = (each for body in walk(node.bodies) for each in body.nodes)
        if not reached.isdisjoint(node.reads()) or any(
            is_source(each) or (in_functions and is_call(each)) for each in (node, *inner)
        ):
            reached.update(filter(None, node.results))
    return reached


def is_call(node: Node) -> bool:
    return node.op.dialect == "function"


def is_filter(node: Node) -> bool:
    """Whether its operands' values, and not their sizes, decide if its result is empty."""
    return node.op.name in _FILTERS or node.op.kind.name == "nonzero"
