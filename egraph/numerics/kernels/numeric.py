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
from egraph.numerics.arrays import BLOCK, blockwise, in_row_order
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.kernels.kernel import BoundKernel, Kernel, plain
from egraph.numerics.memo import remembered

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
    wide = [None if x is None else in_row_order(x, numpy_dtype(working)) for x in arrays]
    # An integer kernel checks its operands against the node's own dtype.
    settings = repr(node.attributes), working if target.is_float else target
    result = remembered(BoundKernel(kernel.function, settings, node), *wide)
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

    def in_f64(*blocks: Array) -> Any:
        return function(*(block.astype(np.float64) for block in blocks))

    return _on_floats(lambda x, *rest: blockwise(in_f64, x.dtype, x, *rest), arity)


def _normalizing(function: Function) -> Kernel:
    """In f64, on each line along an axis, less the line's maximum."""

    def apply(x: Array, axis: int) -> Array:
        moved = np.moveaxis(x, axis, -1)
        lines = moved.reshape(-1, moved.shape[-1] or 1)
        result, step = np.empty(lines.shape, x.dtype), BLOCK // lines.shape[1] + 1
        for start in range(0, len(lines), step):
            block = lines[start : start + step].astype(np.float64, order="C")
            result[start : start + step] = function(block - block.max(1, keepdims=True))
        return np.moveaxis(result.reshape(moved.shape), -1, axis)

    return _on_floats(apply, 1, "axis")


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
    largest = np.asarray(np.maximum(x, y))
    if not (y.all() or x.all()):
        np.add(x, y, out=largest, where=(x == 0) & (y == 0))
    return largest


def _minimum(x: Array, y: Array) -> Any:
    return -_maximum(-x, -y) if _is_float(x) else np.minimum(x, y)


def _relu(x: Array) -> Any:
    zero = np.zeros((), x.dtype)
    return np.maximum(x, zero) + zero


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


def _power(x: Array, y: Array) -> Any:
    if (squares := y == 2).all():
        return x * x
    # NumPy takes twenty times as long on a negative base.
    is_whole = y == np.rint(y)
    power = np.power(np.where(is_whole, abs(x), x), y)
    is_odd = is_whole & (y / 2 != np.rint(y / 2))
    return np.where(squares, x * x, np.where(is_odd, np.copysign(power, x), power))


def _softmax(shifted: Array) -> Any:
    powers = np.exp(shifted)
    return powers / powers.sum(1, keepdims=True)


def _log_softmax(shifted: Array) -> Any:
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _gemm(node: Node, a: Array, b: Array, bias: Array | None = None) -> Any:
    a = in_row_order(a.T, a.dtype) if node.attributes["transpose_a"] else a
    b = in_row_order(b.T, b.dtype) if node.attributes["transpose_b"] else b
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
    "relu": plain(_relu),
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
    "pow": _transcendental(_power, 2),
    "rsqrt": _transcendental(lambda x: 1 / np.sqrt(x)),
    "erf": _transcendental(_erf),
    "sigmoid": _transcendental(lambda x: 1 / (1 + np.exp(-x))),
    "reduce_sum": _reduction(np.sum),
    "reduce_prod": _reduction(np.prod),
    "reduce_mean": _reduction(_reduce_mean),
    "cumsum": plain(np.cumsum, 1, "axis"),
    "softmax": _normalizing(_softmax),
    "log_softmax": _normalizing(_log_softmax),
    "gemm": Kernel(_gemm, 2, ("transpose_a", "transpose_b"), takes_rest=True),
    "shift_left": _shift(np.left_shift),
    "shift_right": _shift(np.right_shift, as_unsigned=True),
    "arithmetic_shift_right": _shift(np.right_shift),
    "reduce_all": _reduction(np.all),
    "reduce_any": _reduction(np.any),
}
