"""The sizes of a node's first operand, and the indices into it.

The functions that give a set are transfer functions, which ignore all but the node.
Only static sizes count. A named one can be anything, whatever size it is given for costs.
"""

import math
from collections.abc import Sequence

from egraph.ir import DType, Node
from egraph.numerics.values import ValueSet

_ANY_SIZE = ValueSet.on_grid(0, ValueSet.of(DType.I64).high)


def count(node: Node, axes: Sequence[int] | None = None) -> int | None:
    """How many elements lie along `axes`, or along all of them, if that is known."""
    shape = node.operands[0].shape if node.operands[0] else None
    if shape is None:
        return None
    dims = [shape[axis] for axis in axes] if axes and shape else shape
    known = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(known) if len(known) == len(dims) else None


def count_along_axes(node: Node) -> int | None:
    """At most how many elements the node combines into one."""
    attributes = node.attributes
    return count(node, (attributes["axis"],) if "axis" in attributes else attributes.get("axes"))


def _sizes(node: Node) -> ValueSet:
    shape = node.operands[0].static_shape if node.operands[0] else None
    return _ANY_SIZE if shape is None else ValueSet.of_numbers(shape or [0])


def chosen_sizes(node: Node, *_: object) -> ValueSet:
    sizes = [count(node, (axis,)) for axis in node.attributes.get("axes", ())]
    known = [size for size in sizes if size is not None]
    return ValueSet.of_numbers(known) if sizes and known == sizes else _sizes(node)


def element_count(node: Node, *_: object) -> ValueSet:
    total = count(node)
    return _ANY_SIZE if total is None else ValueSet.of_numbers([total])


def positions(node: Node, *_: object) -> ValueSet:
    """Indices along the node's axis."""
    length = count_along_axes(node)
    return ValueSet.on_grid(0, length - 1) if length else _ANY_SIZE


def coordinates(node: Node, *_: object) -> ValueSet:
    """Indices along any one axis."""
    return ValueSet.on_grid(0, max(_sizes(node).high - 1, 0))


def pooled_positions(node: Node, *_: object) -> ValueSet | None:
    """Indices into the flattened operand."""
    # Where a window has no maximum, ONNX Runtime flattens an index of -1 on each spatial axis.
    total = count(node)
    return None if total is None else ValueSet.on_grid(-3 * total, total)
