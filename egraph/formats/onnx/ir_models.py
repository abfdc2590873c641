"""To and from `onnx_ir.Model`, sharing its weights instead of copying them."""

from collections.abc import Iterator
from copy import copy
from pathlib import Path

import onnx_ir
from onnx import ModelProto

from egraph.formats.onnx.protos import tensors
from egraph.formats.onnx.weights import HELD, LARGE_BYTES, Weights, is_held


def from_ir(model: onnx_ir.Model) -> tuple[ModelProto, Weights]:
    graph = model.graph
    base = next((t.base_dir for t in _stored(model) if isinstance(t, onnx_ir.ExternalTensor)), "")
    weights = Weights("the onnx_ir.Model", Path(base))
    light = copy(model)
    light.graph = onnx_ir.GraphView(  # type: ignore[assignment]
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[_lightened(value, weights) for value in graph.initializers.values()],
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name,
        metadata_props=graph.metadata_props,
    )
    return onnx_ir.to_proto(light), weights


def _stored(model: onnx_ir.Model) -> Iterator[object]:
    """The values of initializers and of attributes. A tensor in either can be external."""
    for graph in model.graphs():
        yield from (value.const_value for value in graph.initializers.values())
        yield from (entry.value for node in graph for entry in node.attributes.values())


def _lightened(value: onnx_ir.Value, weights: Weights) -> onnx_ir.Value:
    """`value`, or a twin whose tensor `weights` holds."""
    tensor = value.const_value
    if isinstance(tensor, onnx_ir.ExternalTensor):
        if Path(tensor.base_dir).resolve() == weights.folder:
            return value
    elif tensor is None or tensor.dtype.is_string() or tensor.nbytes < LARGE_BYTES:
        return value
    twin = copy(value)
    twin.const_value = onnx_ir.ExternalTensor(
        HELD,
        len(weights.held),
        tensor.nbytes,
        tensor.dtype,
        shape=onnx_ir.Shape(tensor.shape.numpy()),
        name=value.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )
    weights.held.append(tensor)
    return twin


def to_ir(proto: ModelProto, weights: Weights) -> onnx_ir.Model:
    for held in filter(is_held, tensors(proto)):
        if not isinstance(weights.find(held), onnx_ir.TensorProtocol):
            weights.embed(held)
    model = onnx_ir.from_proto(proto)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        onnx_ir.external_data.set_base_dir(graph, weights.folder)
    for value in model.graph.initializers.values():
        tensor = value.const_value
        if isinstance(tensor, onnx_ir.ExternalTensor) and tensor.location == HELD:
            shared = weights.held[tensor.offset or 0]
            assert isinstance(shared, onnx_ir.TensorProtocol)
            value.const_value = shared
    return model
