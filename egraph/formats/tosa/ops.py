"""TOSA's operators: the kind of each, and which of its dtypes go together."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from egraph.ir import KINDS, DType, Op, Role, Signature


class Slot(NamedTuple):
    """An operand or a result."""

    variable: str
    #: The attribute that takes this operand's place when it is a constant.
    attribute: str = ""


class Row(NamedTuple):
    kind: str
    operands: Sequence[Slot]
    results: Sequence[Slot]

    def operand(self, position: int) -> Slot:
        return self.operands[min(position, len(self.operands) - 1)]


# A capital is a type variable, and `_` a fixed dtype. A word is an operand that becomes an
# attribute; a zero point has the dtype of the variable after its colon. An op's kind is its own
# name, unless one follows `=`.
_TABLE = {
    "A -> T": "cast",
    "T -> T": "identity transpose reverse concat clamp abs ceil floor bitwise_not logical_not "
    "cos sin exp log erf tanh sigmoid reciprocal rsqrt clz=fixed_function max_pool2d=max_pool "
    "reduce_all reduce_any reduce_max reduce_min reduce_sum reduce_product=reduce_prod",
    "T T -> T": "add sub pow maximum minimum intdiv=div bitwise_and bitwise_or bitwise_xor "
    "logical_and logical_or logical_xor logical_left_shift=shift_left "
    "logical_right_shift=shift_right arithmetic_right_shift=arithmetic_shift_right",
    "T T -> _": "equal greater greater_equal",
    "T -> I": "argmax",
    "_ T T -> T": "select",
    "T T shift -> T": "mul",
    "T input_zp:T output_zp:T -> T": "negate=neg avg_pool2d=avg_pool",
    "T input_zp:T output_zp:T kernel stride pad -> T": "avg_pool2d_adaptive=avg_pool",
    "T kernel stride pad -> T": "max_pool2d_adaptive=max_pool",
    "A B T input_zp:A weight_zp:B -> T": "conv2d=conv conv3d=conv depthwise_conv2d=conv "
    "transpose_conv2d=conv",
    "A A input_zp:A weight_zp:A -> T": "matmul matmul_t=fused_contraction",
    "T shape -> T": "reshape",
    "T padding T -> T": "pad",
    "T start size -> T": "slice",
    "T repeats -> T": "tile",
    "T I -> T": "gather",
    "T I _ -> T": "row_gather=rearrange",
    "T I T -> T": "scatter",
    "T scale offset border -> T": "resize",
    "A table -> T": "table=fixed_function",
    # The multiplier stays an operand, as a quantize's scale does.
    "A _ shift input_zp:A output_zp:T -> T": "rescale",
    "T T -> T T": "fft2d=float_kernel",
    "T -> T T": "rfft2d=float_kernel",
}
#: Pure, and never changed: constants that cannot be decoded, and whatever has blocks or shapes.
_FIXED = ("const", "dim", "_block_scaled", "_shape")


def _slots(words: str) -> list[Slot]:
    return [
        Slot(word.strip("_")) if len(word) == 1 else Slot(*word.partition(":")[::-2])
        for word in words.split()
    ]


ROWS = {
    entry.partition("=")[0]: Row(entry.rpartition("=")[2], *map(_slots, slots.split("->")))
    for slots, entries in _TABLE.items()
    for entry in entries.split()
}

_INDICES = frozenset({DType.I32, DType.I64})
FLOATS = frozenset({DType.F16, DType.BF16, DType.F32, DType.F64})
_NUMBERS = FLOATS | _INDICES | {DType.I8, DType.I16, DType.F8E4M3FN, DType.F8E5M2}


def unknown_op(name: str) -> Op:
    """An op without a row. Those of other dialects keep their prefix."""
    is_fixed = name.startswith("tosa.") and name.endswith(_FIXED) and "assert" not in name
    return pinned_op(name.removeprefix("tosa."), "fixed_kernel" if is_fixed else "opaque")


def pinned_op(name: str, kind: str) -> Op:
    """An op that runs only in the dtypes that it was written in."""
    return make_op(name, kind, ("",), ("",), frozenset())


@cache
def typed_op(name: str, kind: str, signature: Signature) -> Op:
    """The op for these dtypes. Slots that share a variable in the table, but not a dtype here,
    get a variable each: so it is with a widening multiply, and with ill-formed ops."""
    row = ROWS[name]
    found: dict[tuple[str, DType], str] = {}

    def variable(slot: Slot, dtype: DType | None) -> str:
        if dtype is None or not slot.variable:
            return slot.variable
        others = sum(letter == slot.variable for letter, _ in found)
        return found.setdefault((slot.variable, dtype), slot.variable + "'" * others)

    results = tuple(map(variable, row.results, signature.results))
    operands = tuple(variable(row.operand(i), dtype) for i, dtype in enumerate(signature.operands))
    if KINDS[kind].role in (Role.LAYOUT, Role.SELECTION) and "T'" in operands:
        return pinned_op(name, "fixed_kernel")
    unusual = frozenset(
        (letter, dtype)
        for (_, dtype), letter in found.items()
        if dtype not in _usual_dtypes(kind, letter)
    )
    return make_op(name, kind, operands[: len(row.operands)], results, unusual)


def _usual_dtypes(kind: str, variable: str) -> frozenset[DType]:
    """Those in which MLIR both accepts an op and gives it its meaning."""
    if kind == "cast":
        return frozenset(DType)
    if variable == "I" or kind == "div":
        return _INDICES
    if kind in ("floor", "ceil", "sin", "cos"):
        return FLOATS
    if kind.startswith("logical"):
        return frozenset({DType.BOOL})
    if kind == "neg":
        # In these it saturates, where the catalogue's negation wraps.
        return _NUMBERS - {DType.I8, DType.I16}
    return _NUMBERS | {DType.BOOL} if KINDS[kind].role in (Role.LAYOUT, Role.FIXED) else _NUMBERS


@cache
def make_op(
    name: str,
    kind: str,
    operands: tuple[str, ...],
    results: tuple[str, ...],
    unusual: frozenset[tuple[str, DType]],
) -> Op:
    allowed = {
        variable: _usual_dtypes(kind, variable) | {d for owner, d in unusual if owner == variable}
        for variable in (*operands, *results)
        if variable
    }
    # The specification keeps the low bits of a product, and leaves a sum's overflow unpredictable.
    wraps = kind.startswith(("mul", "bitwise"))
    return Op("tosa", name, KINDS[kind], 0, operands, results, allowed, wraps)
