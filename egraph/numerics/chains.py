"""Proofs about casts, and chains of them, on every member of a set.

True is a proof. False means only that none was found.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from egraph.ir import CastMode, DType, NotEvaluableError
from egraph.numerics.casts import agreed_operands, convert, numpy_dtype, saturates
from egraph.numerics.float_formats import Special
from egraph.numerics.grid import Number, Rounding, exponent_of, snap
from egraph.numerics.samples import edge_members
from egraph.numerics.values import EMPTY, MEMO_SIZE, ZERO, ValueSet

_SMALLEST = math.ulp(0.0)


def keeps(values: ValueSet, source: DType, target: DType, mode: CastMode) -> bool:
    """Whether the cast changes no member."""
    if not values.fits(target):
        return False
    return not (values.specials & Special.INFINITIES and saturates(target, mode))


def is_settled(values: ValueSet, source: DType, target: DType, mode: CastMode) -> bool:
    """Whether every member has a defined result, on which specifications and runtimes agree."""
    agreed = agreed_operands(source, target, mode)
    return values <= agreed and not _may_round_twice(values, target, mode)


def _may_round_twice(values: ValueSet, target: DType, mode: CastMode) -> bool:
    """Whether it shows that runtimes round to f32 first, though the specification does not."""
    goes_through_f32 = mode.may_round_twice and target.is_float and target.bits < 32
    return goes_through_f32 and not _passes_through(values, DType.F32, target)


def _passes_through(values: ValueSet, middle: DType, target: DType) -> bool:
    """Whether `middle` holds each finite member, but for some that `target` loses either way.

    Rounding is monotonic, so a member beyond a point that `middle` holds stays beyond it.
    """
    held, whole = ValueSet.of(middle), ValueSet.of(target)
    if values <= held:
        return True
    overflows = _overflow_point(whole)
    vanishes = math.ldexp(1, whole.quantum - 2)
    high = overflows if overflows <= held.high else math.inf
    low = vanishes if held.quantum <= whole.quantum - 2 else 0
    return values.within(low, high) <= held and values.within(-high, -low) <= held


@lru_cache(MEMO_SIZE)
def after_cast(values: ValueSet, source: DType, target: DType, mode: CastMode) -> ValueSet:
    """What the cast can give, under any reading of it."""
    if keeps(values, source, target, mode):
        return values
    if not values <= agreed_operands(source, target, mode):
        return ValueSet.of(target)
    if target is DType.BOOL:
        only_zeros = values.excluding(Special.NEGATIVE_ZERO) <= ZERO
        return ValueSet.on_grid(int(not values.has_zero), int(not only_zeros))
    if target.is_float:
        return _rounded_to_float(values, target, mode)
    return _rounded_to_integer(values, target, mode) if source.is_float else ValueSet.of(target)


def _rounded_to_integer(values: ValueSet, target: DType, mode: CastMode) -> ValueSet:
    whole = ValueSet.of(target)
    rounded = _integers(values, mode)
    below = rounded.low < whole.low or Special.NEGATIVE_INFINITY in values.specials
    above = rounded.high > whole.high or Special.POSITIVE_INFINITY in values.specials
    clamped = [whole.low] * below + [whole.high] * above
    return (rounded & whole) | ValueSet.of_numbers(clamped)


def _integers(values: ValueSet, mode: CastMode) -> ValueSet:
    """The finite members, rounded or truncated to integers of any size."""
    if not values.has_finite:
        return EMPTY
    low, high = (round(x) if mode.rounds_to_integer else int(x) for x in (values.low, values.high))
    return ValueSet.on_grid(low, high, values.digits, max(values.quantum, 0))


def _rounded_to_float(values: ValueSet, target: DType, mode: CastMode) -> ValueSet:
    whole = ValueSet.of(target)
    down = up = Rounding.NEAREST_EVEN
    if _may_round_twice(values, target, mode):
        down, up = Rounding.DOWN, Rounding.UP
    limit = _overflow_point(whole)
    near = values.within(-limit, limit)
    result = EMPTY.including(values.specials & Special.NAN)
    overflows_below, overflows_above = values.least < -limit, values.greatest > limit
    if near.has_finite:
        low = snap(near.low, whole.digits, whole.quantum, down)
        high = snap(near.high, whole.digits, whole.quantum, up)
        overflows_below |= low < whole.low
        overflows_above |= high > whole.high
        underflows = near.low < 0 and near.quantum < whole.quantum
        zeros = Special.NEGATIVE_ZERO if underflows else near.specials
        # Rounding adds no digit, and makes no member finer.
        result |= whole & ValueSet.on_grid(
            max(low, whole.low), min(high, whole.high), near.digits, near.quantum, zeros
        )
    if saturates(target, mode):
        overflow = whole.high
    else:
        overflow = math.inf if whole.specials & Special.INFINITIES else math.nan
    return result | ValueSet.of_numbers(
        [-overflow] * overflows_below + [overflow] * overflows_above
    )


def _overflow_point(whole: ValueSet) -> int:
    """The first power of two that is beyond a dtype."""
    return 2 << exponent_of(whole.magnitude)


@lru_cache(MEMO_SIZE)
def chain_is_direct(
    values: ValueSet,
    source: DType,
    middle: DType,
    target: DType,
    first_mode: CastMode,
    second_mode: CastMode,
) -> bool:
    """Whether two casts can stand for one in `second_mode`, and one for two.

    If the chain returns to `source`, the direct cast is no cast at all.
    """
    if source.is_integer and middle.is_integer and target.is_integer and middle.bits >= target.bits:
        return True  # Wrapping keeps the low bits, and the target takes no others.
    is_exact = keeps(values, source, middle, first_mode)
    if source is target:
        return is_exact and keeps(values, middle, target, second_mode)
    if middle is target and first_mode == second_mode:
        return keeps(after_cast(values, source, middle, first_mode), middle, target, second_mode)
    if is_exact and target is not DType.BOOL:
        return _ignores_source(values, source, middle, target, second_mode)
    return (
        _hides_first_cast(values, source, middle, target, first_mode, second_mode)
        and is_settled(values, source, target, second_mode)
        and is_settled(after_cast(values, source, middle, first_mode), middle, target, second_mode)
    )


def _hides_first_cast(
    values: ValueSet,
    source: DType,
    middle: DType,
    target: DType,
    first_mode: CastMode,
    second_mode: CastMode,
) -> bool:
    """Whether the cast to `target` loses whatever the cast to `middle` changes."""
    if target is DType.BOOL:
        return _keeps_zeroness(values, source, middle, first_mode)
    if target.is_integer and not source.is_float:
        return False  # The direct cast wraps by another width, or a float does not wrap at all.
    if middle.is_float:
        # Smaller floats may turn an overflow into NaN.
        return middle.bits >= 16 and _passes_through(values, middle, target)
    # Both ways round to the same integer, which then fits.
    rounds_alike = (
        middle.is_integer and first_mode.rounds_to_integer == second_mode.rounds_to_integer
    )
    return (
        target.is_integer
        and (rounds_alike or values.quantum >= 0)
        and values.specials in Special.NEGATIVE_ZERO
        and {middle, target} <= _integers(values, first_mode).fitting_dtypes
        and is_settled(values, source, middle, first_mode)
    )


def _ignores_source(
    values: ValueSet, source: DType, middle: DType, target: DType, mode: CastMode
) -> bool:
    """Whether the same numbers give the same results from `source` as from `middle`."""
    if source is middle:
        return True
    if middle is target:
        return keeps(values, middle, target, mode)
    if target.is_float:
        # What NaN becomes in a dtype without one depends on its sign, which casts may change.
        return not (_loses_nan(values, target) or _may_round_twice(values, target, mode))
    # Out of range an integer wraps, where a float clamps or is undefined.
    return source.is_float == middle.is_float or values.fits(target)


def _loses_nan(values: ValueSet, target: DType) -> bool:
    return Special.NAN in values.specials and Special.NAN not in ValueSet.of(target).specials


def _keeps_zeroness(values: ValueSet, source: DType, target: DType, mode: CastMode) -> bool:
    """Whether the cast gives a zero for the zeros and for nothing else."""
    if target is DType.BOOL:
        return is_settled(values, source, target, mode)
    if keeps(values, source, target, mode):
        return True
    if target.is_integer and not source.is_float:
        return values.magnitude < 1 << target.bits
    if target.is_float:
        if _loses_nan(values, target):
            return False
        # Whatever an overflow gives, it is not zero.
        largest = ValueSet.of(target).high
        values = values.within(-largest, largest)
    elif not is_settled(values, source, target, mode):
        return False
    sides = values.within(_SMALLEST, math.inf), values.within(-math.inf, -_SMALLEST)
    return not any(after_cast(side, source, target, mode).has_zero for side in sides)


def changed_value(
    values: ValueSet, source: DType, route: Sequence[DType], mode: CastMode
) -> tuple[Number, Number, Number] | None:
    """A member that `route` spoils, what the direct cast gives for it, and what the route gives.

    Only edge values are tried, and of those only the ones for which both results are defined.
    """
    for member in edge_members(values & ValueSet.of(source)):
        try:
            direct = _follow(member, (source, route[-1]), mode)
            routed = _follow(member, (source, *route), mode)
        except NotEvaluableError:
            continue
        # Unlike `!=`, this tells -0 from 0 and takes NaN for NaN.
        if repr(direct) != repr(routed):
            return member, direct, routed
    return None


def _follow(number: Number, path: Sequence[DType], mode: CastMode) -> Number:
    array = np.array([number], numpy_dtype(path[0]))
    for source, target in pairwise(path):
        array = convert(array, source, target, mode)
    result: Number = array.item()
    return result
