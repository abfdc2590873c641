"""What the reader leaves in each `source`, for the writer and the evaluator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from egraph.ir import Graph, Node, Value, walk


@dataclass(eq=False, slots=True)
class GraphSource:
    proto: GraphProto | FunctionProto
    #: Every value that the graph defines, by name.
    values: dict[str, Value] = field(default_factory=dict)
    #: The constants that nothing read to begin with. They are not ours to drop.
    unread: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class ValueSource:
    """Shared by a value and by its stand-ins in bodies."""

    #: As it was read.
    value: Value
    graph: GraphSource
    #: The place of its node among the graph's, or -1 if it has none.
    index: int = -1
    annotation: ValueInfoProto | None = None
    #: A constant's elements.
    tensor: TensorProto | None = None
    #: The Constant node that holds them, unless they are an initializer.
    constant: NodeProto | None = None
    #: Equal for two small constants only if their elements are. All large ones have True.
    content: Hashable = None


@dataclass(eq=False, slots=True)
class Operation:
    """An op with its attributes. Nodes share one, so that repeated layers are read once."""

    domain: str
    op_type: str
    attributes: Mapping[str, AttributeProto]


@dataclass(eq=False, slots=True)
class NodeSource:
    #: As it was read.
    node: Node
    proto: NodeProto
    #: `proto`, with the values that the call gives to a function's attributes.
    resolved: NodeProto
    #: Its place among the graph's nodes, or -1 if it stands for a sparse initializer.
    index: int
    operation: Operation
    #: Includes the constants that were moved into attributes.
    operands: Sequence[Value | None] = ()
    callee: Graph | None = None


def use_of(node: Node) -> Hashable:
    """Equal for two nodes that differ only in names, and in the elements of large constants."""
    types: list[Hashable] = [node.source.operation, len(node.operands)]
    for value in (*node.operands, *node.results):
        types.append(value and (value.dtype, value.shape, value.load and value.source.content))
    return tuple(types)


def unlink(graphs: Sequence[Graph]) -> None:
    """Drop what only the writer needs. Its cycles would hold the weights until a collection."""
    for graph in walk(graphs):
        for node in graph.nodes:
            if node.source:
                del node.source.node
        for value in graph.source.values.values():
            del value.source.value, value.source.graph
