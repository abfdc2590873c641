"""The dtypes that follow from a node's schema, for where shape inference found none."""

from collections.abc import Iterable, Sequence

from onnx import TensorProto

from egraph.formats.onnx.ops import Definition, bindings
from egraph.formats.onnx.protos import dtype_of_code
from egraph.formats.onnx.table import DTYPE_ATTRIBUTES
from egraph.ir import DType, Node, Trait, Value
from egraph.ir.catalogue import KINDS


def propagate_dtypes(node: Node, definition: Definition) -> None:
    op = definition.opaque
    stated = _stated_result(node, definition)
    if stated and stated[0] < len(node.results):
        _settle(node.results[stated[0]], stated[1])
    for value, dtype in zip(node.results, definition.fixed_results, strict=False):
        _settle(value, dtype)
    bound = {name: next(iter(dtypes)) for name, dtypes in op.allowed.items() if len(dtypes) == 1}
    bound.update(sorted(bindings(op, node.signature), key=str))
    for position, value in enumerate(node.results):
        _settle(value, bound.get(op.result_variable(position)))
    for position, value in enumerate(node.operands):
        # An unknown op's result takes the dtype that its reader needs.
        if value and value.source.value is value:
            _settle(value, bound.get(op.operand_variable(position)))
    if Trait.ELEMENTWISE in KINDS[definition.row.kind].traits and len(node.operands) == 1:
        operand, result = node.operands[0], next(iter(node.results), None)
        if operand and result and result.shape is None:
            result.shape = operand.shape


def refresh_stand_ins(node: Node) -> None:
    """Tell the node's bodies what has been learned of the values that they capture."""
    for body in node.bodies:
        for stand_in, value in zip(body.captures, node.captures, strict=True):
            stand_in.dtype, stand_in.shape = value.dtype, value.shape


def pass_dtypes(sources: Iterable[Value | None], targets: Sequence[Value | None]) -> None:
    for source, target in zip(sources, targets, strict=False):
        _settle(target, source.dtype if source else None)


def _settle(value: Value | None, dtype: DType | None) -> None:
    if value and dtype and value.dtype is DType.OPAQUE:
        value.dtype = dtype


def _stated_result(node: Node, definition: Definition) -> tuple[int, DType] | None:
    """The position and dtype of the result that an attribute, or its absence, determines."""
    name = definition.opaque.name
    entries = {entry.name: entry for entry in node.source.resolved.attribute}
    if name == "ConstantOfShape":
        code = entries["value"].t.data_type if "value" in entries else TensorProto.FLOAT
        return 0, dtype_of_code(code)
    if name == "Constant" and "sparse_value" in entries:
        return 0, dtype_of_code(entries["sparse_value"].sparse_tensor.values.data_type)
    attribute = DTYPE_ATTRIBUTES.get(name)
    if attribute is None:
        return None
    defaults = definition.defaults or {"stash_type": TensorProto.FLOAT}
    code = entries[attribute.name].i if attribute.name in entries else defaults.get(attribute.name)
    if code:
        return attribute.result, dtype_of_code(code)
    position = attribute.default_operand
    if position is None:
        return None
    operand = node.operands[position] if position < len(node.operands) else None
    # Only QuantizeLinear's can be left out.
    return attribute.result, operand.dtype if operand else DType.U8
