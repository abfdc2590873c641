"""Copies that put a tensor's elements where another tensor had its own."""

from contextlib import suppress
from functools import partial

import torch
from torch import fx
from torch._ops import OpOverload

from egraph.formats.torch import strides
from egraph.formats.torch.calls import add_call, op_name, origin, run_fake, val
from egraph.formats.torch.dialect import Dialect
from egraph.ir.geometry import invert


def copy_like(want: torch.Tensor, node: fx.Node, served: fx.Node, dialect: Dialect) -> fx.Node:
    """A copy of `node` that lies in memory as `want` does. Use it inside `faking`."""
    call = partial(add_call, node.graph, served)
    clone, transpose = dialect.targets["identity"], dialect.targets["transpose"]
    order = strides.memory_order(want)
    if op_name(clone).startswith("dim_order_ops"):
        return call(clone, node, dim_order=order)
    if isinstance(clone, OpOverload) and not strides.is_like_a_copy(want):
        # PyTorch cannot compute a symbol that no input has as a size, or as a factor of one.
        with suppress(AssertionError):
            return _strided_copy(want, node, served)
    if order == sorted(order):
        return contiguous(node, served, dialect)
    ordered = contiguous(call(transpose, node, order), served, dialect)
    return call(transpose, ordered, list(invert(order)))


def contiguous(node: fx.Node, served: fx.Node, dialect: Dialect) -> fx.Node:
    clone = dialect.targets["identity"]
    return add_call(node.graph, served, clone, node, memory_format=torch.contiguous_format)


def _strided_copy(want: torch.Tensor, node: fx.Node, served: fx.Node) -> fx.Node:
    """A copy with the very strides and offset of `want`, though they skip or repeat memory."""
    graph, aten = node.graph, torch.ops.aten
    call, known = partial(add_call, graph, served), set(graph.nodes)
    try:
        sizes = graph.materialize_symints([*want.shape, *want.stride(), want.storage_offset()])
    finally:
        for size in graph.nodes:
            if size not in known:
                size.meta = origin(served) | {"val": run_fake(size.target, size.args, {})}
    shape, steps, offset = sizes[: want.dim()], sizes[want.dim() : -1], sizes[-1]
    repeated = strides.repeated_axes(want)
    for axis in repeated:
        node = call(aten.slice.Tensor, node, axis, 0, 1)
    stored = [1 if axis in repeated else size for axis, size in enumerate(shape)]
    empty = partial(call, aten.empty_strided.default, dtype=val(node).dtype, device=want.device)
    if offset:
        frame = call(aten.select.int, empty([2, *stored], [offset, *steps]), 0, 1)
    else:
        frame = empty(stored, steps)
    copy = call(aten.copy.default, frame, node)
    return call(aten.expand.default, copy, shape) if repeated else copy
