"""The TOSA ops for nodes that castopt makes, and the uses in which they have the plain meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from egraph.formats.tosa.meaning import TO_THE_END
from egraph.formats.tosa.ops import FLOATS, ROWS, make_op, typed_op
from egraph.ir import KINDS, DType, Op, Role, Signature, Trait, Value

#: With the elementwise kinds, these are all that the catalogue's attributes fully describe.
_NOT_ELEMENTWISE = ("reshape", "transpose", "concat", "slice", "pad", "reverse", "tile", "matmul")
_NAMES = {
    row.kind: name
    for name, row in ROWS.items()
    if row.kind != "fixed_function"
    if Trait.ELEMENTWISE in KINDS[row.kind].traits
    or row.kind.startswith((*_NOT_ELEMENTWISE, "reduce_", "argmax"))
}


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class CustomOp(Op):
    """A `tosa.custom` that calls one kernel."""

    #: `domain.Name`.
    kernel: str = ""


@cache
def custom_op(name: str) -> Op:
    kind = KINDS["float_kernel"]
    return CustomOp("tosa", "custom", kind, 0, ("T",), ("T",), {"T": FLOATS}, kernel=name)


def new_op(kind: str) -> Op | None:
    if kind not in _NAMES:
        return None
    row = ROWS[_NAMES[kind]]
    operands, results = (tuple(slot.variable for slot in side) for side in row[1:])
    if KINDS[kind].role is Role.LAYOUT:
        # These stand in for the model's own moves, whatever the dtype of those.
        operands = tuple(slot.variable for slot in row.operands if not slot.attribute)
        return make_op(_NAMES[kind], kind, operands, results, frozenset(("T", d) for d in DType))
    return make_op(_NAMES[kind], kind, operands, results, frozenset())


def op_for(
    kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
) -> Op | None:
    op = new_op(kind)
    if not op or "nonstandard" in attributes:
        return None
    if op.kind.role is Role.CAST or kind in ("identity", "reshape", "transpose"):
        return op
    if not _fits(op, operands, result, attributes):
        return None
    if op.kind.role is not Role.LAYOUT or kind == "pad":
        return op
    slots = ROWS[op.name].operands
    dtypes = [value.dtype for value in operands] + [None] * (len(slots) - len(operands))
    return typed_op(op.name, kind, Signature(tuple(dtypes), (result.dtype,)))


def _fits(op: Op, operands: Sequence[Value], result: Value, given: Mapping[str, Any]) -> bool:
    kind, shapes = op.kind.name, [value.shape or () for value in operands]
    values = (*operands, result)
    if any(
        value.shape is None or 0 in value.shape or not value.dtype.is_numeric for value in values
    ):
        return False
    if kind == "pad":
        is_constant = given.get("mode", "constant") == "constant"
        is_filled = all(fill.load and set(fill.shape or ()) <= {1} for fill in operands[1:])
        return is_constant and is_filled and min(map(min, given["pads"]), default=-1) >= 0
    if kind == "concat":
        return True
    if len(operands) != sum(not slot.attribute for slot in ROWS[op.name].operands):
        return False
    if kind == "matmul":
        return len(shapes[0]) == len(shapes[1]) == 3 and shapes[0][0] == shapes[1][0]
    if kind == "argmax":
        return not given["keepdims"]
    if kind == "reverse" or kind.startswith("reduce_"):
        return len(given["axes"]) == 1 and bool(given.get("keepdims", True))
    if kind == "slice":
        sizes = result.shape or ()
        cuts = zip(given["axes"], given["starts"], given["ends"], given["steps"], strict=True)
        return all(
            start >= 0 and step == 1 and (isinstance(sizes[axis], int) or end == TO_THE_END)
            for axis, start, end, step in cuts
        )
    if kind == "clamp" and {"low", "high"} <= given.keys():
        return bool(given["low"] <= given["high"])
    if kind == "div" and result.dtype.is_float:
        return False
    # TOSA broadcasts only between equal ranks. A constant is written in the rank that is needed.
    return all(
        value.load or len(value.shape or ()) == len(result.shape or ()) for value in operands
    )
