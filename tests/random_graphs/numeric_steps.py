"""The steps that convert or compute."""

import numpy as np

from tests.random_graphs.builder import FLOATS
from tests.random_graphs.steps import Steps

STEPS = Steps()
step = STEPS.register


@step("Cast", weight=9)
def cast(b, op_type, x):
    dtype = b.pick(b.palette)
    if dtype.startswith("f8"):
        b.cast(x, dtype, saturate=b.pick([1, 0]))
        return
    if dtype[0] in "iu" and x.dtype in FLOATS and b.one_in(2):
        # This keeps the cast defined on more inputs.
        x = b.emit("Clip", [x, b.constant(0, x.dtype), b.constant(100, x.dtype)], x.shape)
    b.cast(x, dtype)


@step("Neg", "Abs", "Relu", "Sign", "Floor", "Ceil", "Round", weight=2)
def exact_unary(b, op_type, x):
    b.emit(op_type, [x], x.shape)


@step("Sqrt", "Reciprocal", "Exp", "Log", "Tanh", "Sigmoid", "Sin", "LeakyRelu", weight=2)
def rounding_unary(b, op_type, x):
    b.emit(op_type, [x], x.shape)


@step("Add", "Sub", "Mul", "Div", "Max", "Min", weight=7)
def binary(b, op_type, x):
    operands = [x, b.partner(x.dtype, x.shape)]
    b.emit(op_type, operands[:: b.pick([1, -1])], x.shape)


@step("Mod")
def remainder(b, op_type, x):
    fmod = int(x.dtype in FLOATS or b.one_in(2))
    b.emit(op_type, [x, b.partner(x.dtype, x.shape)], x.shape, fmod=fmod)


@step("And", "Or", "Xor")
def logical(b, op_type, x):
    y = b.emit(op_type, [x, b.partner("bool", x.shape)], x.shape)
    if b.one_in(2):
        b.emit("Not", [y], y.shape)


@step("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual", weight=2)
def comparison(b, op_type, x):
    operands = [x, b.partner(x.dtype, x.shape)]
    b.emit(op_type, operands[:: b.pick([1, -1])], x.shape, "bool")


@step("Clip", weight=2)
def clamp(b, op_type, x):
    low = b.constant(b.pick([0, 1, -2.5, -100]) if x.dtype[0] != "u" else 1, x.dtype)
    high = b.constant(b.pick([6, 2.7, 127]), x.dtype)
    b.emit(op_type, [x, *b.pick([(low, high), (low,), (None, high)])], x.shape)


@step("ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean", "ReduceProd", weight=3, rank=1)
def reduction(b, op_type, x):
    axes, keepdims = b.axes(x.rank), b.integer(0, 1)
    shape = np.empty(x.shape, bool).any(tuple(axes), keepdims=bool(keepdims)).shape
    if b.opset >= 18 or op_type == "ReduceSum":
        b.emit(op_type, [x, b.constant(axes)], shape, keepdims=keepdims)
    else:
        b.emit(op_type, [x], shape, axes=axes, keepdims=keepdims)


@step("ArgMax", "ArgMin", rank=1)
def search(b, op_type, x):
    axis, keepdims = b.axis(x.rank), b.integer(0, 1)
    shape = np.empty(x.shape, bool).any(axis, keepdims=bool(keepdims)).shape
    last = int(b.one_in(4))
    b.emit(op_type, [x], shape, "i64", axis=axis, keepdims=keepdims, select_last_index=last)


@step("Softmax", "LogSoftmax", rank=1)
def softmax(b, op_type, x):
    b.emit(op_type, [x], x.shape, axis=b.axis(x.rank))


@step("CumSum", rank=1)
def cumulative_sum(b, op_type, x):
    b.emit(op_type, [x, b.constant(b.axis(x.rank))], x.shape, reverse=int(b.one_in(3)))


@step("Gemm", "MatMul", weight=2, rank=2, grows=3)
def product(b, op_type, x):
    x, columns = b.admitted(op_type, x, FLOATS), b.pick([2, 3, 1])
    if op_type == "MatMul":
        y = b.partner(x.dtype, (x.shape[-1], columns), broadcasts=False)
        b.emit(op_type, [x, y], (*x.shape[:-1], columns))
        return
    if x.rank > 2:
        x = b.emit("Flatten", [x], (x.shape[0], x.size // x.shape[0]))
    if b.one_in(2):
        x = b.emit("Transpose", [x], x.shape[::-1], perm=[1, 0])
    first, second = b.integer(0, 1), b.integer(0, 1)
    rows, inner = x.shape[:: -1 if first else 1]
    y = b.partner(x.dtype, (inner, columns)[:: -1 if second else 1], broadcasts=False)
    bias = [b.partner(x.dtype, (rows, columns))] if b.one_in(2) else []
    alpha = b.pick([1.0, 1.0, 0.5])
    b.emit(op_type, [x, y, *bias], (rows, columns), transA=first, transB=second, alpha=alpha)


@step("Identity", weight=3)
def quantization(b, _, x):
    """Alternate quantizing and dequantizing, with or without a transpose or a new scale between."""
    real = b.pick(["f32", "f32", "f16", "bf16"] if b.opset >= 19 else ["f32"])
    stored = x.dtype if x.dtype in ("i8", "u8") else b.pick(["i8", "u8"])
    x = x if x.dtype == stored else b.as_dtype(x, real)
    parameters = None
    for _ in range(b.integer(1, 3)):
        if parameters is None or b.one_in(4):
            axis = b.integer(0, x.rank - 1) if x.rank and b.one_in(2) else None
            shape = () if axis is None else (x.shape[axis],)
            scale = b.constant(b.generator.choice([0.5, 0.1, 0.037, 3, 600], shape), real)
            parameters = [scale, b.constant(b.generator.integers(0, 5, shape), stored)]
        op_type, dtype = (
            ("DequantizeLinear", real) if x.dtype == stored else ("QuantizeLinear", stored)
        )
        spelled = {} if axis is None else {"axis": axis - x.rank * b.one_in(3)}
        x = b.emit(op_type, [x, *parameters], x.shape, dtype, **spelled)
        if x.rank > 1 and b.one_in(3):
            perm = b.permutation(x.rank)
            x = b.emit("Transpose", [x], [x.shape[at] for at in perm], perm=perm)
            axis = None if axis is None else perm.index(axis)


@step("IsNaN")
def is_nan(b, op_type, x):
    b.emit(op_type, [x], x.shape, "bool")


@step("Pow", "PRelu")
def asymmetric(b, op_type, x):
    x = b.admitted(op_type, x, FLOATS)
    b.emit(op_type, [x, b.partner(x.dtype, x.shape)], x.shape)
