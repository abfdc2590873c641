"""What one node's results can hold, by the kind of its op.

A transfer function gives None where it knows nothing. It may give numbers that the result's dtype
cannot hold, as an integer op that wraps does, and that counts as knowing nothing too.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

from egraph.ir import KINDS, DType, Node, Role
from egraph.ir.dtypes import ONNX_CAST, TOSA_CAST
from egraph.numerics import arithmetic, extents
from egraph.numerics.chains import after_cast
from egraph.numerics.float_formats import Special
from egraph.numerics.grid import Number
from egraph.numerics.values import EMPTY, MEMO_SIZE, ZERO, ValueSet


class Operands(list[ValueSet | None]):
    """A set for each operand, or None if it is left out or is not numeric."""

    #: The sizes of the first, which few ops need.
    extents: Callable[[], extents.Extents]


Transfer = Callable[[Node, Operands, DType], ValueSet | None]

_TRUTH, _ONE = ValueSet.of(DType.BOOL), ValueSet.of_numbers([1])

_TESTS: dict[str, Callable[[Number, Number], object]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

_UNARY: dict[str, Callable[..., ValueSet]] = {
    "abs": arithmetic.absolute,
    "relu": arithmetic.relu,
    "sign": arithmetic.sign,
    **dict.fromkeys(["floor", "ceil", "round"], arithmetic.to_integral),
}
_ON_INTEGERS: dict[str, Callable[..., ValueSet]] = _UNARY | {
    "neg": arithmetic.negate,
    "add": arithmetic.add_integers,
    "sub": arithmetic.subtract_integers,
    "mul": arithmetic.multiply_integers,
    "div": arithmetic.divide_integers,
    "floor_div": arithmetic.floor_divide_integers,
    "mod": arithmetic.modulo,
    "fmod": arithmetic.remainder,
    "bitwise_and": arithmetic.bitwise_and,
    "bitwise_or": arithmetic.bitwise_mix,
    "bitwise_xor": arithmetic.bitwise_mix,
    "bitwise_not": arithmetic.bitwise_not,
}
_ON_FLOATS: dict[str, Callable[..., ValueSet]] = _UNARY | {
    "neg": arithmetic.negate_float,
    "add": arithmetic.add_floats,
    "sub": arithmetic.subtract_floats,
    "mul": arithmetic.multiply_floats,
    "div": arithmetic.divide_floats,
    "log": arithmetic.logarithm,
}
_ON_TRUTHS: dict[str, Callable[..., ValueSet]] = {
    "logical_and": arithmetic.minimum,
    "logical_or": arithmetic.maximum,
    "logical_not": lambda a: arithmetic.subtract_integers(_ONE, a),
}
_ONE_OPERAND = {*_UNARY, "neg", "log", "bitwise_not", "logical_not"}


def _leading(
    operands: Sequence[ValueSet | None], count: int, dtype: DType
) -> list[ValueSet] | None:
    """The first operands, if they reach the op unchanged and any others are zeros.

    The others are zero points and shifts. An operand of another dtype is converted first.
    """
    leading = [a for a in operands[:count] if a and a != EMPTY and a.fits(dtype)]
    plain = all(extra is None or extra.magnitude == 0 for extra in operands[count:])
    return leading if plain and len(leading) == count else None


def _scalar(number: Number, dtype: DType) -> ValueSet:
    """What a number in an attribute becomes in a tensor."""
    exact = ValueSet.of_numbers([number])
    if exact.fits(dtype):
        return exact
    return after_cast(exact, DType.F64, dtype, ONNX_CAST) if dtype.is_float else ValueSet.of(dtype)


def _extreme(dtype: DType, *, lowest: bool) -> ValueSet:
    """Where a search for a maximum or minimum starts: at an infinity, or at the limit before it."""
    whole = ValueSet.of(dtype)
    return ValueSet.of_numbers([whole.low, whole.least] if lowest else [whole.high, whole.greatest])


def _cast(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    values, operand, mode = operands[0], node.operands[0], node.attributes.get("mode")
    if values and operand and mode:
        return after_cast(values, operand.dtype, dtype, mode)
    return None


def _data(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    """The union of the data operands."""
    union = None
    for position in node.data_positions():
        values = operands[position]
        if values is None:
            return None
        union = union | values if union else values
    return union


def _select(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    return _data(node, operands, dtype) if len(node.data_positions()) >= 2 else None


def _where(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    if operands[0] in (ZERO, _ONE) and node.data_positions() == [1, 2]:
        return operands[1 if operands[0] == _ONE else 2]
    return _select(node, operands, dtype)


def _compare(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    """Only integers decide a comparison: an operand of another dtype is rounded first."""
    dtypes = {value.dtype for value in node.reads()}
    leading = _leading(operands, 2, next(iter(dtypes))) if len(dtypes) == 1 else None
    if leading is None or dtypes.pop().is_float:
        return _TRUTH
    a, b = leading
    low, high = a.low - b.high, a.high - b.low
    test = _TESTS[node.op.kind.name]
    return ValueSet.of_numbers([int(bool(test(x, 0))) for x in (low, min(max(low, 0), high), high)])


def _pad(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    data = _data(node, operands, dtype)
    if data is None or node.attributes.get("mode", "constant") != "constant":
        return data
    if "fill" in node.attributes or len(node.data_positions()) == 1:
        return data | _scalar(node.attributes.get("fill", 0), dtype)
    return data


def _triangle(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    return operands[0] and operands[0] | ZERO


def _fill(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    fill = node.attributes.get("fill")
    return None if fill is None else _scalar(fill, dtype)


def _elementwise(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    return _compute(node.op.kind.name, dtype, *operands)


@lru_cache(MEMO_SIZE)
def _compute(kind: str, dtype: DType, *operands: ValueSet | None) -> ValueSet | None:
    functions = _ON_FLOATS if dtype.is_float else _ON_INTEGERS if dtype.is_integer else _ON_TRUTHS
    function = functions.get(kind)
    leading = _leading(operands, 1 if kind in _ONE_OPERAND else 2, dtype)
    if function is None or leading is None:
        return None
    exact = function(*leading)
    if exact is arithmetic.UNKNOWN:
        return None
    if not dtype.is_float or exact.fits(dtype):
        return exact
    # f64 has over twice the digits of any other float, so this second rounding changes nothing.
    # No format says how arithmetic overflows in the smallest floats.
    return after_cast(exact, DType.F64, dtype, TOSA_CAST) if dtype.bits >= 16 else None


def _shift(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    leading = _leading(operands, 2, dtype)
    if leading is None or not dtype.is_integer:
        return None
    return arithmetic.shift(node.op.kind.name, leading[0], leading[1], dtype.bits)


def _extremum(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    choose = arithmetic.maximum if node.op.kind.name == "maximum" else arithmetic.minimum
    leading = _leading(operands, max(len(operands), 2), dtype)
    return reduce(choose, leading) if leading else None


def _clamp(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    def bound(position: int, name: str) -> ValueSet | None:
        if position < len(operands) and node.operands[position]:
            return operands[position]
        if node.attributes.get(name) is None:
            return _extreme(dtype, lowest=name == "low")
        return _scalar(node.attributes[name], dtype)

    return _clamped(dtype, operands[0], bound(1, "low"), bound(2, "high"))


@lru_cache(MEMO_SIZE)
def _clamped(dtype: DType, *operands: ValueSet | None) -> ValueSet | None:
    leading = _leading(operands, 3, dtype)
    if leading is None:
        return None
    values, low, high = leading
    return arithmetic.minimum(arithmetic.maximum(values, low), high)


def _reduce_extremum(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    values = operands[0]
    if values is None:
        return None
    # The start survives an empty axis, and in some kernels one of NaNs or infinities.
    is_filled = extents.count_along_axes(node, operands.extents()).low > 0
    if is_filled and not values.specials & ~Special.NEGATIVE_ZERO:
        return values
    return values | _extreme(dtype, lowest=node.op.kind.name == "reduce_max")


def _max_pool(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    # A window may lie wholly in the padding.
    return operands[0] and operands[0] | ZERO | _extreme(dtype, lowest=True)


def _range(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    leading = _leading(operands, 3, dtype)
    if leading is None:
        return None
    start, limit, step = leading
    if dtype.is_float:
        # Floats count as integers do while every sum of them is exact.
        reach = sum(values.magnitude for values in leading)
        is_whole = all(values.fits(DType.I64) for values in leading)
        if not is_whole or reach > 1 << ValueSet.of(dtype).digits:
            return None
    low = min(start.low, limit.low + 1) if step.low < 0 else start.low
    high = max(start.high, limit.high - 1) if step.high > 0 else start.high
    return ValueSet.on_grid(low, high, quantum=min(start.quantum, step.quantum))


def _sum(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    leading = _leading(operands[:1], 1, dtype)
    if leading is None or not dtype.is_integer:
        return None
    return _accumulated(node, leading[0], extents.count_along_axes(node, operands.extents()))


def _matmul(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    leading = _leading(operands, 2, dtype) if dtype.is_integer else None
    if leading is None:
        return None
    products = arithmetic.multiply_integers(*leading)
    return _accumulated(node, products, extents.count(operands.extents(), (-1,)))


def _accumulated(node: Node, terms: ValueSet, count: ValueSet) -> ValueSet | None:
    if terms is arithmetic.UNKNOWN:
        return None
    total = arithmetic.sum_integers(terms, int(count.high))
    return total if total.fits(node.attributes.get("accumulator") or node.result.dtype) else None


def _rescale(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    """TOSA's `(x - input_zp) * multiplier >> shift`, rounded, plus `output_zp`, saturated."""
    attributes, (values, multipliers, *unlifted) = node.attributes, (*operands, None)
    shifts = attributes.get("shift")
    if not (values and multipliers and shifts) or any(unlifted):
        return None
    if EMPTY in (values, multipliers) or min(shifts) < 0:
        return None
    (before,), (after,) = (attributes.get(name, (0,)) for name in ("input_zp", "output_zp"))
    scaled = [
        (int(x) - before) * int(multiplier) >> shift
        for x in (values.low, values.high)
        for multiplier in (multipliers.low, multipliers.high)
        for shift in (min(shifts), max(shifts))
    ]
    # Every rounding mode gives the floor, or one more.
    ends, whole = (min(scaled) + after, max(scaled) + 1 + after), ValueSet.of(dtype)
    return ValueSet.on_grid(*(min(max(end, whole.low), whole.high) for end in ends))


