"""Emits a node's catalogue attributes and dtypes in ONNX, at the model's opset."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from egraph.formats.onnx.attributes import FP8
from egraph.formats.onnx.ops import define
from egraph.formats.onnx.protos import CODES, attributes_of
from egraph.formats.onnx.table import DTYPE_ATTRIBUTES
from egraph.ir import DType, Node, Value
from egraph.ir.catalogue import ELEMENT_ATTRIBUTES
from egraph.numerics.casts import numpy_dtype

_SLICE_POSITIONS = {"starts": 1, "ends": 2, "axes": 3, "steps": 4}
#: Where the kinds that take their shape from their result want it as an operand.
SHAPE_POSITIONS = {"expand": 1, "fill": 0}
# What tells apart the kinds that share an op.
_KIND_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "fmod": {"fmod": 1},
    "shift_left": {"direction": "LEFT"},
    "shift_right": {"direction": "RIGHT"},
}
_RENAMED = {"transpose_a": "transA", "transpose_b": "transB", "accumulator": "stash_type"}
# How these are written depends on the dtype too.
_FOLLOW_DTYPES = (*ELEMENT_ATTRIBUTES, "mode")


def emit(node: Node, proto: NodeProto) -> list[Value | None]:
    """Make `proto`, a copy of the node's source or an empty node, say what `node` does.

    Returns the operands that it takes, for the caller to name.
    """
    emitter = _Emitter(node, proto)
    before: Node | None = node.source.node if node.source else None
    if proto.op_type == "CastLike" != node.op.name:
        before = None
    # Most nodes name no dtype, and are spared the comparing of signatures.
    may_name_dtypes = node.op.name in DTYPE_ATTRIBUTES or bool(node.attributes)
    is_retyped = before is None or (may_name_dtypes and before.signature != node.signature)
    if before is None:
        emitter.start()
    for name, value in node.attributes.items():
        is_same = before is not None and before.attributes.get(name) == value
        if name != "nonstandard" and (not is_same or (is_retyped and name in _FOLLOW_DTYPES)):
            emitter.write(name, value)
    if is_retyped:
        emitter.follow_dtypes(before)
    operands = emitter.operands
    while operands and operands[-1] is None and len(operands) > len(proto.input):
        operands.pop()
    return operands


class _Emitter:
    def __init__(self, node: Node, proto: NodeProto) -> None:
        self.node = node
        self.proto = proto
        self.operands = list(node.operands)
        if source := node.source:
            # The constants that were moved into attributes go back in their places.
            for position, kept in enumerate(source.node.operands[: len(self.operands)]):
                if kept is None and self.operands[position] is None:
                    self.operands[position] = source.operands[position]

    def start(self) -> None:
        """Write what follows from a new node's op and result alone."""
        node, kind = self.node, self.node.op.kind.name
        domain, _, self.proto.op_type = node.op.name.rpartition(".")
        if domain:
            self.proto.domain = domain
        for name, value in _KIND_ATTRIBUTES.get(kind, {}).items():
            self.set_attribute(name, value)
        if kind in SHAPE_POSITIONS and len(self.operands) == SHAPE_POSITIONS[kind]:
            assert node.result.static_shape is not None
            self.put("shape", SHAPE_POSITIONS[kind], node.result.static_shape)
        if kind == "clamp" and node.result.dtype.is_float:
            # A bound that is left out would be the largest finite number.
            for position, (name, bound) in enumerate((("low", -inf), ("high", inf)), 1):
                if not any(self.operands[position : position + 1]):
                    self.write(name, bound)

    def set_attribute(self, name: str, value: Any) -> None:
        entries = self.proto.attribute
        place = next((i for i, entry in enumerate(entries) if entry.name == name), None)
        if value is None or value == ():
            if place is not None:
                del entries[place]
        else:
            entry = entries.add() if place is None else entries[place]
            entry.CopyFrom(helper.make_attribute(name, value))

    def has_attribute(self, name: str) -> bool:
        """Whether the op has this attribute at the model's opset."""
        op = self.node.op
        return name in define("", op.name, op.version).defaults

    def put(
        self, name: str, position: int, given: float | Sequence[int], dtype: DType = DType.I64
    ) -> None:
        """Write what is an attribute in old opsets and an operand in new ones."""
        if self.has_attribute(name):
            self.set_attribute(name, tuple(given) if isinstance(given, Sequence) else float(given))
            return
        with np.errstate(over="ignore"):
            array = np.array(given, numpy_dtype(dtype))
        self.operands += [None] * (position + 1 - len(self.operands))
        self.operands[position] = Value(name, dtype, array.shape, load=lambda: array)

    def write(self, name: str, value: Any) -> None:
        """Write one catalogue attribute."""
        dtype = self.node.result.dtype
        match self.node.op.kind.name, name:
            case "cast", "mode":
                overflows = dtype in FP8 and not value.saturates_fp8
                self.set_attribute("saturate", 0 if overflows else None)
            case "reshape", "shape" if 0 in value and not self.has_attribute("allowzero"):
                # Here a zero would copy a size, but an empty tensor needs no operand.
                self.proto.op_type, self.operands = "Constant", []
                self.set_attribute("value", TensorProto(data_type=CODES[dtype], dims=value))
            case "reshape", "shape":
                self.put(name, 1, value)
                self.set_attribute("allowzero", 1 if 0 in value else None)
            case "slice", _ if name in _SLICE_POSITIONS:
                self.slice()
            case (_, "axes" | "repeats") | ("cumsum", "axis"):
                self.put(name, 1, value)
            case "pad", "pads":
                self.put(name, 1, [pair[side] for side in (0, 1) for pair in value])
                del self.operands[3:]
            case "pad", "fill":
                self.put("value", 2, value, dtype)
            case "fill", "fill":
                element = np.array([value]).astype(numpy_dtype(dtype))
                self.set_attribute("value", numpy_helper.from_array(element))
            case "clamp", "low":
                self.put("min", 1, value, dtype)
            case "clamp", "high":
                self.put("max", 2, value, dtype)
            case _, "settings":
                for setting in value:
                    self.set_attribute(*setting)
            case _:
                code = CODES[value] if isinstance(value, DType) else value
                self.set_attribute(_RENAMED.get(name, name), code)

    def slice(self) -> None:
        """All of a slice's indices share a dtype, so they are written together."""
        node = self.node
        dtype = next((value.dtype for value in node.operands[1:] if value), DType.I64)
        for name, position in _SLICE_POSITIONS.items():
            if name in node.attributes and (name != "steps" or node.op.version >= 10):
                self.put(name, position, node.attributes[name], dtype)

    def follow_dtypes(self, before: Node | None) -> None:
        node = self.node
        if node.op.kind.name == "slice" and any(node.operands[1:]):
            self.slice()
        attribute = DTYPE_ATTRIBUTES.get(node.op.name)
        if attribute is None or not any(node.results[attribute.result :]):
            return
        signature, present = node.signature, attributes_of(self.proto)
        if "precision" in present and before:
            old, new = before.signature.operands[1], signature.operands[1]
            if old and new and present["precision"].i == CODES[old]:
                self.set_attribute("precision", CODES[new])
        dtype = next(dtype for dtype in signature.results[attribute.result :] if dtype)
        position = attribute.default_operand
        if position is not None and attribute.name not in present:
            implied = signature.operands[position] if position < len(node.operands) else None
            if implied in (dtype, None):
                return
        self.set_attribute(attribute.name, CODES[dtype])
