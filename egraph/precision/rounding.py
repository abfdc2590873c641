"""Running narrow ops as hardware does, and the error that comes of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from egraph.costs.flops import count_flops
from egraph.ir import DType, Node, Program, Role, Trait, Value
from egraph.ir.catalogue import ELEMENT_ATTRIBUTES
from egraph.ir.edit import in_dtypes
from egraph.ir.graph import Array
from egraph.numerics.arrays import in_row_order, rounded_to_f16
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_node
from egraph.numerics.variants import HALF_FLOATS, half_floats
from egraph.precision.ranges import Range, largest, unit_roundoff
from egraph.precision.retyping import signature_in_f32

#: A number this large in an output stands for infinity, and would hide all other error.
_MASKED = 2.0**100
#: A sum of n terms that rounds after each errs by this times the unit roundoff times the root of n.
_SUM_ERROR = 0.31


class NarrowOverflowError(Exception):
    """Names a value that its dtype cannot hold."""


class Rounding:
    """Runs a narrow op in f32, so that an overflow shows before its result is rounded.

    An f16 result stays in an f32 array, as to pack and unpack it takes as long as most ops.
    With `narrow_sums`, noise stands for the roundings inside a sum of products, which would take
    a pass over the result for each term.
    """

    def __init__(self, narrow_sums: bool) -> None:
        self._random = np.random.default_rng(0) if narrow_sums else None

    def __call__(
        self, node: Node, operands: Sequence[Array | None], program: Program
    ) -> Sequence[Array | None]:
        reads = (*node.operands, *node.captures)
        rounds = half_floats(node.results) and not _keeps_its_numbers(node)
        is_held_wide = any(map(_is_held_wide, operands, reads))
        if not ((rounds or is_held_wide) and (signature := signature_in_f32(node))):
            return evaluate_node(node, list(map(_as, operands, reads)), program)
        wide = in_dtypes(node, signature)
        results = list(evaluate_node(wide, list(map(_as, operands, wide.operands)), program))
        if not rounds:
            return results
        if self._random and Trait.CONTRACTION in node.op.kind.traits and results[0] is not None:
            results[0] = results[0] + _noise(node, operands, results[0], self._random)
        pairs = zip(node.results, results, strict=False)
        for value, array in ((v, x) for v, x in pairs if v and x is not None):
            if value.dtype in HALF_FLOATS and Range.of(array).peak > largest(value.dtype):
                raise NarrowOverflowError(value.name)
        return list(map(_rounded, results, node.results))


def _noise(
    node: Node, operands: Sequence[Array | None], result: Array, random: np.random.Generator
) -> Any:
    if not (result.size and result.ndim):
        return np.float32(0)
    shapes = [array.shape for array in operands if array is not None]
    terms = count_flops(node.op.name, node.op.kind.name, shapes, [result.shape]) / result.size / 2
    # The partial sums walk at random from zero to the element, with steps as its neighbours have.
    sizes = np.abs(result)
    spread = np.sqrt((2 * np.square(sizes) + math.pi / 2 * sizes.mean(-1, keepdims=True) ** 2) / 3)
    deviation = _SUM_ERROR * unit_roundoff(node.result.dtype) * math.sqrt(terms)
    uniform = random.random(result.shape, np.float32) - 0.5
    return spread * uniform * (deviation * math.sqrt(12))


def _keeps_its_numbers(node: Node) -> bool:
    """Whether a dtype that holds the node's operands also holds its results."""
    brings_numbers = any(name in node.attributes for name in ELEMENT_ATTRIBUTES)
    return node.op.kind.role in (Role.LAYOUT, Role.SELECTION) and not brings_numbers


def _is_held_wide(array: Array | None, value: Value | None) -> bool:
    return bool(value and value.dtype is DType.F16 and array is not None and array.itemsize > 2)


def _rounded(array: Array | None, value: Value | None) -> Array | None:
    if array is not None and _is_held_wide(array, value):
        return rounded_to_f16(array)
    return _as(array, value)


def _as(array: Array | None, value: Value | None) -> Array | None:
    if array is None or value is None or not value.dtype.is_float:
        return array
    return in_row_order(array, numpy_dtype(value.dtype))


def relative_error(outputs: Any, expected: Any) -> float:
    """Of the worst output. For integers and strings it is the share that differs."""
    if isinstance(expected, dict):
        outputs, expected = np.array([*outputs.values()]), np.array([*expected.values()])
    if isinstance(expected, list):
        is_whole = len(outputs) == len(expected)
        return max(map(relative_error, outputs, expected), default=0.0) if is_whole else math.inf
    found, wanted = np.asarray(outputs), np.asarray(expected)
    if found.shape != wanted.shape:
        return math.inf
    if wanted.dtype.kind not in "fV":
        return np.count_nonzero(found != wanted) / (wanted.size or 1)
    found, wanted = (x.astype(np.float64).ravel() for x in (found, wanted))
    if not (is_number := np.abs(wanted) < _MASKED).all():
        if (np.abs(found[~is_number]) < _MASKED).any():
            return math.inf
        found, wanted = found[is_number], wanted[is_number]
    distance, length = (float(np.linalg.norm(x)) for x in (found - wanted, wanted))
    return distance and (distance / length if length and distance < math.inf else math.inf)
