"""The ops that are measured, each in several uses that tell its prices apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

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


@dataclass(frozen=True)
class Operand:
    """Made-up elements, in the dtype being measured unless it has its own."""

    shape: tuple[int, ...]
    dtype: DType | None = None
    is_constant: bool = False


@dataclass(frozen=True)
class Use:
    #: An array is a constant with those elements.
    operands: Sequence[Operand | Array]
    attributes: Mapping[str, object] = field(default_factory=dict)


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


def probes() -> Iterator[Probe]:
    for source, to in permutations(DTYPES, 2):
        uses = _sized(lambda r, c, code=CODES[to]: Use([Operand((r, c))], {"to": code}))
        yield Probe("Cast", ("cast",), uses, ("per_element",), (source,), to)
    yield from _arithmetic()
    yield from _moves()
    yield from _contractions()


def _sized(*makers: Callable[..., Use]) -> list[Use]:
    return [make(rows, columns) for make in makers for rows, columns in _SIZES]


def _each(table: str, uses: Sequence[Use], prices: tuple[str, ...]) -> Iterator[Probe]:
    """An entry of `table` is an op, a colon, and the kinds that it stands for."""
    for op, _, kinds in (entry.partition(":") for entry in table.split()):
        yield Probe(op, tuple(kinds.split(",")), uses, prices)


def _arithmetic() -> Iterator[Probe]:
    per_flop = ("per_flop",)
    yield from _each(
        """Relu:relu,clamp Neg:neg,abs,sign Floor:floor,ceil,round Sqrt:sqrt,rsqrt Exp:exp Log:log
        Reciprocal:reciprocal Sin:sin,cos Tanh:tanh,sinh,cosh Erf:erf Gelu:gelu IsNaN:is_nan,is_inf
        Sigmoid:sigmoid,float_function LeakyRelu:leaky_relu,prelu Not:logical_not
        Softmax:softmax,log_softmax ArgMax:argmax,argmin""",
        _sized(lambda r, c: Use([Operand((r, c))])),
        per_flop,
    )
    yield from _each(
        """Add:add,sub Mul:mul Div:div Max:maximum,minimum Equal:equal,not_equal
        Less:less,less_equal,greater,greater_equal And:logical_and,logical_or,logical_xor""",
        _sized(
            lambda r, c: Use([Operand((r, c)), Operand((r, c))]),
            lambda r, c: Use([Operand((r, c)), Operand((c,))]),
        ),
        per_flop,
    )
    yield from _each(
        "ReduceSum:reduce_sum,reduce_prod ReduceMean:reduce_mean ReduceMax:reduce_max,reduce_min",
        _sized(lambda r, c: Use([Operand((r, c)), np.array([1])])),
        per_flop,
    )
    # Models square and cube, which the runtime does much faster than it takes other powers.
    squares = _sized(lambda r, c: Use([Operand((r, c)), np.array(2, np.float32)]))
    yield Probe("Pow", ("pow",), squares, per_flop)
    scaled = _sized(lambda r, c: Use([Operand((r, c)), *[Operand((c,), is_constant=True)] * 2]))
    yield Probe("LayerNormalization", ("normalize",), scaled, per_flop)
    scale = np.array(0.1, np.float32)
    quantized = _sized(lambda r, c: Use([Operand((r, c)), scale]))
    yield from _each("QuantizeLinear:quantize DequantizeLinear:dequantize", quantized, per_flop)
    window = {"kernel_shape": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1)}
    pooled = [Use([Operand((1, c, side, side))], window) for c, _, side, _ in _CONVOLUTIONS]
    for op, kind in (("MaxPool", "max_pool"), ("AveragePool", "avg_pool")):
        yield Probe(op, (kind,), pooled, per_flop, needs_optimizer=True)


def _moves() -> Iterator[Probe]:
    def heads(rows: int, columns: int) -> Operand:
        return Operand((1, rows, columns // _HEAD, _HEAD))

    def half(rows: int, columns: int) -> Use:
        return Use([Operand((rows, columns)), *np.array([[0], [columns // 2], [1]])])

    uses = {
        "Reshape:reshape,identity": [Use([Operand(_SIZES[0]), np.array([-1])])],
        "Shape:shape,size": [Use([Operand(_SIZES[0])])],
        "Transpose:transpose": _sized(
            lambda r, c: Use([heads(r, c)], {"perm": (0, 2, 1, 3)}),
            lambda r, c: Use([heads(r, c)], {"perm": (0, 2, 3, 1)}),
        ),
        "Concat:concat,pad": _sized(lambda r, c: Use([Operand((r, c // 2))] * 2, {"axis": 1})),
        "Slice:slice,split": _sized(half),
        "Expand:expand,tile": _sized(lambda r, c: Use([Operand((1, c)), np.array([r, c])])),
        "Gather:gather": _sized(lambda r, c: Use([Operand((r, c)), np.arange(r)[::-1]])),
        "Where:select": _sized(
            lambda r, c: Use([Operand((r, c), DType.BOOL), Operand(()), Operand((r, c))])
        ),
    }
    for entry, each in uses.items():
        yield from _each(entry, each, ("per_byte",))


def _contractions() -> Iterator[Probe]:
    products = [Use([Operand((m, k)), Operand((k, n), is_constant=True)]) for m, k, n in _PRODUCTS]
    batched = [Use([Operand((4, m, 64)), Operand((4, 64, m))]) for m in (32, 128)]
    floats = [dtype for dtype in DTYPES if dtype.is_float]
    yield Probe("MatMul", ("matmul", "fused_contraction"), products + batched, dtypes=floats)
    yield Probe("Gemm", ("gemm",), products, dtypes=floats)
    quantized = [Use([Operand((m, k)), Operand((k, n), DType.I8, True)]) for m, k, n in _PRODUCTS]
    integer_ops = ("onnx.MatMulInteger", "onnx.QLinearMatMul", "onnx.QLinearConv")
    yield Probe("MatMulInteger", integer_ops, quantized, dtypes=(DType.U8, DType.I8))
    convolutions = [
        Use(
            [Operand((1, c, side, side)), Operand((out, c, window, window), is_constant=True)],
            {"pads": (window // 2,) * 4},
        )
        for c, out, side, window in _CONVOLUTIONS
    ]
    yield Probe("Conv", ("conv",), convolutions, needs_optimizer=True)
