"""The few ways in which a stage makes a new graph from an old one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from egraph.ir.catalogue import Role
from egraph.ir.dtypes import DType
from egraph.ir.graph import Graph, Node, Op, Signature, Value
from egraph.ir.program import Program

_WITH_EFFECTS = (Role.OPAQUE, Role.RANDOM)


def rewrite_graphs(graphs: Iterable[Graph], rewrite: Callable[[Graph], Graph]) -> list[Graph]:
    """Rewrite each graph, after the bodies inside it."""

    def with_new_bodies(graph: Graph) -> Graph:
        if not any(node.bodies for node in graph.nodes):
            return graph
        nodes = [
            replace(node, bodies=rewrite_graphs(node.bodies, rewrite)) if node.bodies else node
            for node in graph.nodes
        ]
        return replace(graph, nodes=nodes)

    return [rewrite(with_new_bodies(graph)) for graph in graphs]


def with_live_nodes(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """The graph with these nodes, less those that have no effect and no reader."""
    needed = {*graph.outputs, *graph.kept}
    live = []
    for node in reversed(nodes):
        if has_effects(node) or not needed.isdisjoint(node.results):
            needed.update(node.reads())
            live.append(node)
    return replace(graph, nodes=live[::-1])


def has_effects(node: Node) -> bool:
    return node.op.kind.role in _WITH_EFFECTS


def gives_static_sizes(node: Node) -> bool:
    return node.op.kind.role is Role.SHAPE and node.reads()[0].static_shape is not None


def converts_per_tensor(node: Node) -> bool:
    """Whether the node quantizes, dequantizes or rescales with one scale for all elements."""
    if node.op.kind.name not in ("quantize", "dequantize", "rescale"):
        return False
    scales = node.reads()[1:]
    # A scale for one block looks like any other of size 1, but must have its operand's rank.
    may_be_blocked = "nonstandard" in node.attributes and node.op.kind.name != "rescale"
    is_scalar = all(v.shape == () or (v.shape == (1,) and not may_be_blocked) for v in scales)
    return bool(scales) and is_scalar and "axis" not in node.attributes


def readers_of(graph: Graph) -> dict[Value, list[Node]]:
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        for value in node.reads():
            readers.setdefault(value, []).append(node)
    return readers


def in_dtype(value: Value, dtype: DType) -> Value:
    """A new value of the same shape."""
    return Value(f"{value.name}_{dtype}", dtype, value.shape, estimate=value.estimate)


def origin_of(node: Node) -> Any:
    """The format's node that holds this one's location and metadata."""
    return node.serves if node.source is None else node.source


def new_node(
    program: Program,
    kind: str,
    operands: Sequence[Value],
    result: Value,
    serving: Node | None,
    attributes: Mapping[str, Any] | None = None,
) -> Node:
    op = program.op(kind)
    assert op, f"this format cannot write a new {kind}"
    return Node(op, operands, [result], attributes or {}, serves=serving and origin_of(serving))


def new_cast(program: Program, operand: Value, result: Value, serving: Node | None) -> Node:
    return new_node(program, "cast", [operand], result, serving, {"mode": program.cast_mode})


def accumulator_for(own: DType | None, operands: Sequence[DType | None]) -> DType | None:
    """An op that runs in f32 accumulates in f32. Any other keeps the accumulator that it has."""
    return DType.F32 if own and operands[0] is DType.F32 else own


def retyped(op: Op, signature: Signature, choose: Callable[[str, DType], DType]) -> Signature:
    """The signature with each free slot in the dtype chosen for its variable and old dtype."""

    def side(
        variable: Callable[[int], str], dtypes: Sequence[DType | None]
    ) -> Iterator[DType | None]:
        for position, dtype in enumerate(dtypes):
            yield choose(name, dtype) if dtype and (name := variable(position)) else dtype

    operands = tuple(side(op.operand_variable, signature.operands))
    results = tuple(side(op.result_variable, signature.results))
    return Signature(operands, results, accumulator_for(signature.accumulator, operands))


def version_of(
    node: Node, operands: Sequence[Value | None], results: Sequence[Value | None]
) -> Node:
    """The same op on other values."""
    attributes = node.attributes
    if "accumulator" in attributes:
        dtypes = [value.dtype if value else None for value in operands]
        accumulator = accumulator_for(attributes["accumulator"], dtypes)
        attributes = {**attributes, "accumulator": accumulator}
    return Node(
        node.op,
        operands,
        results,
        attributes,
        node.fingerprint,
        node.name,
        node.source,
        node.serves,
    )


def in_dtypes(node: Node, signature: Signature) -> Node:
    """The same op in other dtypes, on new values where those differ."""

    def retype(value: Value | None, dtype: DType | None) -> Value | None:
        return in_dtype(value, dtype) if value and dtype and dtype is not value.dtype else value

    operands = list(map(retype, node.operands, signature.operands))
    return version_of(node, operands, list(map(retype, node.results, signature.results)))


def between_casts(
    program: Program,
    node: Node,
    signature: Signature,
    stand_ins: Mapping[Value, Value] | None = None,
) -> tuple[list[Node], Node]:
    """Nodes that give the node's results by running it in other dtypes, and that version of it.

    An operand with a stand-in needs no cast.
    """
    before, operands, version = [], [], in_dtypes(node, signature)
    for operand, converted in zip(node.operands, version.operands, strict=True):
        if stand_ins and operand and operand in stand_ins:
            converted = stand_ins[operand]
        elif operand and converted and converted is not operand:
            before.append(new_cast(program, operand, converted, node))
        operands.append(converted)
    version.operands = operands
    after = [
        new_cast(program, computed, result, node)
        for computed, result in zip(version.results, node.results, strict=True)
        if computed and result and computed is not result
    ]
    return [*before, version, *after], version
