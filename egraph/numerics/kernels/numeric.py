"""Kernels that compute. Floats run in f32 or f64, integers in 64 bits, and narrow once after."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from egraph.ir import DType, Node, NotEvaluableError, Role
from egraph.ir.dtypes import ONNX_CAST
from egraph.ir.graph import Array
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.kernels.kernel import Kernel, plain

Function = Callable[..., Any]


def run(node: Node, operands: Sequence[Array | None]) -> list[Array] | None:
    kernel = KERNELS[node.op.kind.name]
    arrays = kernel.operands(node, operands)
    if arrays is None or len(node.results) != 1:
        return None
    dtypes = {value.dtype for value in node.operands[: len(arrays)] if value}
    # Formats promote operands of mixed dtypes by rules of their own.
    if len(dtypes) != 1:
        return None
    source, target = dtypes.pop(), node.result.dtype
    compares = node.op.kind.role is Role.COMPARISON
    widens = source.is_float == target.is_float and source.bits < target.bits
    if not (compares or widens or source is target):
        return None

    working = _working_dtype(source if compares else target)
    # NumPy's order of summation follows the strides.
    wide = [None if x is None else x.astype(numpy_dtype(working), order="C") for x in arrays]
    result = kernel.function(node, *wide)
    if result is None:
        return None
    if compares:
        return [np.asarray(result).astype(numpy_dtype(target))]
    return [convert(np.asarray(result, numpy_dtype(working)), working, target, ONNX_CAST)]


def _working_dtype(dtype: DType) -> DType:
    if dtype in (DType.BOOL, DType.U64, DType.F64):
        return dtype
    return DType.F32 if dtype.is_float else DType.I64


def _is_float(x: Array) -> bool:
    return x.dtype.kind == "f"


def _folding(function: Function) -> Kernel:
    def fold(node: Node, *operands: Array | None) -> Any:
        return None if any(x is None for x in operands) else reduce(function, operands)

    return Kernel(fold, 2, takes_rest=True)


def _on_floats(function: Function, arity: int = 1, *needs: str) -> Kernel:
    return plain(lambda x, *rest: function(x, *rest) if _is_float(x) else None, arity, *needs)


def _transcendental(function: Function, arity: int = 1) -> Kernel:
    """In f64 and on full arrays, so that no fast path of NumPy's shows in an f32 result."""

    def apply(*operands: Array) -> Any:
        return function(*(x.astype(np.float64, order="C") for x in np.broadcast_arrays(*operands)))

    return _on_floats(apply, arity)


def _reduction(function: Function, along: str = "axes") -> Kernel:
    return plain(lambda x, axes, keep: function(x, axes, keepdims=bool(keep)), 1, along, "keepdims")


def _division(on_floats: Function, on_integers: Function) -> Kernel:
    def divide(node: Node, x: Array, y: Array) -> Any:
        if _is_float(x):
            return on_floats(x, y)
        dtype = node.result.dtype
        if (y == 0).any():
            raise NotEvaluableError(f"{node.op} divides an integer by zero.")
        if dtype.is_signed and ((x == -(2 ** (dtype.bits - 1))) & (y == -1)).any():
            raise NotEvaluableError(f"{node.op} divides the least {dtype} by -1.")
        return on_integers(x, y)

    return Kernel(divide, 2)


def _shift(function: Function, *, as_unsigned: bool = False) -> Kernel:
    def shift(node: Node, x: Array, amount: Array) -> Any:
        bits = node.result.dtype.bits
        if ((amount < 0) | (amount >= bits)).any():
            raise NotEvaluableError(f"{node.op} shifts by an amount outside 0 to {bits - 1}.")
        if not as_unsigned:
            return function(x, amount)
        pattern = x.astype(np.uint64) & np.uint64(2**bits - 1)
        return function(pattern, amount.astype(np.uint64)).astype(x.dtype)

    return Kernel(shift, 2)


# NumPy's choice between 0 and -0 depends on where they stand. These order them, as IEEE 754 does.
def _maximum(x: Array, y: Array) -> Any:
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


def _minimum(x: Array, y: Array) -> Any:
    return -_maximum(-x, -y) if _is_float(x) else np.minimum(x, y)


