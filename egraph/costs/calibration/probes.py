"""The ops that are measured, each in several uses that tell its prices apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from egraph.formats.onnx.protos import CODES
from egraph.ir import DType
from egraph.ir.graph import Array

#: The first that an op runs in also prices the dtypes that it is not measured in.
DTYPES = tuple(map(DType.parse, ("f32", "f16", "bf16", "f64", "i64", "i32", "i8", "u8", "bool")))

#: Rows and columns: from all overhead, by way of the caches, to a few megabytes.
_SIZES = ((2, 16), (32, 64), (128, 384), (512, 1024))
_HEAD = 16
#: M, K and N. A single row on large weights waits for memory, and the others for arithmetic.
_PRODUCTS = ((2, 16, 16), (32, 64, 128), (64, 384, 384), (128, 512, 1024), (1, 2048, 2048))
#: Channels in and out, the image's side and the window's.
_CONVOLUTIONS = ((16, 16, 2, 1), (16, 16, 16, 3), (64, 64, 28, 3), (128, 256, 14, 1))


class Operand:
    """Made-up elements, in the dtype being measured unless it has its own."""

    def __init__(self, *shape: int, dtype: DType | None = None, is_constant: bool = False) -> None:
        self.shape, self.dtype, self.is_constant = shape, dtype, is_constant


class Use:
    def __init__(self, *operands: Operand | Array, **attributes: Any) -> None:
        #: An array is a constant with those elements.
        self.operands, self.attributes = operands, attributes


@dataclass(frozen=True)
class Probe:
    op: str
    #: The kinds and ops that take its prices.
    stands_for: tuple[str, ...]
    uses: Sequence[Use]
    #: The prices to fit, besides `per_op`.
    prices: tuple[str, ...] = ("per_byte", "per_flop")
    dtypes: Sequence[DType] = DTYPES
    #: The result of a cast.
    to: DType | None = None
    #: Whether the runtime's optimizer must run, as it gives this op a faster kernel.
    needs_optimizer: bool = False


#: Each word of a key is an op, a colon, and the kinds that it stands for.
_ARITHMETIC = {
    """Relu:relu,clamp Neg:neg,abs,sign Floor:floor,ceil,round Sqrt:sqrt,rsqrt Exp:exp Log:log
    Reciprocal:reciprocal Sin:sin,cos Tanh:tanh,sinh,cosh Erf:erf Gelu:gelu IsNaN:is_nan,is_inf
    Sigmoid:sigmoid,float_function LeakyRelu:leaky_relu,prelu Not:logical_not
    Softmax:softmax,log_softmax ArgMax:argmax,argmin""": [Use(Operand(r, c)) for r, c in _SIZES],
    """Add:add,sub Mul:mul Div:div Max:maximum,minimum Equal:equal,not_equal
    Less:less,less_equal,greater,greater_equal And:logical_and,logical_or,logical_xor""": [
        *(Use(Operand(r, c), Operand(r, c)) for r, c in _SIZES),
        *(Use(Operand(r, c), Operand(c)) for r, c in _SIZES),
    ],
    "ReduceSum:reduce_sum,reduce_prod ReduceMean:reduce_mean ReduceMax:reduce_max,reduce_min": [
        Use(Operand(r, c), np.array([1])) for r, c in _SIZES
    ],
    # Models square and cube, which the runtime does much faster than it takes other powers.
    "Pow:pow": [Use(Operand(r, c), np.array(2, np.float32)) for r, c in _SIZES],
    "LayerNormalization:normalize": [
        Use(Operand(r, c), *[Operand(c, is_constant=True)] * 2) for r, c in _SIZES
    ],
    "QuantizeLinear:quantize DequantizeLinear:dequantize": [
        Use(Operand(r, c), np.array(0.1, np.float32)) for r, c in _SIZES
    ],
}
_MOVES = {
    "Reshape:reshape,identity": [Use(Operand(*_SIZES[0]), np.array([-1]))],
    "Shape:shape,size": [Use(Operand(*_SIZES[0]))],
    "Transpose:transpose": [
        Use(Operand(1, r, c // _HEAD, _HEAD), perm=perm)
        for perm in ((0, 2, 1, 3), (0, 2, 3, 1))
        for r, c in _SIZES
    ],
    "Concat:concat,pad": [Use(*[Operand(r, c // 2)] * 2, axis=1) for r, c in _SIZES],
    "Slice:slice,split": [Use(Operand(r, c), *np.array([[0], [c // 2], [1]])) for r, c in _SIZES],
    "Expand:expand,tile": [Use(Operand(1, c), np.array([r, c])) for r, c in _SIZES],
    "Gather:gather": [Use(Operand(r, c), np.arange(r)[::-1]) for r, c in _SIZES],
    "Where:select": [
        Use(Operand(r, c, dtype=DType.BOOL), Operand(), Operand(r, c)) for r, c in _SIZES
    ],
}


def probes() -> Iterator[Probe]:
    for source, to in permutations(DTYPES, 2):
        uses = [Use(Operand(r, c), to=CODES[to]) for r, c in _SIZES]
        yield Probe("Cast", ("cast",), uses, ("per_element",), (source,), to)
    for table, price in ((_ARITHMETIC, "per_flop"), (_MOVES, "per_byte")):
        for words, uses in table.items():
            for op, _, kinds in (word.partition(":") for word in words.split()):
                yield Probe(op, tuple(kinds.split(",")), uses, (price,))

    window = {"kernel_shape": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1)}
    pooled = [Use(Operand(1, c, side, side), **window) for c, _, side, _ in _CONVOLUTIONS]
    for op, kind in (("MaxPool", "max_pool"), ("AveragePool", "avg_pool")):
        yield Probe(op, (kind,), pooled, ("per_flop",), needs_optimizer=True)

    products, quantized = (
        [Use(Operand(m, k), Operand(k, n, dtype=dtype, is_constant=True)) for m, k, n in _PRODUCTS]
        for dtype in (None, DType.I8)
    )
    batched = [Use(Operand(4, m, 64), Operand(4, 64, m)) for m in (32, 128)]
    floats = [dtype for dtype in DTYPES if dtype.is_float]
    yield Probe("MatMul", ("matmul", "fused_contraction"), products + batched, dtypes=floats)
    yield Probe("Gemm", ("gemm",), products, dtypes=floats)
    integer_ops = ("onnx.MatMulInteger", "onnx.QLinearMatMul", "onnx.QLinearConv")
    yield Probe("MatMulInteger", integer_ops, quantized, dtypes=(DType.U8, DType.I8))
    convolutions = [
        Use(Operand(1, c, side, side), Operand(out, c, w, w, is_constant=True), pads=(w // 2,) * 4)
        for c, out, side, w in _CONVOLUTIONS
    ]
    yield Probe("Conv", ("conv",), convolutions, needs_optimizer=True)
