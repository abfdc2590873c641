"""Kernels that copy elements without looking at them, and so serve every dtype."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from egraph.ir import Node
from egraph.ir.graph import Array
from egraph.numerics.kernels.kernel import Kernel, plain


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


def _slice(x: Array, *attributes: Sequence[int]) -> Array:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(*attributes, strict=True):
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


def _gather(x: Array, indices: Array, axis: int) -> Any:
    # `np.take` would first copy a transposed table.
    leading: tuple[Any, ...] = (slice(None),) * axis
    return x[(*leading, indices.astype(np.int64))]


def _concat(node: Node, *parts: Array) -> Array:
    return np.concatenate(parts, node.attributes["axis"])


KERNELS = {
    "identity": plain(lambda x: x),
    "reshape": plain(np.reshape, 1, "shape"),
    "transpose": plain(np.transpose, 1, "perm"),
    "reverse": plain(np.flip, 1, "axes"),
    "tile": plain(np.tile, 1, "repeats"),
    "slice": plain(_slice, 1, "axes", "starts", "ends", "steps"),
    "gather": plain(_gather, 2, "axis"),
    "select": plain(lambda condition, *sides: np.where(condition.astype(bool), *sides), 3),
    "concat": Kernel(_concat, needs=("axis",), takes_rest=True),
    "split": Kernel(_split, needs=("axis",)),
    "pad": Kernel(_pad, needs=("pads",), takes_rest=True),
    "expand": Kernel(_expand),
}
