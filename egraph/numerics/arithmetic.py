"""What elementwise ops can give, from what their operands can hold.

The functions on integers give mathematical results, which may be out of any dtype's range. Those on
floats give what f64 would.
"""

import math
from collections.abc import Callable
from operator import floordiv, lshift, mul, rshift

from egraph.ir import DType
from egraph.numerics.float_formats import Special
from egraph.numerics.values import EMPTY, ZERO, ValueSet

_F64 = ValueSet.of(DType.F64)
#: The result of an op that is undefined, or that depends on the width. No integer dtype holds it.
UNKNOWN = _F64
#: Between these, a number and its reciprocal are normal even in f16.
_SMALL, _LARGE = 2.0**-14, 2.0**14
#: The relative error that is left to a kernel which approximates.
_SLACK = 2.0**-5


def maximum(a: ValueSet, b: ValueSet) -> ValueSet:
    return _choice(a, b, a.within(b.least, math.inf), b.within(a.least, math.inf))


def minimum(a: ValueSet, b: ValueSet) -> ValueSet:
    return _choice(a, b, a.within(-math.inf, b.greatest), b.within(-math.inf, a.greatest))


def _choice(a: ValueSet, b: ValueSet, from_a: ValueSet, from_b: ValueSet) -> ValueSet:
    # Kernels differ on whether NaN or the other operand wins.
    from_a = a if Special.NAN in b.specials else from_a
    from_b = b if Special.NAN in a.specials else from_b
    return (from_a | from_b).including((a.specials | b.specials) & Special.NAN)


def negate(a: ValueSet) -> ValueSet:
    """Without the -0 that a float op gives for 0."""
    specials = a.specials & Special.NAN
    if Special.POSITIVE_INFINITY in a.specials:
        specials |= Special.NEGATIVE_INFINITY
    if Special.NEGATIVE_INFINITY in a.specials:
        specials |= Special.POSITIVE_INFINITY
    return ValueSet.on_grid(-a.high, -a.low, a.digits, a.quantum, specials)


def negate_float(a: ValueSet) -> ValueSet:
    return negate(a).including(Special.NEGATIVE_ZERO)


def absolute(a: ValueSet) -> ValueSet:
    positive = a.within(0, math.inf) | negate(a.within(-math.inf, 0))
    return positive.excluding(Special.NEGATIVE_ZERO).including(a.specials & Special.NAN)


def relu(a: ValueSet) -> ValueSet:
    return maximum(a, ZERO)


def sign(a: ValueSet) -> ValueSet:
    # PyTorch gives 0 for NaN.
    ends = [a.least, a.greatest, *[0] * (Special.NAN in a.specials)]
    signs = ValueSet.of_numbers([(end > 0) - (end < 0) for end in ends])
    return signs.including(a.specials & ~Special.INFINITIES)


def to_integral(a: ValueSet) -> ValueSet:
    """Floor, ceiling or rounding."""
    if a.quantum >= 0:
        return a
    specials = a.specials | Special.NEGATIVE_ZERO if a.low < 0 else a.specials
    return ValueSet.on_grid(math.floor(a.low), math.ceil(a.high), a.digits, 0, specials)


def add_floats(a: ValueSet, b: ValueSet) -> ValueSet:
    specials = (a.specials | b.specials) & ~Special.NEGATIVE_ZERO
    specials |= a.specials & b.specials & Special.NEGATIVE_ZERO
    if Special.INFINITIES in specials:
        specials |= Special.NAN
    if not (a.has_finite and b.has_finite):
        return EMPTY.including(specials)
    # Adding zero changes nothing, so a mask keeps its few digits.
    digits = _F64.digits if a.digits and b.digits else a.digits + b.digits
    ends = [float(a.low) + b.low, float(a.high) + b.high]
    return _in_f64(ends, digits, min(a.quantum, b.quantum), specials)


def subtract_floats(a: ValueSet, b: ValueSet) -> ValueSet:
    return add_floats(a, negate_float(b))


