"""The ops for nodes that were not in the model, and the uses in which they can be written."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from onnx import NodeProto

from egraph.formats.onnx.attributes import read_attributes
from egraph.formats.onnx.node_writer import SHAPE_POSITIONS, emit
from egraph.formats.onnx.ops import PLAIN_FLOATS, define, op_for_use
from egraph.formats.onnx.reading import Reading
from egraph.formats.onnx.table import NEW_OPS
from egraph.formats.onnx.weights import Weights
from egraph.ir import KINDS, Node, Op
from egraph.ir.catalogue import ELEMENT_ATTRIBUTES
from egraph.numerics.casts import numpy_dtype


def op_of(kind: str, opset: int) -> Op | None:
    if kind not in NEW_OPS:
        return None
    definition = define("", NEW_OPS[kind], opset)
    return op_for_use(definition, kind) if definition.has_schema else None


def op_for(node: Node, weights: Weights) -> Op | None:
    """The op that the reader would give this new node, if it would also give it its meaning."""
    kind, definition = node.op.kind.name, define("", node.op.name, node.op.version)
    if definition.row.kind == "opaque" or not _has_plain_operands(node):
        return None
    proto = NodeProto()
    operands = emit(node, proto)
    is_known = all(entry.name in definition.defaults for entry in proto.attribute)
    if definition.fault_in(operands) or not is_known:
        return None
    written = replace(node, operands=operands)
    reading = Reading(written, proto, definition.row, weights)
    read_attributes(reading)
    op = op_for_use(definition, reading.kind, written.signature)
    names = {*node.attributes, *reading.attributes}
    is_same = all(_is_read_back(node, name, reading.attributes.get(name)) for name in names)
    return op if is_same and op.kind.name == kind else None


@cache
def custom_op(domain: str, op_type: str, version: int) -> Op:
    known = define(domain, op_type, version).opaque
    dtypes = known.allowed.get(known.result_variable(0), frozenset(PLAIN_FLOATS))
    return Op("onnx", known.name, KINDS["float_kernel"], version, ("T",), ("T",), {"T": dtypes})


def _has_plain_operands(node: Node) -> bool:
    """Whether the op takes operands of this number and these shapes, which the reader assumes."""
    shapes, version = [value.shape for value in node.reads()], node.op.version
    result = node.result
    match node.op.kind.name:
        case "maximum" | "minimum":
            return version >= 8 or all(_is_same(shape, result.shape) for shape in shapes)
        case "prelu":
            return _is_same(next(iter(shapes), None), result.shape)
        case "gemm":
            first, second = (*(shape or () for shape in shapes), (), ())[:2]
            if len(first) != 2 or len(second) != 2:
                return False
            # The bias may broadcast to the product, but not the product to the bias.
            rows = first[bool(node.attributes.get("transpose_a"))]
            columns = second[not node.attributes.get("transpose_b")]
            return len(shapes) == 2 or _is_same((rows, columns), result.shape)
        case "clamp":
            return all(shape == () for shape in shapes[1:])
        case "pad":
            modes = ("reflect", "edge", "wrap" if version >= 19 else None, None)
            return len(shapes) == 1 and node.attributes.get("mode") in modes
        case "mod":
            return not result.dtype.is_float
        case "quantize":
            # Without a zero point the result is u8.
            return len(shapes) == 3
        case kind if SHAPE_POSITIONS.get(kind) == len(shapes):
            return result.static_shape is not None
    return True


def _is_same(first: Any, second: Any) -> bool:
    return first is not None and None not in first and first == second


def _is_read_back(node: Node, name: str, found: Any) -> bool:
    # In new opsets these become operands, which the reader leaves as they are.
    if name not in ELEMENT_ATTRIBUTES:
        return name != "nonstandard" and bool(found == node.attributes.get(name))
    if found is None or name not in node.attributes:
        return True
    with np.errstate(over="ignore"):
        pair = np.array([found, node.attributes[name]]).astype(numpy_dtype(node.result.dtype))
    return pair[:1].tobytes() == pair[1:].tobytes()
