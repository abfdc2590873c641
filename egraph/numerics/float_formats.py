"""The facts about each float dtype, from which all else about it is derived."""

import sys
from enum import IntFlag, auto

from egraph.ir import DType


class Special(IntFlag):
    """The values that bounds and precision cannot describe."""

    NONE = 0
    NAN = auto()
    POSITIVE_INFINITY = auto()
    NEGATIVE_INFINITY = auto()
    NEGATIVE_ZERO = auto()
    INFINITIES = POSITIVE_INFINITY | NEGATIVE_INFINITY
    ALL = NAN | INFINITIES | NEGATIVE_ZERO

    # Enum hashes the member's name in Python, and value sets key many tables.
    __hash__ = int.__hash__


#: The largest value, significant bits, place of the smallest subnormal, and special values.
FLOAT_FORMATS = {
    DType.F4E2M1: (6, 2, -1, Special.NEGATIVE_ZERO),
    DType.F8E4M3FN: (448, 4, -9, Special.NAN | Special.NEGATIVE_ZERO),
    DType.F8E4M3FNUZ: (240, 4, -10, Special.NAN),
    DType.F8E5M2: (57344, 3, -16, Special.ALL),
    DType.F8E5M2FNUZ: (57344, 3, -17, Special.NAN),
    DType.F16: (65504, 11, -24, Special.ALL),
    DType.BF16: (2.0**128 - 2.0**120, 8, -133, Special.ALL),
    DType.F32: (2.0**128 - 2.0**104, 24, -149, Special.ALL),
    DType.F64: (sys.float_info.max, 53, -1074, Special.ALL),
}
