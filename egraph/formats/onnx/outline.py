"""Some of a graph's nodes as a model to infer shapes on: sorted, and without weights."""

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from egraph.formats.onnx.protos import annotation, body_attributes, hollow, read_type
from egraph.formats.onnx.weights import LARGE_BYTES, Weights, byte_count, is_external
from egraph.ir import DType, Graph, Node, Value


def part_of(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """These nodes, with whatever else they read as inputs."""
    results = {value for node in nodes for value in node.results}
    read = dict.fromkeys(value for node in nodes for value in node.reads())
    inputs = [value for value in read if not value.load and value not in results]
    return Graph(inputs, nodes, [], source=graph.source)


def outline(graph: Graph, header: ModelProto, weights: Weights) -> ModelProto:
    """`header` has the opsets and the functions. Values are annotated with what is known."""
    model = ModelProto()
    model.CopyFrom(header)
    _outline_graph(graph, model.graph, weights)
    return model


def _outline_graph(graph: Graph, proto: GraphProto, weights: Weights) -> None:
    proto.name = "outline"
    proto.input.extend(map(_known_type, graph.inputs))
    proto.output.extend(map(_known_type, graph.outputs))
    outputs = set(graph.outputs)
    for node in graph.nodes:
        resolved = node.source.resolved
        proto.node.add().CopyFrom(hollow(resolved) if node.bodies else resolved)
        if node.bodies:
            for entry, body in zip(body_attributes(proto.node[-1]), node.bodies, strict=True):
                _outline_graph(body, entry.g, weights)
        for value in node.results:
            if value and value.dtype is not DType.OPAQUE and value not in outputs:
                proto.value_info.add().CopyFrom(_known_type(value))
    read = (value for node in graph.nodes for value in node.reads())
    for value in dict.fromkeys((*read, *graph.outputs)):
        if value.load:
            _outline_constant(value, proto.initializer.add(), weights)


def _outline_constant(value: Value, proto: TensorProto, weights: Weights) -> None:
    tensor = value.source.tensor
    if byte_count(tensor) < LARGE_BYTES:
        proto.CopyFrom(tensor)
        if is_external(proto):
            weights.embed(proto)
    else:
        proto.data_type, proto.data_location = tensor.data_type, TensorProto.EXTERNAL
        proto.dims.extend(tensor.dims)
        proto.external_data.add(key="location", value="unread")
    proto.name = value.name


def _known_type(value: Value) -> ValueInfoProto:
    declared: ValueInfoProto | None = value.source.annotation
    # Some files write an unknown size as -1, which inference would take for a size.
    is_exact = None not in (value.shape or ())
    if declared is not None and is_exact and read_type(declared) == (value.dtype, value.shape):
        return declared
    return annotation(value.name, value)
