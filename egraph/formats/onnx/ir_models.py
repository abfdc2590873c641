"""To and from `onnx_ir.Model`, sharing its weights instead of copying them."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir
from onnx import ModelProto

from egraph.formats.onnx.protos import tensors
from egraph.formats.onnx.weights import HELD, LARGE_BYTES, Weights, is_held


def from_ir(model: onnx_ir.Model) -> tuple[ModelProto, Weights]:
    copy = model.clone()
    external = (t for _, t in _initializers(copy) if isinstance(t, onnx_ir.ExternalTensor))
    base = next((tensor.base_dir for tensor in external), "")
    weights = Weights("the onnx_ir.Model", Path(base))
    for value, tensor in _initializers(copy):
        if isinstance(tensor, onnx_ir.ExternalTensor) and tensor.base_dir == base:
            # Serializing renames a tensor after its value, and this one is the caller's.
            place = (tensor.location, tensor.offset, tensor.length)
        elif tensor.dtype.is_string():
            continue
        elif tensor.nbytes >= LARGE_BYTES or isinstance(tensor, onnx_ir.ExternalTensor):
            place = (HELD, len(weights.held), tensor.nbytes)
            weights.held.append(tensor)
        else:
            continue
        value.const_value = onnx_ir.ExternalTensor(
            *place,
            tensor.dtype,
            shape=tensor.shape,
            name=value.name or "",
            doc_string=tensor.doc_string,
            metadata_props=tensor.metadata_props,
        )
    return onnx_ir.to_proto(copy), weights


def to_ir(proto: ModelProto, weights: Weights) -> onnx_ir.Model:
    for held in filter(is_held, tensors(proto)):
        if not isinstance(weights.find(held), onnx_ir.TensorProtocol):
            weights.embed(held)
    model = onnx_ir.from_proto(proto)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        onnx_ir.external_data.set_base_dir(graph, weights.folder)
    for value, tensor in _initializers(model):
        if isinstance(tensor, onnx_ir.ExternalTensor) and tensor.location == HELD:
            shared = weights.held[tensor.offset or 0]
            assert isinstance(shared, onnx_ir.TensorProtocol)
            value.const_value = shared
    return model


def _initializers(model: onnx_ir.Model) -> Iterator[tuple[onnx_ir.Value, onnx_ir.TensorProtocol]]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value, value.const_value
