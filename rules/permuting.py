"""An op as it runs on transposed operands, with its axes and amounts remapped."""

from dataclasses import replace
from typing import Any, NamedTuple

from egraph.ir import Node, Shape, Trait, Value
from egraph.ir.edit import converts_per_tensor
from egraph.ir.geometry import Permutation, invert, is_reshape_target, permute

from .ops import with_shape

_ALONG_AXIS = {"concat", "split", "softmax", "log_softmax", "cumsum", "quantize", "dequantize"}
_SLICE_BOUNDS = ("starts", "ends", "steps")


class Arrangement(NamedTuple):
    """What happens to one operand: a reshape to a higher rank if it needs one, and a transpose."""

    aligned: Shape | None
    permutation: Permutation


class Permuted(NamedTuple):
    node: Node
    #: One for each operand that is present. None leaves it as it is.
    arrangements: list[Arrangement | None]


def permuted(node: Node, permutation: Permutation, *, may_reorder_sums: bool) -> Permuted | None:
    """The node that gives this one's results transposed, or None if there is none."""
    results = [value for value in node.results if value]
    if any(value.shape is None or len(value.shape) != len(permutation) for value in results):
        return None
    if _reorders_sum(node) and not may_reorder_sums:
        return None
    if Trait.ELEMENTWISE in node.op.kind.traits:
        found = _broadcast(node, permutation)
    else:
        found = _along_axes(node, permutation)
    if found is None:
        return None
    changes, arrangements = found
    operands = [
        value and _arranged(value, arrangements.get(position))
        for position, value in enumerate(node.operands)
    ]
    new_results = [v and with_shape(v, permute(v.shape or (), permutation)) for v in node.results]
    attributes = {**node.attributes, **changes}
    return Permuted(
        replace(node, operands=operands, results=new_results, attributes=attributes),
        [arrangements.get(position) for position, value in enumerate(node.operands) if value],
    )


def reduced_first(
    node: Node, permutation: Permutation, *, may_reorder_sums: bool
) -> tuple[Node, Permutation] | None:
    """For a reduction that drops axes of a transposed operand: the one that reads it as it was,
    and the transpose that its result then needs."""
    axes, operand, result = _reduced_axes(node), node.operands[0], node.result
    if axes is None or node.attributes.get("keepdims", True) or not operand:
        return None
    if operand.shape is None or result.shape is None or len(operand.shape) != len(permutation):
        return None
    if _reorders_sum(node) and not may_reorder_sums:
        return None
    kept = [source for axis, source in enumerate(permutation) if axis not in axes]
    after = tuple(map(sorted(kept).index, kept))
    moved = tuple(sorted(permutation[axis] for axis in axes))
    changes = {"axes": moved} if "axes" in node.attributes else {"axis": moved[0]}
    reduction = replace(
        node,
        operands=[
            with_shape(operand, permute(operand.shape, invert(permutation))),
            *node.operands[1:],
        ],
        results=[with_shape(result, permute(result.shape, invert(after)))],
        attributes={**node.attributes, **changes},
    )
    return reduction, after


_Found = tuple[dict[str, Any], dict[int, Arrangement]]


def _reorders_sum(node: Node) -> bool:
    return Trait.ACCUMULATES in node.op.kind.traits and not node.result.dtype.is_integer


def _reduced_axes(node: Node) -> tuple[int, ...] | None:
    name, attributes = node.op.kind.name, node.attributes
    if name in ("argmax", "argmin") and "axis" in attributes:
        return (attributes["axis"],)
    return attributes.get("axes") if name.startswith("reduce_") else None


def _broadcast(node: Node, permutation: Permutation) -> _Found | None:
    arrangements = {}
    for position, value in enumerate(node.operands):
        if value is None:
            continue
        if value.shape is None or len(value.shape) > len(permutation):
            return None
        aligned = (1,) * (len(permutation) - len(value.shape)) + value.shape
        if all(axis == at or aligned[axis] == 1 for at, axis in enumerate(permutation)):
            continue
        if aligned == value.shape:
            arrangements[position] = Arrangement(None, permutation)
        elif is_reshape_target(aligned):
            arrangements[position] = Arrangement(aligned, permutation)
        else:
            return None
    return {}, arrangements


def _along_axes(node: Node, permutation: Permutation) -> _Found | None:
    name, attributes, operand = node.op.kind.name, node.attributes, node.operands[:1]
    if "nonstandard" in attributes or not operand or not operand[0] or operand[0].shape is None:
        return None
    moved = permutation.index
    whole = Arrangement(None, permutation)
    changes: dict[str, Any]
    if name == "gather" and "axis" in attributes:
        return _gather(attributes["axis"], len(operand[0].shape), permutation)
    if (axes := _reduced_axes(node)) is not None and not attributes.get("keepdims", True):
        kept = [axis for axis in range(len(operand[0].shape)) if axis not in axes]
        sources = iter(permute(kept, permutation))
        early = tuple(
            axis if axis in axes else next(sources) for axis in range(len(operand[0].shape))
        )
        return {}, {0: Arrangement(None, early)}
    if (axes is not None or name == "reverse") and "axes" in attributes:
        changes = {"axes": tuple(sorted(map(moved, attributes["axes"])))}
    elif (axes is not None or name in _ALONG_AXIS) and "axis" in attributes:
        changes = {"axis": moved(attributes["axis"])}
    elif name == "slice" and "axes" in attributes:
        changes = _slice(node, permutation)
    elif name == "pad" and "pads" in attributes:
        changes = {"pads": permute(attributes["pads"], permutation)}
    elif name == "tile" and "repeats" in attributes:
        changes = {"repeats": permute(attributes["repeats"], permutation)}
    elif name == "rescale" and permutation[-1] == len(permutation) - 1:
        changes = {}  # Its channels are on the last axis.
    else:
        return None
    if len(operand[0].shape) != len(permutation) or converts_per_tensor(node):
        return None
    if name == "concat" and any(value.shape is None for value in node.reads()):
        return None
    return changes, dict.fromkeys(range(len(node.operands) if name == "concat" else 1), whole)


def _slice(node: Node, permutation: Permutation) -> dict[str, Any]:
    attributes = node.attributes
    axes = tuple(map(permutation.index, attributes["axes"]))
    if not all(name in attributes for name in _SLICE_BOUNDS):
        return {"axes": axes}
    order = invert(axes)
    return {"axes": permute(axes, order)} | {
        n: permute(attributes[n], order) for n in _SLICE_BOUNDS
    }


def _gather(axis: int, rank: int, permutation: Permutation) -> _Found | None:
    """The table can be transposed instead, if the axes of the indices stay together, in order."""
    count = len(permutation) - rank + 1
    if count < 1:
        return None
    start = permutation.index(axis)
    if permutation[start : start + count] != tuple(range(axis, axis + count)):
        return None
    table = (*permutation[: start + 1], *permutation[start + count :])
    early = tuple(source - (count - 1) * (source > axis) for source in table)
    return {"axis": start}, {0: Arrangement(None, early)}


def _arranged(value: Value, arrangement: Arrangement | None) -> Value:
    if arrangement is None:
        return value
    return with_shape(
        value, permute(arrangement.aligned or value.shape or (), arrangement.permutation)
    )
