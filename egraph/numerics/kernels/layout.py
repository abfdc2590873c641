"""Kernels that copy elements without looking at them, and so serve every dtype."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from egraph.ir import Node
from egraph.ir.graph import Array
from egraph.numerics.kernels.kernel import Kernel


def run(node: Node, operands: Sequence[Array | None]) -> list[Array] | None:
    kernel = KERNELS[node.op.kind.name]
    arrays = kernel.operands(node, operands)
    data = node.operands[1:3] if node.op.kind.name == "select" else node.operands[:1]
    if node.op.kind.name == "concat":
        data = node.operands
    # PyTorch promotes operands of mixed dtypes, by rules of its own.
    if arrays is None or any(value and value.dtype is not node.result.dtype for value in data):
        return None
    results = kernel.function(node, *arrays)
    return results if results is None or isinstance(results, list) else [results]


def _slice(node: Node, x: Array) -> Array:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(*(node.attributes[name] for name in _SLICE), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _split(node: Node, x: Array) -> list[Array] | None:
    axis = node.attributes["axis"]
    shapes = [value.shape if value else None for value in node.results]
    dims = [shape[axis] if shape and len(shape) == x.ndim else None for shape in shapes]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(sizes) < len(dims) or sum(sizes) != x.shape[axis]:
        return None
    return np.split(x, list(accumulate(sizes[:-1])), axis)


def _pad(node: Node, x: Array, *rest: Array | None) -> Array | None:
    if node.attributes.get("mode", "constant") != "constant":
        return None
    pads = node.attributes["pads"]
    given = [rest[position - 1] for position in node.data_positions() if position]
    fill = np.reshape(given[0] if given else node.attributes.get("fill", 0), ())  # type: ignore[arg-type]
    grown = [(max(before, 0), max(after, 0)) for before, after in pads]
    spans = list(zip(x.shape, grown, strict=True))
    padded = np.full([before + size + after for size, (before, after) in spans], fill, x.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in spans)] = x
    # A negative amount crops.
    return padded[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pads)]


def _expand(node: Node, x: Array) -> Array | None:
    shape = node.result.static_shape
    return None if shape is None else np.broadcast_to(x, shape)


def _gather(node: Node, x: Array, indices: Array) -> Array:
    # `np.take` would first copy a transposed table.
    leading: tuple[Any, ...] = (slice(None),) * node.attributes["axis"]
    taken: Array = x[(*leading, indices.astype(np.int64))]
    return taken


def _select(node: Node, condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(condition.astype(bool), chosen, otherwise)


_SLICE = ("axes", "starts", "ends", "steps")

KERNELS = {
    "identity": Kernel(lambda node, x: x),
    "reshape": Kernel(lambda node, x: x.reshape(node.attributes["shape"]), needs=("shape",)),
    "transpose": Kernel(lambda node, x: x.transpose(node.attributes["perm"]), needs=("perm",)),
    "reverse": Kernel(lambda node, x: np.flip(x, node.attributes["axes"]), needs=("axes",)),
    "tile": Kernel(lambda node, x: np.tile(x, node.attributes["repeats"]), needs=("repeats",)),
    "concat": Kernel(
        lambda node, *parts: np.concatenate(parts, node.attributes["axis"]),
        needs=("axis",),
        takes_rest=True,
    ),
    "slice": Kernel(_slice, needs=_SLICE),
    "split": Kernel(_split, needs=("axis",)),
    "pad": Kernel(_pad, needs=("pads",), takes_rest=True),
    "expand": Kernel(_expand),
    "gather": Kernel(_gather, 2, needs=("axis",)),
    "select": Kernel(_select, 3),
}
