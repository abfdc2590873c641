"""Follows sizes through Shape, Gather and Concat into Reshape, and through contrib ops.

Its libraries are slow to import, so only a model with many unknown sizes imports this.
"""

import logging
import re
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from onnx_shape_inference import infer_symbolic_shapes, registry  # type: ignore[import-untyped]

_DOMAIN, _EXPANDED = "castopt", "ExpandedSizes"
_ALIAS = re.compile(r"\b_alias\d+\b")

# Where it gives up is of no concern to the user.
logging.getLogger("onnx_shape_inference").addHandler(logging.NullHandler())


def infer_symbolically(model: ModelProto) -> ModelProto:
    """`model`, which has no bodies, with the annotations that inference gives it."""
    # Its parser takes names only, so an expression goes in under one.
    aliases: dict[str, str] = {}
    for dim in _named_dims(model):
        if not dim.dim_param.isidentifier():
            dim.dim_param = aliases.setdefault(dim.dim_param, f"_alias{len(aliases)}")
    working = ir.from_proto(model)
    working.opset_imports[_DOMAIN] = 1
    for node in filter(_replaces_minus_ones, working.graph):
        node.domain, node.op_type = _DOMAIN, _EXPANDED
    inferred = ir.serde.serialize_model(infer_symbolic_shapes(working, warn_on_missing=False))
    texts = {alias: text for text, alias in aliases.items()}
    for dim in _named_dims(inferred):
        quoted = _ALIAS.sub(lambda alias: repr(texts.get(alias[0], alias[0])), dim.dim_param)
        dim.dim_param = texts.get(dim.dim_param, quoted)
    return inferred


def _named_dims(model: ModelProto) -> list[Any]:
    infos = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return [dim for info in infos for dim in info.type.tensor_type.shape.dim if dim.dim_param]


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
