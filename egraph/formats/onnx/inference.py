"""Gives values the shapes that the file lacks, and takes away those that cannot be trusted."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, shape_inference

from egraph.formats.onnx.protos import annotation, body_attributes, hollow, read_type
from egraph.formats.onnx.weights import LARGE_BYTES, Weights, byte_count, is_external
from egraph.ir import Dim, DType, Graph, Node, Value, walk

# Symbolic inference is fifty times slower than ONNX's, and a few unknown sizes cost little.
_TOLERATED_UNKNOWN_SHARE = 0.05
# What the two kinds of inference call a size that they do not know.
_MADE_UP_NAME = re.compile(r"(unk__|_d)\d+")


def infer_shapes(graph: Graph, header: ModelProto, weights: Weights) -> None:
    """Fill in shapes, and the dtypes that come with them. `header` has opsets and functions."""
    values = list(_computed_values(graph))
    if any(value.shape for value in values) and _is_stale(graph, values, header, weights):
        for value in values:
            value.shape = None
    if all(value.shape is not None for value in values):
        return
    skeleton = _skeleton(graph, header, weights)
    declared = {dim for value in graph.inputs for dim in value.shape or ()}
    # Inference fails in many ways on models that run, and shapes are optional.
    with suppress(Exception):
        _adopt(graph, shape_inference.infer_shapes(skeleton).graph, declared)
    unknown = sum(value.shape is None or None in value.shape for value in values)
    has_ranks = all(value.shape is not None for value in graph.inputs)
    if has_ranks and unknown > _TOLERATED_UNKNOWN_SHARE * len(values):
        with suppress(Exception):
            _adopt(graph, _infer_symbolically(skeleton).graph, declared)


def _infer_symbolically(skeleton: ModelProto) -> ModelProto:
    """Follows sizes through Shape, Gather and Concat into Reshape, and through contrib ops."""
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    model = infer_symbolic_shapes(onnx_ir.from_proto(skeleton), warn_on_missing=False)
    return onnx_ir.to_proto(model)


def _computed_values(graph: Graph) -> Iterator[Value]:
    for each in walk([graph]):
        if each is not graph:
            yield from each.inputs
        for node in each.nodes:
            yield from filter(None, node.results)


def _is_stale(graph: Graph, values: Sequence[Value], header: ModelProto, weights: Weights) -> bool:
    """Whether the annotations may describe other inputs than the graph now takes."""
    nodes = (node for each in walk([graph]) for node in each.nodes if node.bodies)
    if any(map(_carries_changing_shape, nodes)):
        return True
    inputs = set(graph.inputs)
    readers = [node for node in graph.nodes if not inputs.isdisjoint(node.reads())]
    read = dict.fromkeys(value for node in readers for value in node.reads())
    # Whoever makes an input dynamic by hand edits the outputs too, but not the values between.
    outputs = set(graph.outputs)
    inner = {value.shape for value in values if value.shape and value not in outputs}
    inner = inner or {value.shape for value in values if value.shape}
    dims = {dim for shape in inner for dim in shape if not isinstance(dim, int)}
    names = dims.union(*(re.findall(r"\w+", dim) for dim in dims if dim))
    if not all(
        isinstance(dim, int) or dim in names or (dim is None and dims)
        for value in inputs.intersection(read)
        for dim in (value.shape if value.shape is not None else [None])
    ):
        return True
    first_layer = [node for node in readers if not node.bodies]
    results = {value for node in first_layer for value in node.results}
    given = [value for value in read if not value.load and value not in results]
    probe = _skeleton(Graph(given, first_layer, []), header, weights)
    try:
        shape_inference.infer_shapes(probe, strict_mode=True)
    except Exception as error:
        return "differ" in str(error)
    return False


def _carries_changing_shape(node: Node) -> bool:
    """Exporters annotate a loop's body with the shapes of its first turn."""
    body = node.bodies[0]
    return node.source.proto.op_type == "Loop" and any(
        before.shape not in (None, after.shape)
        for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False)
    )


def _skeleton(graph: Graph, header: ModelProto, weights: Weights) -> ModelProto:
    """The graph in sorted order, with what is known of its values and without its weights."""
    model = ModelProto()
    model.CopyFrom(header)
    _outline(graph, model.graph, weights)
    return model


def _outline(graph: Graph, proto: GraphProto, weights: Weights) -> None:
    proto.name = "outline"
    proto.input.extend(map(_annotation, graph.inputs))
    proto.output.extend(map(_annotation, graph.outputs))
    outputs = set(graph.outputs)
    for node in graph.nodes:
        resolved = node.source.resolved
        proto.node.add().CopyFrom(hollow(resolved) if node.bodies else resolved)
        if node.bodies:
            for entry, body in zip(body_attributes(proto.node[-1]), node.bodies, strict=True):
                _outline(body, entry.g, weights)
        for value in node.results:
            if value and value.dtype is not DType.OPAQUE and value not in outputs:
                proto.value_info.append(_annotation(value))
    read = (value for node in graph.nodes for value in node.operands)
    for value in dict.fromkeys((*read, *graph.outputs)):
        if value and value.load:
            _outline_constant(value, proto.initializer.add(), weights)


def _outline_constant(value: Value, outline: TensorProto, weights: Weights) -> None:
    tensor = value.source.tensor
    if byte_count(tensor) < LARGE_BYTES:
        outline.CopyFrom(tensor)
        if is_external(outline):
            weights.embed(outline)
    else:
        outline.data_type, outline.data_location = tensor.data_type, TensorProto.EXTERNAL
        outline.dims.extend(tensor.dims)
        outline.external_data.add(key="location", value="unread")
    outline.name = value.name


def _annotation(value: Value) -> ValueInfoProto:
    declared: ValueInfoProto | None = value.source.annotation
    # Some files spell an unknown size as -1, which inference would take for a size.
    is_exact = None not in (value.shape or ())
    if declared is not None and is_exact and read_type(declared) == (value.dtype, value.shape):
        return declared
    return annotation(value.name, value)


def _is_made_up(dim: Dim, declared: Container[Dim]) -> bool:
    return isinstance(dim, str) and dim not in declared and bool(_MADE_UP_NAME.fullmatch(dim))


def _adopt(graph: Graph, inferred: GraphProto, declared: Container[Dim]) -> None:
    values = graph.source.values
    for info in (*inferred.input, *inferred.value_info, *inferred.output):
        value = values.get(info.name)
        if value is None or value.load:
            continue
        dtype, shape = read_type(info)
        shape = shape and tuple([None if _is_made_up(dim, declared) else dim for dim in shape])
        if value.dtype is DType.OPAQUE:
            value.dtype = dtype
        if value.shape is None:
            value.shape = shape
        elif shape and None in value.shape and len(shape) == len(value.shape):
            pairs = zip(value.shape, shape, strict=True)
            value.shape = tuple([new if old is None else old for old, new in pairs])
    for position, node in enumerate(graph.nodes):
        if node.bodies:
            entries = body_attributes(inferred.node[position])
            for body, entry in zip(node.bodies, entries, strict=True):
                _adopt(body, entry.g, declared)
