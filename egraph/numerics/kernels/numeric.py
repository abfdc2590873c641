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
from egraph.numerics.kernels.kernel import Kernel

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


def _each(function: Function, arity: int = 1) -> Kernel:
    return Kernel(lambda node, *operands: function(*operands), arity)


def _folding(function: Function) -> Kernel:
    def fold(node: Node, *operands: Array | None) -> Any:
        return None if any(x is None for x in operands) else reduce(function, operands)

    return Kernel(fold, 2, takes_rest=True)


def _on_floats(function: Function, arity: int = 1, needs: tuple[str, ...] = ()) -> Kernel:
    def apply(node: Node, *operands: Array) -> Any:
        arguments = [node.attributes[name] for name in needs]
        return function(*operands, *arguments) if _is_float(operands[0]) else None

    return Kernel(apply, arity, needs)


def _transcendental(function: Function, arity: int = 1) -> Kernel:
    """In f64 and on full arrays, so that no fast path of NumPy's shows in an f32 result."""

    def apply(*operands: Array) -> Any:
        return function(*(x.astype(np.float64, order="C") for x in np.broadcast_arrays(*operands)))

    return _on_floats(apply, arity)


def _reduction(function: Function) -> Kernel:
    def apply(node: Node, x: Array) -> Any:
        return function(x, node.attributes["axes"], keepdims=bool(node.attributes["keepdims"]))

    return Kernel(apply, needs=("axes", "keepdims"))


def _search(function: Function) -> Kernel:
    def apply(node: Node, x: Array) -> Any:
        return function(x, node.attributes["axis"], keepdims=bool(node.attributes["keepdims"]))

    return Kernel(apply, needs=("axis", "keepdims"))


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


KERNELS = {
    "maximum": _folding(_maximum),
    "minimum": _folding(_minimum),
    "clamp": Kernel(_clamp, takes_rest=True),
    "relu": _each(lambda x: _maximum(x, np.zeros((), x.dtype))),
    "abs": _each(np.abs),
    "neg": _each(np.negative),
    "sign": _each(lambda x: x if x.dtype == bool else np.sign(x)),
    "floor": _on_floats(np.floor),
    "ceil": _on_floats(np.ceil),
    "round": _on_floats(np.rint),
    "reduce_max": _reduction(_reduce_max),
    "reduce_min": _reduction(_reduce_min),
    "equal": _each(np.equal, 2),
    "not_equal": _each(np.not_equal, 2),
    "less": _each(np.less, 2),
    "less_equal": _each(np.less_equal, 2),
    "greater": _each(np.greater, 2),
    "greater_equal": _each(np.greater_equal, 2),
    "is_nan": _each(np.isnan),
    "is_inf": _each(np.isinf),
    "argmax": _search(np.argmax),
    "argmin": _search(np.argmin),
    "add": _folding(np.add),
    "sub": _each(np.subtract, 2),
    "mul": _each(np.multiply, 2),
    "div": _division(np.divide, lambda x, y: (x - np.fmod(x, y)) // y),
    "mod": _division(np.mod, np.mod),
    "fmod": _division(np.fmod, np.fmod),
    "floor_div": _division(np.floor_divide, np.floor_divide),
    "sqrt": _on_floats(np.sqrt),
    "reciprocal": _on_floats(np.reciprocal),
    "copysign": _on_floats(np.copysign, 2),
    "bitwise_and": _each(np.bitwise_and, 2),
    "bitwise_or": _each(np.bitwise_or, 2),
    "bitwise_xor": _each(np.bitwise_xor, 2),
    "bitwise_not": _each(np.invert),
    "pow": _transcendental(np.power, 2),
    "rsqrt": _transcendental(lambda x: 1 / np.sqrt(x)),
    "exp": _transcendental(np.exp),
    "log": _transcendental(np.log),
    "sin": _transcendental(np.sin),
    "cos": _transcendental(np.cos),
    "sinh": _transcendental(np.sinh),
    "cosh": _transcendental(np.cosh),
    "tanh": _transcendental(np.tanh),
    "erf": _transcendental(_erf),
    "sigmoid": _transcendental(lambda x: 1 / (1 + np.exp(-x))),
    "reduce_sum": _reduction(np.sum),
    "reduce_prod": _reduction(np.prod),
    "reduce_mean": _reduction(_reduce_mean),
    "cumsum": Kernel(lambda node, x: x.cumsum(node.attributes["axis"]), needs=("axis",)),
    "softmax": _on_floats(lambda x, axis: np.exp(_log_softmax(x, axis)), needs=("axis",)),
    "log_softmax": _on_floats(_log_softmax, needs=("axis",)),
    "matmul": _each(np.matmul, 2),
    "gemm": Kernel(_gemm, 2, ("transpose_a", "transpose_b"), takes_rest=True),
    "logical_and": _each(np.logical_and, 2),
    "logical_or": _each(np.logical_or, 2),
    "logical_xor": _each(np.logical_xor, 2),
    "logical_not": _each(np.logical_not),
    "shift_left": _shift(np.left_shift),
    "shift_right": _shift(np.right_shift, as_unsigned=True),
    "arithmetic_shift_right": _shift(np.right_shift),
    "reduce_all": _reduction(np.all),
    "reduce_any": _reduction(np.any),
}
