"""The dtypes that follow from a node's schema: those that it needs, and those that it gives."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from egraph.formats.onnx.ops import Definition
from egraph.formats.onnx.protos import CODES, dtype_of_code
from egraph.formats.onnx.table import DTYPE_ATTRIBUTES
from egraph.ir import NUMERIC, DType, Node, Value
from egraph.numerics.values import ValueSet

DTypes = tuple[DType | None, ...]

#: What a repair may cast to, the narrowest first. Few kernels take the dtypes under a byte or fp8.
_PLAIN = sorted(
    (d for d in NUMERIC if d in CODES and d.bits >= (16 if d.is_float else 8)),
    key=lambda dtype: (dtype.bits, dtype.is_float),
)


def common_dtype(dtypes: Collection[DType], among: Collection[DType] = NUMERIC) -> DType | None:
    """The narrowest that holds them all. If none does, the one with the most digits."""
    if not all(dtype.is_numeric for dtype in dtypes):
        return None
    usable = [dtype for dtype in (*_PLAIN, *dtypes) if dtype in among]
    if any(dtype.is_float for dtype in dtypes):
        usable = [dtype for dtype in usable if dtype.is_float] or usable
    exact = (d for d in usable if all(ValueSet.of(each).fits(d) for each in dtypes))
    widest = max(
        usable, key=lambda dtype: (dtype.is_signed, ValueSet.of(dtype).digits), default=None
    )
    return next(exact, widest)


@cache
def well_typed(definition: Definition, operands: DTypes) -> DTypes:
    """The operands' dtypes, changed where they disagree with each other or with the schema.

    Where an op only lacks the width of its data, as Conv long lacked bf16, the meaning is plain.
    The optimizer widens that, and the result keeps its dtype.
    """
    op, wanted = definition.opaque, list(operands)
    places: dict[str, list[int]] = {}
    for at, dtype in enumerate(operands):
        if dtype and (variable := op.operand_variable(at)):
            places.setdefault(variable, []).append(at)
        elif dtype and dtype.is_numeric and at < len(definition.fixed_operands):
            fixed = definition.fixed_operands[at]
            wanted[at] = fixed if fixed and fixed.is_numeric else dtype
    for variable, positions in places.items():
        given = {dtype for at in positions if (dtype := operands[at])} - {DType.OPAQUE}
        allowed = op.allowed.get(variable, frozenset(DType))
        common = next(iter(given), None) if len(given) < 2 else common_dtype(given)
        if common and common.is_numeric and common not in allowed:
            is_data = variable in op.result_variables or common is DType.BF16
            has_kin = any(_class_of(dtype) == _class_of(common) for dtype in allowed)
            if len(given) > 1 or len(allowed) == 1 or not (is_data and has_kin):
                common = common_dtype(given, allowed)
        for at in positions if common else ():
            wanted[at] = common
    return tuple(wanted)


def _class_of(dtype: DType) -> tuple[bool, bool]:
    return dtype.is_float, dtype.is_integer


def settle_results(node: Node, definition: Definition, operands: DTypes) -> None:
    """Give each result the dtype that the node decides. Any other keeps the one that it has."""
    implied = _implied(definition, operands, len(node.results))
    for value, dtype in zip(node.results, implied, strict=True):
        if value and dtype:
            value.dtype = dtype
    if stated := _stated_result(node, definition):
        variable = definition.opaque.result_variable
        for at, value in enumerate(node.results):
            if value and (at == stated[0] or variable(at) == variable(stated[0]) != ""):
                value.dtype = stated[1]


@cache
def _implied(definition: Definition, operands: DTypes, count: int) -> DTypes:
    op = definition.opaque
    bound = {name: next(iter(dtypes)) for name, dtypes in op.allowed.items() if len(dtypes) == 1}
    bound |= {op.operand_variable(at): dtype for at, dtype in enumerate(operands) if dtype}
    bound = {name: dtype for name, dtype in bound.items() if name and dtype is not DType.OPAQUE}
    fixed = dict(enumerate(definition.fixed_results))
    return tuple([fixed.get(at) or bound.get(op.result_variable(at)) for at in range(count)])


def refresh_stand_ins(node: Node) -> None:
    """Tell the node's bodies what has been learned of the values that they capture."""
    for body in node.bodies:
        for stand_in, value in zip(body.captures, node.captures, strict=True):
            stand_in.dtype, stand_in.shape = value.dtype, value.shape
            stand_in.estimate = value.estimate


def pass_dtypes(sources: Iterable[Value | None], targets: Sequence[Value | None]) -> None:
    for source, target in zip(sources, targets, strict=False):
        if source and target and source.dtype is not DType.OPAQUE:
            target.dtype = source.dtype


def _stated_result(node: Node, definition: Definition) -> tuple[int, DType] | None:
    """The position and dtype of the result that an attribute, or its absence, determines."""
    name = definition.opaque.name
    attribute = DTYPE_ATTRIBUTES.get(name)
    if attribute is None and not name.startswith("Constant"):
        return None
    entries = node.source.operation.attributes
    if name == "ConstantOfShape":
        return 0, dtype_of_code(entries["value"].t.data_type) if "value" in entries else DType.F32
    if name == "Constant" and "sparse_value" in entries:
        return 0, dtype_of_code(entries["sparse_value"].sparse_tensor.values.data_type)
    if attribute is None:
        return None
    defaults = definition.defaults or {"stash_type": CODES[DType.F32]}
    code = entries[attribute.name].i if attribute.name in entries else defaults.get(attribute.name)
    if code:
        return attribute.result, dtype_of_code(code)
    position = attribute.default_operand
    if position is None:
        return None
    operand = node.operands[position] if position < len(node.operands) else None
    # Only QuantizeLinear's can be left out.
    return attribute.result, operand.dtype if operand else DType.U8
