"""PyTorch's tensors, real and fake, in the terms of the IR."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_leaves

from egraph.ir import CastMode, Dim, DType, Shape
from egraph.ir.dtypes import TORCH_CAST
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype

# PyTorch names its dtypes as NumPy does, but it has no i48, and no kernels below a byte.
TORCH_DTYPES: dict[DType, torch.dtype] = {
    dtype: getattr(torch, numpy_dtype(dtype).name)
    for dtype in DType
    if dtype.bits >= 8 and dtype not in (DType.I48, DType.STRING, DType.OPAQUE)
}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}

#: The floats that kernels widen to f32 before they compute.
NARROW = frozenset({DType.F16, DType.BF16})
#: The dtypes for which eager mode has a full set of kernels.
FLOATS = NARROW | {DType.F32, DType.F64}
INTEGERS = frozenset({DType.U8, DType.I8, DType.I16, DType.I32, DType.I64})


def dtype_of(tensor: object) -> DType:
    if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided and not tensor.is_nested:
        return _DTYPES.get(tensor.dtype, DType.OPAQUE)
    return DType.OPAQUE


def shape_of(tensor: Any) -> Shape | None:
    if dtype_of(tensor) is DType.OPAQUE:
        return None if isinstance(tensor, torch.Tensor) else ()
    return tuple(map(dim_of, tensor.shape))


def dim_of(size: int | torch.SymInt) -> Dim:
    """Reads a symbolic size without comparing it, which would add a guard to the program."""
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else str(expression)


@cache
def cast_mode(target: DType) -> CastMode:
    """Whether a cast to fp8 saturates depends on the dtype and on the release of PyTorch."""
    if not target.is_float or target.bits > 8:
        return TORCH_CAST
    overflow = torch.tensor(1e30).to(TORCH_DTYPES[target]).float()
    return replace(TORCH_CAST, saturates_fp8=bool(overflow.isfinite()))


def to_array(tensor: torch.Tensor) -> Array:
    # NumPy and PyTorch do not know each other's bf16 and fp8, so the bytes go across untyped.
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().flatten()
    octets = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return octets.view(numpy_dtype(dtype_of(tensor))).reshape(tensor.shape)


def to_tensor(array: Array, dtype: DType) -> torch.Tensor:
    tensor = torch.empty(array.shape, dtype=TORCH_DTYPES[dtype])
    tensor.view(-1).view(torch.uint8).numpy()[:] = np.ravel(array).view(np.uint8)
    return tensor


def fake_mode_of(graph: fx.Graph) -> FakeTensorMode:
    leaves = (leaf for node in graph.nodes for leaf in tree_leaves(node.meta.get("val")))
    modes = (leaf.fake_mode for leaf in leaves if isinstance(leaf, FakeTensor))
    return next(modes, None) or FakeTensorMode()


@contextmanager
def faking(mode: FakeTensorMode) -> Iterator[None]:
    """Run ops on a program's fake tensors, and leave no trace in its shape constraints."""
    with mode, torch.no_grad(), enable_python_dispatcher(), ExitStack() as stack:
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.suppress_guards())
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        yield
