"""The numbers on which casts go wrong: limits, ties, subnormals, NaN, infinities and -0."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np

from egraph.ir import NUMERIC, DType
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.grid import Number, Rounding, exponent_of, snap
from egraph.numerics.values import ValueSet

_TWO = Fraction(2)
#: Less than the gap between any two numbers of any dtype.
_HAIR = _TWO ** (ValueSet.of(DType.F64).quantum - 2)


def edge_values(dtype: DType) -> Array:
    """The values of `dtype` at and beside the edges of every numeric dtype, the plainest first."""
    return np.array(edge_members(ValueSet.of(dtype)), numpy_dtype(dtype))


@lru_cache(maxsize=64)
def edge_members(values: ValueSet) -> tuple[Number, ...]:
    """The members at and beside the set's bounds and the edges of every numeric dtype."""
    finite: set[Number] = set()
    if values.has_finite:
        low, high = Fraction(values.low), Fraction(values.high)
        for edge in (low, high, *[edge for edge in _edges() if low <= edge <= high]):
            finite.add(snap(edge, values.digits, values.quantum, Rounding.DOWN))
            finite.add(snap(edge - _HAIR, values.digits, values.quantum, Rounding.DOWN))
            finite.add(snap(edge + _HAIR, values.digits, values.quantum, Rounding.UP))
    inside = [number for number in finite if values.low <= number <= values.high]
    inside.sort(key=lambda number: (len(str(abs(number))), abs(number), number < 0))
    if values.digits <= ValueSet.of(DType.F64).digits:
        # ExecuTorch pins ml_dtypes to 0.5, which takes no int that i64 cannot hold.
        inside = [float(number) if abs(number) >= 2**63 else number for number in inside]
    specials = [number for number in (math.inf, -math.inf, math.nan, -0.0) if number in values]
    return (*inside, *specials)


@cache
def _edges() -> frozenset[Fraction]:
    edges = {Fraction(halves, 2) for halves in range(6)}
    for dtype in NUMERIC:
        whole = ValueSet.of(dtype)
        if dtype.is_float:
            edges.update(_float_edges(whole))
        else:
            edges.update(int(whole.high) + Fraction(halves, 2) for halves in range(5))
    return frozenset(edges | {-edge for edge in edges})


def _float_edges(whole: ValueSet) -> Iterator[Fraction]:
    smallest, tie = _TWO**whole.quantum, _TWO**-whole.digits
    yield from (smallest / 2, smallest, smallest * 3 / 2, smallest / tie / 2)
    yield Fraction(whole.high)
    yield Fraction(whole.high) + _TWO ** exponent_of(whole.high) * tie
    # Ties that round down and up: among fractions, among integers, and where a first rounding to
    # f32 or f64 can turn a near tie into one.
    wide_digits = [ValueSet.of(dtype).digits for dtype in (DType.F32, DType.F64)]
    for exponent in (0, whole.digits, *wide_digits):
        yield from (_TWO**exponent * (1 + tie), _TWO**exponent * (1 + 3 * tie))
