"""Follows sizes through Shape, Gather and Concat into Reshape, and through contrib ops.

Its libraries are slow to import, so only a model with many unknown sizes imports this.
"""

import logging
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from onnx_shape_inference import infer_symbolic_shapes, registry  # type: ignore[import-untyped]

_DOMAIN, _EXPANDED = "castopt", "ExpandedSizes"

# Where it gives up is of no concern to the user.
logging.getLogger("onnx_shape_inference").addHandler(logging.NullHandler())


def infer_symbolically(model: ModelProto) -> ModelProto:
    """`model`, which has no bodies, with the annotations that inference gives it."""
    working = ir.from_proto(model)
    working.opset_imports[_DOMAIN] = 1
    for node in filter(_replaces_minus_ones, working.graph):
        node.domain, node.op_type = _DOMAIN, _EXPANDED
    return ir.serde.serialize_model(infer_symbolic_shapes(working, warn_on_missing=False))


def _replaces_minus_ones(node: ir.Node) -> bool:
    """TorchScript writes the sizes of an `expand` as `Where(Equal(sizes, -1), 1, sizes)`."""
    if (node.domain, node.op_type, len(node.inputs)) != ("", "Where", 3):
        return False
    condition, ones, sizes = node.inputs
    test = condition.producer() if condition else None
    if test is None or (test.op_type, *test.inputs[:1]) != ("Equal", sizes):
        return False
    return _fill(test.inputs[-1]) == -1 and _fill(ones) == 1


def _fill(value: ir.Value | None) -> int | None:
    """The integer that all of a small tensor's elements are, if that is plain to see."""
    if value is None:
        return None
    tensor, node = value.const_value, value.producer()
    if node is not None and node.op_type == "Mul":
        left, right = map(_fill, node.inputs)
        return left and right and left * right
    if node is not None and node.op_type in ("Constant", "ConstantOfShape"):
        tensor = node.attributes.get_tensor("value")
    if tensor is None or tensor.dtype != ir.DataType.INT64 or isinstance(tensor, ir.ExternalTensor):
        return None
    elements = np.unique(tensor.numpy())
    return int(elements[0]) if len(elements) == 1 else None


@registry.register(_DOMAIN, _EXPANDED, since_version=1)  # type: ignore[untyped-decorator]
def _infer_expanded_sizes(context: Any, node: ir.Node) -> None:
    (condition, ones, sizes), (result,) = filter(None, node.inputs), node.outputs
    if sizes.shape is None or not condition.shape == ones.shape == sizes.shape:
        return
    context.set_shape_and_dtype(result, sizes.shape, sizes.dtype)
    if (known := context.get_symbolic_value(sizes)) is not None:
        # A difference of sizes could be -1 too.
        values = [
            1 if size == -1 else context.new_symbolic_dim() if "-" in str(size) else size
            for size in known
        ]
        context.set_symbolic_value(result, values)