def multiply_floats(a: ValueSet, b: ValueSet) -> ValueSet:
    specials = (a.specials | b.specials) & Special.NAN
    for one, other in ((a, b), (b, a)):
        if one.specials & Special.INFINITIES:
            specials |= Special.INFINITIES | Special.NAN if other.has_zero else Special.INFINITIES
        if (one.low < 0 or Special.NEGATIVE_ZERO in one.specials) and other.high >= 0:
            specials |= Special.NEGATIVE_ZERO
    if not (a.has_finite and b.has_finite):
        return EMPTY.including(specials)
    ends = [float(x) * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return _in_f64(ends, _product_digits(a, b), a.quantum + b.quantum, specials)


def divide_floats(a: ValueSet, b: ValueSet) -> ValueSet:
    """Only for plain numbers. The bounds are wide enough for a product with the reciprocal."""
    if not (_is_plain(a) and _is_plain(b)) or b.low < _SMALL:
        return UNKNOWN
    ends = [float(x) / y for x in (a.low, a.high) for y in (b.low, b.high)]
    ends = [end * factor for end in ends for factor in (1 - _SLACK, 1 + _SLACK)]
    return _in_f64(ends, _F64.digits, _F64.quantum, Special.NEGATIVE_ZERO)


def logarithm(a: ValueSet) -> ValueSet:
    """Only for plain numbers. The bounds are wide enough for a fast approximation."""
    if not _is_plain(a) or a.low < _SMALL:
        return UNKNOWN
    low, high = math.log(a.low), math.log(a.high)
    ends = [low - _SLACK * (1 + abs(low)), high + _SLACK * (1 + abs(high))]
    return _in_f64(ends, _F64.digits, _F64.quantum, Special.NEGATIVE_ZERO)


def _is_plain(a: ValueSet) -> bool:
    return a.has_finite and a.magnitude <= _LARGE and not a.specials & ~Special.NEGATIVE_ZERO


def _product_digits(a: ValueSet, b: ValueSet) -> int:
    # A factor of one digit is a power of two, which only moves the other's.
    return a.digits * b.digits if min(a.digits, b.digits) <= 1 else a.digits + b.digits


def _in_f64(ends: list[float], digits: int, quantum: int, specials: Special) -> ValueSet:
    low, high = min(ends), max(ends)
    digits, quantum = min(digits, _F64.digits), max(quantum, _F64.quantum)
    finite = ValueSet.on_grid(max(low, _F64.low), min(high, _F64.high), digits, quantum, specials)
    return finite | ValueSet.of_numbers(filter(math.isinf, ends))


def add_integers(a: ValueSet, b: ValueSet) -> ValueSet:
    return _integers(int(a.low + b.low), int(a.high + b.high), min(a.quantum, b.quantum))


def subtract_integers(a: ValueSet, b: ValueSet) -> ValueSet:
    return add_integers(a, negate(b))


def multiply_integers(a: ValueSet, b: ValueSet) -> ValueSet:
    bounds = _corners(mul, a, b)
    if bounds is UNKNOWN:
        return UNKNOWN
    return ValueSet.on_grid(bounds.low, bounds.high, _product_digits(a, b), a.quantum + b.quantum)


def sum_integers(terms: ValueSet, count: int) -> ValueSet:
    """Any sum of at most `count` terms, so partial sums too."""
    low, high = min(int(terms.low), 0), max(int(terms.high), 0)
    return _integers(count * low, count * high, terms.quantum)


def divide_integers(a: ValueSet, b: ValueSet) -> ValueSet:
    def truncated(x: int, y: int) -> int:
        return x // y if (x < 0) == (y < 0) else -(-x // y)

    return UNKNOWN if b.has_zero else _corners(truncated, a, b)


def floor_divide_integers(a: ValueSet, b: ValueSet) -> ValueSet:
    return UNKNOWN if b.has_zero else _corners(floordiv, a, b)


def modulo(a: ValueSet, b: ValueSet) -> ValueSet:
    """The remainder with the sign of the divisor."""
    if b.has_zero:
        return UNKNOWN
    if b.high < 0:
        return negate(modulo(negate(a), negate(b)))
    return ValueSet.on_grid(0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)


def remainder(a: ValueSet, b: ValueSet) -> ValueSet:
    """The remainder with the sign of the dividend."""
    if b.has_zero:
        return UNKNOWN
    limit = b.magnitude - 1
    return ValueSet.on_grid(max(min(a.low, 0), -limit), min(max(a.high, 0), limit))


def bitwise_and(a: ValueSet, b: ValueSet) -> ValueSet:
    masks = [side.high for side in (a, b) if side.low >= 0]
    return ValueSet.on_grid(0, min(masks)) if masks else bitwise_mix(a, b)


def bitwise_mix(a: ValueSet, b: ValueSet) -> ValueSet:
    """Any bitwise op that gives 0 for two zeros: it needs no more bits than its operands."""
    low, high = int(min(a.low, b.low)), int(max(a.high, b.high))
    limit = 1 << max(high, ~low).bit_length()
    return ValueSet.on_grid(-limit if low < 0 else 0, limit - 1)


def bitwise_not(a: ValueSet) -> ValueSet:
    return _integers(~int(a.high), ~int(a.low))


def shift(kind: str, a: ValueSet, amount: ValueSet, bits: int) -> ValueSet:
    if amount.low < 0 or amount.high >= bits:
        return UNKNOWN
    if kind == "shift_right" and a.low < 0:
        a = ValueSet.on_grid(0, (1 << bits) - 1)
    return _corners(lshift if kind == "shift_left" else rshift, a, amount)


def _corners(function: Callable[[int, int], int], a: ValueSet, b: ValueSet) -> ValueSet:
    """The results of a function that is monotonic in each operand."""
    ends = [function(int(x), int(y)) for x in (a.low, a.high) for y in (b.low, b.high)]
    return _integers(min(ends), max(ends))


def _integers(low: int, high: int, quantum: int = 0) -> ValueSet:
    if max(-low, high) > ValueSet.of(DType.U64).high:
        return UNKNOWN
    return ValueSet.on_grid(low, high, quantum=quantum)
