"""How a tensor lies in memory. The IR does not say, but some ops and every caller can tell."""

from collections.abc import Sequence
from typing import Any

import torch

from egraph.formats.torch.tensors import dim_of, dtype_of
from egraph.ir import DType

#: Stands for every symbol when strides are compared. Asking PyTorch would add guards.
_LARGE_SIZE = 5040


def _numbers(sizes: Sequence[int | torch.SymInt]) -> list[int]:
    return [size if isinstance(size, int) else _number(size.node.expr) for size in sizes]


def _number(expression: Any) -> int:
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _LARGE_SIZE)))


def _steps(tensor: torch.Tensor) -> list[tuple[int, int, int]]:
    """The stride, size and number of each axis that has several elements, innermost first."""
    axes = zip(_numbers(tensor.stride()), _numbers(tensor.shape), range(tensor.dim()), strict=True)
    return sorted(step for step in axes if step[1] > 1)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first. Those that have no step in memory stay where they are."""
    moved = [axis for stride, _, axis in reversed(_steps(tensor)) if stride]
    remaining = iter(moved)
    return [next(remaining) if axis in moved else axis for axis in range(tensor.dim())]


def same_order(first: torch.Tensor, second: torch.Tensor) -> bool:
    return memory_order(first) == memory_order(second)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill a stretch of memory, each at a place of its own."""
    span = 1
    for stride, size, _ in _steps(tensor):
        if stride != span:
            return False
        span *= size
    return True


def is_contiguous(tensor: torch.Tensor) -> bool:
    return is_dense(tensor) and memory_order(tensor) == list(range(tensor.dim()))


def has_gaps(tensor: torch.Tensor) -> bool:
    """Whether the tensor has fixed sizes, and skips memory but never repeats it, like a slice."""
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return False
    span = 1
    for stride, size, _ in _steps(tensor):
        if stride < span:
            return False
        span += stride * (size - 1)
    return not is_dense(tensor)


def same_strides(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first is second or _steps(first) == _steps(second)


def same_view(first: Any, second: Any) -> bool:
    """Whether no op can tell two fake values apart by dtype, shape or strides."""
    if first is second:
        return True
    if DType.OPAQUE in (dtype_of(first), dtype_of(second)) or first.dtype != second.dtype:
        return False
    shapes = (list(map(dim_of, tensor.shape)) for tensor in (first, second))
    return next(shapes) == next(shapes) and same_strides(first, second)
