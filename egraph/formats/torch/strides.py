"""How a tensor lies in memory. The IR does not say, but some ops and every caller can tell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import are_strides_like_channels_last_or_false, make_contiguous_strides_for

from egraph.formats.torch.tensors import dim_of, dtype_of
from egraph.ir import DType

#: Stands for every symbol when strides are compared. Asking PyTorch would add guards.
_LARGE_SIZE = 5040
#: A new tensor starts at a multiple of this many bytes. BLAS sums in another order off it.
_ALIGNMENT = 64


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


def is_contiguous(tensor: torch.Tensor) -> bool:
    contiguous = make_contiguous_strides_for(tuple(_numbers(tensor.shape)))
    return all(stride == contiguous[axis] for stride, _, axis in _steps(tensor))


def same_strides(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first is second or _steps(first) == _steps(second)


def same_kernel(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether an op takes the same path through its kernels for both."""
    return same_strides(first, second) and _hints(first) == _hints(second)


def _hints(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What else picks a kernel: the strides of axes of size 1, and the alignment."""
    sizes, strides = _numbers(tensor.shape), _numbers(tensor.stride())
    offset: Any = tensor.storage_offset()
    start = (offset if isinstance(offset, int) else offset.node.expr) * tensor.element_size()
    innermost = [stride == 1 for stride in strides]
    return innermost, are_strides_like_channels_last_or_false(sizes, strides), start % _ALIGNMENT


def is_like_a_copy(tensor: torch.Tensor) -> bool:
    """Whether a new tensor with its axes in the same order would serve as well."""
    sizes, order = _numbers(tensor.shape), memory_order(tensor)
    return same_kernel(
        tensor, torch.empty_permuted(sizes, order, dtype=tensor.dtype, device="meta")
    )


def repeated_axes(tensor: torch.Tensor) -> list[int]:
    return [axis for stride, _, axis in _steps(tensor) if not stride]


def same_view(first: Any, second: Any) -> bool:
    """Whether no op can tell two fake values apart by dtype, shape or strides."""
    if first is second:
        return True
    if DType.OPAQUE in (dtype_of(first), dtype_of(second)) or first.dtype != second.dtype:
        return False
    one, other = ((*t.shape, *t.stride(), t.storage_offset()) for t in (first, second))
    return list(map(dim_of, one)) == list(map(dim_of, other))
