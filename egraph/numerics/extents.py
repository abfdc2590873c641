"""The sizes of a node's first operand, and the indices into it.

A named size can be anything, whatever it is given for costs, unless the sets have its `Size`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from egraph.ir import Dim, DType, Node, Value
from egraph.ir.size_expressions import ANY_SIZE, Bounds, bounds_of, names_in
from egraph.numerics.values import ZERO, ValueSet

#: What each axis of a tensor can measure, or None if its rank is not known.
Extents = Sequence[ValueSet] | None

_ANY_SIZE = ValueSet.on_grid(*ANY_SIZE)


class Size(Value):
    """The scalar that a named dimension measures. Its set holds in every shape with that name."""

    def __init__(self, name: str) -> None:
        super().__init__(name, DType.I64, ())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


def extents_of(value: Value | None, sets: Mapping[Value, ValueSet]) -> Extents:
    if value is None or value.shape is None:
        return None
    return [_extent(dim, sets) for dim in value.shape]


def _extent(dim: Dim, sets: Mapping[Value, ValueSet]) -> ValueSet:
    if not isinstance(dim, str):
        return _ANY_SIZE if dim is None else ValueSet.on_grid(dim, dim)
    return ValueSet.on_grid(*_bounds(dim, sets) or ANY_SIZE)


def _bounds(dim: str, sets: Mapping[Value, ValueSet]) -> Bounds | None:
    if promised := sets.get(Size(dim)):
        return int(promised.low), int(promised.high)
    known = {name: _bounds(name, sets) for name in names_in(dim) if name != dim}
    # Exporters also write names such as `-1`, which only look like expressions.
    bounds = bounds_of(dim, known.get) if any(known.values()) else None
    # Beyond i64, the arithmetic that gave the size may have wrapped.
    return (max(bounds[0], 0), bounds[1]) if bounds and 0 <= bounds[1] <= ANY_SIZE[1] else None


def count(extents: Extents, axes: Sequence[int] | None = None) -> ValueSet:
    """How many elements lie along `axes`, or along all of them."""
    if extents is None:
        return _ANY_SIZE
    sizes = [extents[axis] for axis in axes] if axes and extents else extents
    low, high = math.prod(size.low for size in sizes), math.prod(size.high for size in sizes)
    return _ANY_SIZE.within(min(low, _ANY_SIZE.high), high)


def count_along_axes(node: Node, extents: Extents) -> ValueSet:
    """How many elements the node combines into one. If its axes are not known, it may be fewer."""
    attributes = node.attributes
    return count(extents, (attributes["axis"],) if "axis" in attributes else attributes.get("axes"))


def _any_of(extents: Extents) -> ValueSet:
    return _ANY_SIZE if extents is None else reduce(or_, extents or [ZERO])


def chosen_sizes(node: Node, extents: Extents) -> ValueSet:
    axes = node.attributes.get("axes")
    return _any_of([extents[axis] for axis in axes] if axes and extents else extents)


def element_count(node: Node, extents: Extents) -> ValueSet:
    return count(extents)


def positions(node: Node, extents: Extents) -> ValueSet:
    """Indices along the node's axis."""
    length = count_along_axes(node, extents)
    # An empty axis has no index, and kernels differ on what they give for it.
    return ValueSet.on_grid(0, length.high - 1) if 0 < length.high < _ANY_SIZE.high else _ANY_SIZE


def coordinates(node: Node, extents: Extents) -> ValueSet:
    """Indices along any one axis."""
    return ValueSet.on_grid(0, max(_any_of(extents).high - 1, 0))


def pooled_positions(node: Node, extents: Extents) -> ValueSet:
    """Indices into the flattened operand."""
    # Where a window has no maximum, ONNX Runtime flattens an index of -1 on each spatial axis.
    total = count(extents).high
    return ValueSet.on_grid(-3 * total, total)