def _reduce_max(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not x.size:
        return None
    largest = x.max(axes, keepdims=keepdims)
    if not _is_float(x):
        return largest
    all_negative = np.signbit(x).all(axes, keepdims=keepdims)
    return np.where(all_negative, -abs(largest), abs(largest))


def _reduce_min(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not x.size:
        return None
    return -_reduce_max(-x, axes, keepdims) if _is_float(x) else x.min(axes, keepdims=keepdims)


def _reduce_mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return x.mean(axes, keepdims=keepdims) if _is_float(x) and x.size else None


def _clamp(node: Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    for name, given, limit in (("low", low, _maximum), ("high", high, _minimum)):
        bound = node.attributes.get(name) if given is None else given
        if bound is not None:
            x = limit(x, np.asarray(bound, x.dtype))
    return x


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _gemm(node: Node, a: Array, b: Array, bias: Array | None = None) -> Any:
    a = np.ascontiguousarray(a.T) if node.attributes["transpose_a"] else a
    b = np.ascontiguousarray(b.T) if node.attributes["transpose_b"] else b
    return a @ b if bias is None else a @ b + bias


def _from_numpy(kernel: Callable[..., Kernel], kinds: str, arity: int = 1) -> dict[str, Kernel]:
    """For the kinds that NumPy has a function of the same name for."""
    return {kind: kernel(getattr(np, kind), arity) for kind in kinds.split()}


KERNELS = {
    **_from_numpy(plain, "abs bitwise_not logical_not"),
    **_from_numpy(plain, "equal not_equal less less_equal greater greater_equal matmul", 2),
    **_from_numpy(plain, "bitwise_and bitwise_or bitwise_xor", 2),
    **_from_numpy(plain, "logical_and logical_or logical_xor", 2),
    **_from_numpy(_on_floats, "floor ceil sqrt reciprocal"),
    **_from_numpy(_transcendental, "exp log sin cos sinh cosh tanh"),
    "maximum": _folding(_maximum),
    "minimum": _folding(_minimum),
    "clamp": Kernel(_clamp, takes_rest=True),
    "relu": plain(lambda x: _maximum(x, np.zeros((), x.dtype))),
    "neg": plain(np.negative),
    "sign": plain(lambda x: x if x.dtype == bool else np.sign(x)),
    "round": _on_floats(np.rint),
    "reduce_max": _reduction(_reduce_max),
    "reduce_min": _reduction(_reduce_min),
    "is_nan": plain(np.isnan),
    "is_inf": plain(np.isinf),
    "argmax": _reduction(np.argmax, "axis"),
    "argmin": _reduction(np.argmin, "axis"),
    "add": _folding(np.add),
    "sub": plain(np.subtract, 2),
    "mul": plain(np.multiply, 2),
    "div": _division(np.divide, lambda x, y: (x - np.fmod(x, y)) // y),
    "mod": _division(np.mod, np.mod),
    "fmod": _division(np.fmod, np.fmod),
    "floor_div": _division(np.floor_divide, np.floor_divide),
    "copysign": _on_floats(np.copysign, 2),
    "pow": _transcendental(np.power, 2),
    "rsqrt": _transcendental(lambda x: 1 / np.sqrt(x)),
    "erf": _transcendental(_erf),
    "sigmoid": _transcendental(lambda x: 1 / (1 + np.exp(-x))),
    "reduce_sum": _reduction(np.sum),
    "reduce_prod": _reduction(np.prod),
    "reduce_mean": _reduction(_reduce_mean),
    "cumsum": plain(np.cumsum, 1, "axis"),
    "softmax": _on_floats(lambda x, axis: np.exp(_log_softmax(x, axis)), 1, "axis"),
    "log_softmax": _on_floats(_log_softmax, 1, "axis"),
    "gemm": Kernel(_gemm, 2, ("transpose_a", "transpose_b"), takes_rest=True),
    "shift_left": _shift(np.left_shift),
    "shift_right": _shift(np.right_shift, as_unsigned=True),
    "arithmetic_shift_right": _shift(np.right_shift),
    "reduce_all": _reduction(np.all),
    "reduce_any": _reduction(np.any),
}
