"""Sets of numbers: what a dtype can represent, and what a tensor can hold."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_

import numpy as np

from egraph.errors import InputError
from egraph.ir import NUMERIC, DType
from egraph.ir.graph import Array
from egraph.numerics.float_formats import FLOAT_FORMATS, Special
from egraph.numerics.grid import Number, Rounding, exponent_of, quantum_of, snap

#: How many results each memoized function on sets remembers.
MEMO_SIZE = 1 << 14

_MOST_DIGITS = 64
#: The quantum of a set with no finite member but zero, which is a multiple of everything.
_COARSEST = sys.float_info.max_exp
_FEW_ELEMENTS = 16
_CHUNK_ELEMENTS = 1 << 16


@dataclass(frozen=True, slots=True)
class ValueSet:
    """The points of a binary grid between two bounds, and some special values.

    Make one with the static methods, which keep every field as tight as the others allow.

    >>> mask = ValueSet.of_numbers([0.0, -65504.0])
    >>> mask.fits(DType.F16), mask.fits(DType.BF16)
    (True, False)
    """

    #: The least and greatest finite members. If there are none, `low` is inf and `high` is -inf.
    low: Number
    high: Number
    #: No finite member has more significant bits than this.
    digits: int
    #: Every finite member is a multiple of two to this power.
    quantum: int
    #: A set with -0 has 0 too.
    specials: Special

    @staticmethod
    @lru_cache(MEMO_SIZE)
    def on_grid(
        low: Number,
        high: Number,
        digits: int = _MOST_DIGITS,
        quantum: int = 0,
        specials: Special = Special.NONE,
    ) -> ValueSet:
        """The grid points from `low` to `high`: by default, the integers."""
        digits = min(digits, _MOST_DIGITS)
        if low <= high:
            low = snap(low, digits, quantum, Rounding.UP)
            high = snap(high, digits, quantum, Rounding.DOWN)
        if not low <= 0 <= high:
            specials &= ~Special.NEGATIVE_ZERO
        if low > high:
            return ValueSet(math.inf, -math.inf, 0, _COARSEST, specials)
        if low == high == 0:
            return ValueSet(0, 0, 0, _COARSEST, specials)
        if low == high:
            quantum = quantum_of(low)
        elif low > 0 or high < 0:
            quantum = max(quantum, exponent_of(min(abs(low), abs(high))) - digits + 1)
        largest = max(-low, high)
        top = exponent_of(largest)
        # A power of two has one digit, so the members below it set the count.
        needed = top - quantum + (quantum_of(largest) < top)
        return ValueSet(low, high, min(digits, max(needed, 1)), quantum, specials)

    @staticmethod
    def of(dtype: DType) -> ValueSet:
        """Everything that a numeric dtype can represent."""
        return _WHOLE[dtype]

    @staticmethod
    def of_numbers(numbers: Iterable[Number]) -> ValueSet:
        """The least set that has these members."""
        low, high, digits, quantum, specials = math.inf, -math.inf, 0, _COARSEST, Special.NONE
        for number in numbers:
            if math.isnan(number):
                specials |= Special.NAN
            elif math.isinf(number):
                specials |= Special.POSITIVE_INFINITY if number > 0 else Special.NEGATIVE_INFINITY
            else:
                low, high = min(low, number), max(high, number)
                if number:
                    place = quantum_of(number)
                    digits = max(digits, exponent_of(number) - place + 1)
                    quantum = min(quantum, place)
                elif math.copysign(1, number) < 0:
                    specials |= Special.NEGATIVE_ZERO
        return ValueSet.on_grid(low, high, digits, quantum, specials)

    @staticmethod
    def of_array(array: Array, dtype: DType) -> ValueSet:
        """The least set that has every element."""
        flat = array.reshape(-1)
        if flat.size <= _FEW_ELEMENTS:
            return ValueSet.of_numbers(flat.tolist())
        summarize = _of_floats if dtype.is_float else _of_integers
        starts = range(0, flat.size, _CHUNK_ELEMENTS)
        return reduce(or_, (summarize(flat[start : start + _CHUNK_ELEMENTS]) for start in starts))

    @staticmethod
    def between(dtype: DType, low: Number, high: Number) -> ValueSet:
        """What a tensor holds if it was made from numbers in this range, both ends included."""
        if not dtype.is_numeric:
            raise InputError(f"a range needs a numeric dtype, not {dtype}.")
        if not low <= high:
            raise InputError(f"the range {low}:{high} is empty. Give two numbers, the lower first.")
        whole = _WHOLE[dtype]
        if (low > whole.high and high < math.inf) or (high < whole.low and low > -math.inf):
            values = EMPTY
        elif dtype.is_float:
            values = whole.within(whole._widen(low, Rounding.DOWN), whole._widen(high, Rounding.UP))
        else:
            values = whole.within(low, high)
        if values == EMPTY:
            raise InputError(
                f"the range {low}:{high} holds no {dtype} value. "
                f"Give one that has a value from {whole.low} to {whole.high}."
            )
        return values

    def _widen(self, bound: Number, outward: Rounding) -> Number:
        """A bound moved outward onto the grid, or to infinity if a cast would take it there."""
        if abs(bound) > sys.float_info.max:
            return bound if (bound > 0) != (outward is Rounding.UP) else _ENDS[outward]
        nearest = snap(bound, self.digits, self.quantum, Rounding.NEAREST_EVEN)
        if nearest > self.high if outward is Rounding.UP else nearest < self.low:
            return _ENDS[outward]
        return min(max(snap(bound, self.digits, self.quantum, outward), self.low), self.high)

    @property
    def has_finite(self) -> bool:
        return self.low <= self.high

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def magnitude(self) -> Number:
        """The greatest absolute value of a finite member."""
        return max(-self.low, self.high, 0)

    @property
    def least(self) -> Number:
        """As `low`, but counting the infinities."""
        return -math.inf if Special.NEGATIVE_INFINITY in self.specials else self.low

    @property
    def greatest(self) -> Number:
        """As `high`, but counting the infinities."""
        return math.inf if Special.POSITIVE_INFINITY in self.specials else self.high

    @property
    def fitting_dtypes(self) -> frozenset[DType]:
        """The numeric dtypes that this set fits."""
        return _fitting_dtypes(self)

    def fits(self, dtype: DType) -> bool:
        """Whether `dtype` represents every member. No integer represents -0."""
        return dtype.is_numeric and self <= _WHOLE[dtype]

    def within(self, low: Number, high: Number) -> ValueSet:
        """The members from `low` to `high`. NaN is in no range."""
        specials = Special.NEGATIVE_ZERO
        if low == -math.inf:
            specials |= Special.NEGATIVE_INFINITY
        if high == math.inf:
            specials |= Special.POSITIVE_INFINITY
        low, high = max(low, self.low), min(high, self.high)
        return ValueSet.on_grid(low, high, self.digits, self.quantum, self.specials & specials)

    def including(self, specials: Special) -> ValueSet:
        """This set with more special values. -0 joins it only if 0 is a member."""
        specials |= self.specials
        return ValueSet.on_grid(self.low, self.high, self.digits, self.quantum, specials)

    def excluding(self, specials: Special) -> ValueSet:
        return ValueSet(self.low, self.high, self.digits, self.quantum, self.specials & ~specials)

    def __contains__(self, number: Number) -> bool:
        return ValueSet.of_numbers([number]) <= self

    def __le__(self, other: ValueSet) -> bool:
        return self is other or (
            self.digits <= other.digits
            and self.quantum >= other.quantum
            and self.low >= other.low
            and self.high <= other.high
            and self.specials in other.specials
        )

    def __or__(self, other: ValueSet) -> ValueSet:
        """The least set that has the members of both."""
        if self <= other:
            return other
        if other <= self:
            return self
        return ValueSet.on_grid(
            min(self.low, other.low),
            max(self.high, other.high),
            max(self.digits, other.digits),
            min(self.quantum, other.quantum),
            self.specials | other.specials,
        )

    def __and__(self, other: ValueSet) -> ValueSet:
        return ValueSet.on_grid(
            max(self.low, other.low),
            min(self.high, other.high),
            min(self.digits, other.digits),
            max(self.quantum, other.quantum),
            self.specials & other.specials,
        )


EMPTY = ValueSet.of_numbers([])
ZERO = ValueSet.of_numbers([0])

_ENDS = {Rounding.DOWN: -math.inf, Rounding.UP: math.inf}


def _representable(dtype: DType) -> ValueSet:
    if dtype.is_float:
        largest, digits, quantum, specials = FLOAT_FORMATS[dtype]
        return ValueSet.on_grid(-largest, largest, digits, quantum, specials)
    count = 2 if dtype is DType.BOOL else 1 << dtype.bits
    low = -count // 2 if dtype.is_signed else 0
    return ValueSet.on_grid(low, low + count - 1)


_WHOLE = {dtype: _representable(dtype) for dtype in NUMERIC}


@lru_cache(MEMO_SIZE)
def _fitting_dtypes(values: ValueSet) -> frozenset[DType]:
    return frozenset([dtype for dtype, whole in _WHOLE.items() if values <= whole])


def _of_integers(array: Array) -> ValueSet:
    wide = array if array.dtype == np.uint64 else array.astype(np.int64)
    magnitudes = np.abs(wide[wide != 0]).view(np.uint64)
    if not magnitudes.size:
        return ZERO
    lowest_bits = magnitudes & -magnitudes
    digits = int((magnitudes // lowest_bits).max()).bit_length()
    quantum = quantum_of(int(lowest_bits.min()))
    return ValueSet.on_grid(int(wide.min()), int(wide.max()), digits, quantum)


def _of_floats(array: Array) -> ValueSet:
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
    is_ordinary = np.isfinite(wide) & (wide != 0)
    ordinary, values = wide, EMPTY
    if not is_ordinary.all():
        ordinary, rest = wide[is_ordinary], wide[~is_ordinary]
        sides = rest[np.signbit(rest)], rest[~np.signbit(rest)]
        values = ValueSet.of_numbers(n for side in sides for n in np.unique(side).tolist())
    if not ordinary.size:
        return values
    width = sys.float_info.mant_dig
    fractions, exponents = np.frexp(ordinary)
    significands = (fractions * 2.0**width).astype(np.int64)
    lowest_bits = (significands & -significands).astype(np.float64)
    digits = width - quantum_of(float(lowest_bits.min()))
    quantum = quantum_of(float(np.ldexp(lowest_bits, exponents - width).min()))
    return values | ValueSet.on_grid(float(ordinary.min()), float(ordinary.max()), digits, quantum)