def _table(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    """An i8 picks an entry. An i16 gives 128 times a value between two."""
    entries, values = node.attributes["table"], operands[0]
    form = node.reads()[0].dtype, len(entries)
    if form == (DType.I16, 513):
        return ValueSet.on_grid(min(entries) << 7, max(entries) << 7)
    if form != (DType.I8, 256) or not values or values == EMPTY:
        return None
    return ValueSet.of_numbers(entries[int(values.low) + 128 : int(values.high) + 129])


def _fixed_function(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    """A rescale with a short shift has this kind too."""
    transfer = {"rescale": _rescale, "table": _table}.get(node.op.name)
    return transfer(node, operands, dtype) if transfer else None


def _of_sizes(function: Callable[[Node, extents.Extents], ValueSet]) -> Transfer:
    return lambda node, operands, dtype: function(node, operands.extents())


def _squashed(node: Node, operands: Operands, dtype: DType) -> ValueSet | None:
    return _around_the_unit_range(dtype) if dtype.is_float else None


@lru_cache
def _around_the_unit_range(dtype: DType) -> ValueSet:
    # Fast approximations overshoot both ends of the true range, and can give NaN for an infinity.
    whole = ValueSet.of(dtype)
    return whole.within(-2, 2).including(whole.specials & Special.NAN)


_ROWS: list[tuple[Transfer, str]] = [
    (_data, " ".join(name for name, kind in KINDS.items() if kind.role is Role.LAYOUT)),
    (_select, "scatter"),
    (_where, "select"),
    (_pad, "pad"),
    (_cast, "cast"),
    (_triangle, "triangle"),
    (_fill, "fill"),
    (lambda *_: _TRUTH, "eye is_nan is_inf"),
    (_compare, " ".join(_TESTS)),
    (_elementwise, " ".join(_ON_INTEGERS | _ON_FLOATS | _ON_TRUTHS)),
    (_shift, "shift_left shift_right arithmetic_shift_right"),
    (_extremum, "maximum minimum"),
    (_clamp, "clamp"),
    (_reduce_extremum, "reduce_max reduce_min"),
    (_max_pool, "max_pool"),
    (lambda node, operands, dtype: operands[0], "top_k"),
    (_of_sizes(extents.positions), "argmax argmin"),
    (_of_sizes(extents.coordinates), "nonzero"),
    (_of_sizes(extents.chosen_sizes), "shape"),
    (_of_sizes(extents.element_count), "size"),
    (_range, "range"),
    (_sum, "reduce_sum cumsum"),
    (_matmul, "matmul"),
    (_rescale, "rescale"),
    (_fixed_function, "fixed_function"),
    (_squashed, "sigmoid tanh erf softmax"),
]

#: By the name of the kind. A later row overrides an earlier one.
_TRANSFERS = {name: transfer for transfer, names in _ROWS for name in names.split()}
_SECOND_RESULTS: dict[str, Transfer] = {
    "top_k": _of_sizes(extents.coordinates),
    "max_pool": _of_sizes(extents.pooled_positions),
}
#: One of these that departs from its plain meaning still picks among the same sizes or positions.
_SAFE_TO_DEPART = {"shape", "argmax", "argmin"}


def transfer_for(node: Node, position: int) -> Transfer | None:
    """The function for one result of the node, or None if nothing can be inferred about it."""
    op, kind = node.op, node.op.kind.name
    departs = node.attributes.get("nonstandard") and kind not in _SAFE_TO_DEPART
    if departs or not (node.operands or kind in ("fill", "eye")):
        return None
    if position and not (
        op.kind.role is Role.LAYOUT and op.result_variable(position) == op.data_variable
    ):
        return _SECOND_RESULTS.get(kind) if position == 1 else None
    return _TRANSFERS.get(kind)
