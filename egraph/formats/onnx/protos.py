"""Small conversions between ONNX's messages and the IR's terms."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from egraph.formats.onnx import wire
from egraph.ir import Dim, DType, Shape, Value

Message = TypeVar("Message", ModelProto, GraphProto, FunctionProto, NodeProto, AttributeProto)
#: A domain, a name and an overload.
FunctionKey = tuple[str, str, str]

_NAMES = {
    DType.BOOL: "BOOL",
    DType.F16: "FLOAT16",
    DType.BF16: "BFLOAT16",
    DType.F32: "FLOAT",
    DType.F64: "DOUBLE",
    DType.C64: "COMPLEX64",
    DType.C128: "COMPLEX128",
    DType.STRING: "STRING",
}
_PREFIXES = {"i": "INT", "u": "UINT", "f": "FLOAT"}


def _name(dtype: DType) -> str:
    return _NAMES.get(dtype) or _PREFIXES.get(dtype.label[0], "") + dtype.label[1:].upper()


_KNOWN_CODES = dict(TensorProto.DataType.items())
CODES = {dtype: _KNOWN_CODES[_name(dtype)] for dtype in DType if _name(dtype) in _KNOWN_CODES}
_BY_CODE = {code: dtype for dtype, code in CODES.items()}
_BY_SCHEMA_NAME = {f"tensor({_name(dtype).lower()})": dtype for dtype in CODES}


def dtype_of_code(code: int) -> DType:
    return _BY_CODE.get(code, DType.OPAQUE)


def dtype_of_schema_name(name: str) -> DType:
    """The dtype that a schema writes as `tensor(float)` or the like."""
    return _BY_SCHEMA_NAME.get(name, DType.OPAQUE)


def read_type(info: ValueInfoProto) -> tuple[DType, Shape | None]:
    # Few types are distinct, and serializing one is much quicker than walking it.
    return parse_type(info.type.SerializeToString())


@lru_cache(maxsize=4096)
def parse_type(serialized: bytes) -> tuple[DType, Shape | None]:
    tensor = TypeProto.FromString(serialized).tensor_type
    shape = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return dtype_of_code(tensor.elem_type), shape


def _read_dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return str(dim.dim_param) or None


def annotation(name: str, value: Value) -> ValueInfoProto:
    if value.dtype is DType.OPAQUE:
        return ValueInfoProto(name=name)
    return ValueInfoProto(name=name, type=type_of(value.dtype, value.shape))


@lru_cache(maxsize=4096)
def type_of(dtype: DType, shape: Shape | None) -> TypeProto:
    """It is shared, so it must not be changed."""
    is_tensor = dtype is not DType.OPAQUE
    return helper.make_tensor_type_proto(CODES[dtype], shape) if is_tensor else TypeProto()


def without(message: Message, *fields: str) -> Message:
    """A copy of `message` that lacks these fields, made without touching them."""
    copy = type(message)()
    for key, value in message.ListFields():
        if key.name in fields:
            continue
        if isinstance(value, bytes):
            # Text that is not UTF-8 comes as bytes, and protobuf will parse it but not set it.
            copy.MergeFromString(wire.field(key.number, value))
        else:
            copy.MergeFrom(type(message)(**{key.name: value}))
    return copy


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def function_key(function: FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def call_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def attributes_of(node: NodeProto) -> dict[str, AttributeProto]:
    return {entry.name: entry for entry in node.attribute[:]}


def body_attributes(node: NodeProto) -> list[AttributeProto]:
    return [entry for entry in node.attribute[:] if entry.HasField("g")]


def hollow(node: NodeProto) -> NodeProto:
    """A copy of `node` whose bodies are empty."""
    copy = without(node, "attribute")
    for entry in node.attribute:
        if entry.HasField("g"):
            copy.attribute.append(without(entry, "g"))
            copy.attribute[-1].g.SetInParent()
        else:
            copy.attribute.append(entry)
    return copy


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model, starting with the main graph's initializers."""
    training = [graph for t in model.training_info for graph in (t.initialization, t.algorithm)]
    for part in (model.graph, *model.functions, *training):
        yield from _tensors_in(part)


def _tensors_in(part: GraphProto | FunctionProto) -> Iterator[TensorProto]:
    entries = [entry for node in part.node for entry in node.attribute[:]]
    if isinstance(part, GraphProto):
        yield from part.initializer
        for sparse in part.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    else:
        entries[:0] = part.attribute_proto
    for entry in entries:
        if entry.HasField("t"):
            yield entry.t
        elif entry.HasField("g"):
            yield from _tensors_in(entry.g)
        elif entry.type == AttributeProto.TENSORS:
            yield from entry.tensors
        elif entry.type == AttributeProto.SPARSE_TENSOR:
            yield from (entry.sparse_tensor.values, entry.sparse_tensor.indices)
