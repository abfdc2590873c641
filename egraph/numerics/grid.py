"""Exact rounding of one number onto a binary grid.

A grid holds the multiples of `2**quantum` that have at most `digits` significant bits. Between its
limits, every numeric dtype is such a grid.
"""

import math
import sys
from enum import Enum, auto
from fractions import Fraction

#: Python compares an int with a float exactly, so the two mix freely.
Number = int | float

_LARGEST_INTEGER = 2**64
_LARGEST_FLOAT = int(sys.float_info.max)


class Rounding(Enum):
    DOWN = auto()
    UP = auto()
    NEAREST_EVEN = auto()


def exponent_of(number: Number) -> int:
    """The place of the highest bit of a finite number other than zero."""
    numerator, denominator = number.as_integer_ratio()
    return numerator.bit_length() - denominator.bit_length()


def quantum_of(number: Number) -> int:
    """The place of the lowest bit of a finite number other than zero."""
    numerator, denominator = number.as_integer_ratio()
    return (numerator & -numerator).bit_length() - denominator.bit_length()


def snap(number: Number | Fraction, digits: int, quantum: int, rounding: Rounding) -> Number:
    """Round a finite number, whose denominator is a power of two, onto a grid.

    The result is an int if it is whole and within 64 bits, and infinite if it is beyond f64.
    """
    numerator, denominator = number.as_integer_ratio()
    place = 1 - denominator.bit_length()
    excess = max(quantum - place, numerator.bit_length() - digits)
    if excess > 0:
        if rounding is Rounding.UP:
            numerator += (1 << excess) - 1
        elif rounding is Rounding.NEAREST_EVEN:
            numerator += (1 << excess - 1) - 1 + (numerator >> excess & 1)
        numerator >>= excess
        place += excess
    if place < 0:
        whole = numerator >> -place
        return whole if whole << -place == numerator else math.ldexp(numerator, place)
    whole = numerator << place
    if abs(whole) > _LARGEST_FLOAT:
        return math.inf if whole > 0 else -math.inf
    return whole if abs(whole) <= _LARGEST_INTEGER else float(whole)
