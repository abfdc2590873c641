"""How large and how small the elements of a value get, on samples or by proof."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from egraph.ir import DType, Graph, Value, walk
from egraph.ir.graph import Array
from egraph.numerics.analysis import analyse
from egraph.numerics.float_formats import FLOAT_FORMATS
from egraph.numerics.values import ValueSet

#: Unseen inputs may make a value this much larger or smaller than the samples did.
HEADROOM = 4
#: The operand of each kind whose smallest elements give the largest or least exact results.
_DIVISORS = {"div": 1, "reciprocal": 0, "rsqrt": 0, "sqrt": 0, "log": 0}


def largest(dtype: DType) -> float:
    return FLOAT_FORMATS[dtype][0]


def unit_roundoff(dtype: DType) -> float:
    return 2.0 ** -FLOAT_FORMATS[dtype][1]


def smallest_normal(dtype: DType) -> float:
    _, digits, quantum, _ = FLOAT_FORMATS[dtype]
    return 2.0 ** (quantum + digits - 1)


class Range(NamedTuple):
    #: The largest finite magnitude.
    peak: float
    #: The least magnitude but zero, where that matters.
    least: float = math.inf
    #: By how much both may yet be passed.
    headroom: float = HEADROOM

    @staticmethod
    def of(array: Array, *, with_least: bool = False, headroom: float = HEADROOM) -> "Range":
        peak = max(array.max(initial=0), -array.min(initial=0))
        if not math.isfinite(peak):
            peak = np.abs(array).max(initial=0, where=np.isfinite(array))
        least = np.abs(array).min(initial=np.inf, where=abs(array) > 0) if with_least else np.inf
        return Range(float(peak), float(least), headroom)

    def times(self, factor: float) -> "Range":
        return Range(self.peak * factor, self.least * factor, self.headroom)

    def __or__(self, other: "Range") -> "Range":
        return Range(max(self.peak, other.peak), min(self.least, other.least), self.headroom)


def divisors(graph: Graph) -> set[Value]:
    return {
        value
        for each in walk([graph])
        for node in each.nodes
        if (at := _DIVISORS.get(node.op.kind.name)) is not None and (value := node.operands[at])
    }


def f32_values(graph: Graph) -> list[Value]:
    nodes = (node for each in walk([graph]) for node in each.nodes)
    values = dict.fromkeys(value for node in nodes for value in (*node.reads(), *node.results))
    return [value for value in values if value and value.dtype is DType.F32]


def constant_ranges(graph: Graph) -> dict[Value, Range]:
    small = divisors(graph)
    return {
        value: Range.of(value.load(), with_least=value in small, headroom=1)
        for value in f32_values(graph)
        if value.load
    }


def proven_ranges(graph: Graph, given: Mapping[Value, ValueSet]) -> dict[Value, Range]:
    """Of the values that are proven to stay below the largest f32."""
    sets, small = analyse([graph], given, lambda _: True), divisors(graph)
    ranges = {}
    for value in f32_values(graph):
        low, high, quantum = sets[value].low, sets[value].high, sets[value].quantum
        if (peak := max(-low, high, 0)) < largest(DType.F32):
            least = max(low, -high, 2.0 ** min(quantum, 0)) if value in small else math.inf
            ranges[value] = Range(float(peak), float(least), headroom=1)
    return ranges
