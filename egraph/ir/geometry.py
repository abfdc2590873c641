"""Arithmetic on shapes and permutations."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple, TypeGuard, TypeVar

from egraph.ir.graph import Node, Shape

Item = TypeVar("Item")
Permutation = tuple[int, ...]

#: No rule makes a tensor of a higher rank, which is the most that TOSA allows.
MAX_RANK = 6


def permute(items: Sequence[Item], permutation: Sequence[int]) -> tuple[Item, ...]:
    return tuple([items[axis] for axis in permutation])


def invert(permutation: Sequence[int]) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def is_reshape_target(shape: Shape | None) -> TypeGuard[Shape]:
    """Whether the number of elements settles what is unknown of this shape."""
    return shape is not None and 0 not in shape and sum(not isinstance(d, int) for d in shape) <= 1


def reshaped_to(node: Node) -> Shape | None:
    """The shape that a reshape gives, if that alone says all that the reshape does."""
    if node.op.kind.name != "reshape":
        return None
    shape = node.result.shape
    written = node.attributes.get("shape")
    if written is None and not all(value.load for value in node.reads()[1:]):
        return None
    if written is not None and not _agrees(shape, written):
        shape = tuple(None if size < 0 else size for size in written)
    return shape if is_reshape_target(shape) else None


def _agrees(shape: Shape | None, written: Sequence[int]) -> bool:
    if shape is None or len(shape) != len(written):
        return False
    return all(size in (dim, -1) for dim, size in zip(shape, written, strict=True))


def keeps_order(shape: Shape, permutation: Sequence[int]) -> bool:
    """Whether the transpose moves only axes of size 1."""
    moved = [axis for axis in permutation if shape[axis] != 1]
    return moved == sorted(moved)


def transpose_first(source: Shape, shape: Shape, permutation: Permutation) -> Permutation | None:
    """The transpose of `source` that orders the elements as `permutation` does after a reshape."""
    factors = _common_factors(source, shape)
    if factors is None:
        return None
    ordered = [f for axis in permutation for f in factors if f.after == axis]
    axes = list(dict.fromkeys(factor.before for factor in ordered))
    if ordered != [f for axis in axes for f in factors if f.before == axis]:
        return None
    # Axes of size 1 stay where they are.
    moving = iter(axes)
    return tuple(axis if size == 1 else next(moving) for axis, size in enumerate(source))


def fuse(
    source: Shape, first: Permutation, shape: Shape, second: Permutation
) -> tuple[Shape, Permutation] | None:
    """The shape and the one transpose that do the work of a transpose, a reshape and another."""
    factors = _common_factors(permute(source, first), shape)
    if factors is None:
        return None
    start = sorted(factors, key=lambda factor: first[factor.before])
    end = [start.index(f) for axis in second for f in factors if f.after == axis]
    # Factors that stay neighbours are one axis.
    runs: list[list[int]] = []
    for position in end:
        if runs and runs[-1][-1] + 1 == position:
            runs[-1].append(position)
        else:
            runs.append([position])
    if len(runs) > MAX_RANK:
        return None
    axes = sorted(runs)
    split = tuple(prod(start[position].size for position in run) for run in axes)
    return split, tuple(map(axes.index, runs))


class _Factor(NamedTuple):
    """A part of an axis that a reshape keeps whole."""

    position: int
    size: int
    before: int
    after: int


def _common_factors(before: Shape, after: Shape) -> list[_Factor] | None:
    """Two static shapes as products of the same factors, if there are such."""
    ends = []
    for shape in (before, after):
        sizes = [size for size in shape if isinstance(size, int) and size > 0]
        if len(sizes) < len(shape):
            return None
        ends.append(list(accumulate(sizes, mul)))
    cuts = sorted({1, *ends[0], *ends[1]})
    if not all(ends) or ends[0][-1] != ends[1][-1] or any(b % a for a, b in pairwise(cuts)):
        return None
    return [
        _Factor(position, high // low, *(bisect_left(side, high) for side in ends))
        for position, (low, high) in enumerate(pairwise(cuts))
    ]
