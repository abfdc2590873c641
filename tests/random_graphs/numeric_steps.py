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


@step("Cos", "Sinh", "Cosh", "Erf", "Gelu", "Elu", "HardSigmoid")
def float_function(b, op_type, x):
    b.emit(op_type, [b.admitted(op_type, x, FLOATS)], x.shape)


@step("Add", "Sub", "Mul", "Div", "Max", "Min", weight=7)
def binary(b, op_type, x):
    operands = [x, b.partner(x.dtype, x.shape)]
    b.emit(op_type, operands[:: b.pick([1, -1])], x.shape)


@step("Sum", "Max", "Min")
def variadic(b, op_type, x):
    b.emit(op_type, [x, *(b.partner(x.dtype, x.shape) for _ in range(b.pick([2, 0])))], x.shape)


@step("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", weight=2)
def bitwise(b, op_type, x):
    if op_type == "BitShift":
        amounts = b.constant(b.generator.integers(0, 8, x.shape[-1:]), x.dtype)
        b.emit(op_type, [x, amounts], x.shape, direction=b.pick(["LEFT", "RIGHT"]))
    else:
        others = [] if op_type == "BitwiseNot" else [b.partner(x.dtype, x.shape)]
        b.emit(op_type, [x, *others], x.shape)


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
    if len(axes) == x.rank and b.one_in(2):
        b.emit(op_type, [x], shape, keepdims=keepdims)
    elif b.opset >= 18 or op_type == "ReduceSum":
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


@step("TopK", rank=1)
def largest(b, op_type, x):
    shape = (*x.shape[:-1], count := b.integer(1, x.shape[-1]))
    values, indices = b.emit_many(op_type, [x, b.constant([count])], [shape, shape])
    b.tensors[-2:] = indices._replace(dtype="i64"), values


@step("LayerNormalization", rank=1)
def normalization(b, op_type, x):
    b.emit(op_type, [x, b.random_constant(x.dtype, x.shape[-1:])], x.shape)


@step("Conv", "GlobalAveragePool", rank=3, grows=2)
def window(b, op_type, x):
    ones = (1,) * (x.rank - 2)
    if op_type == "Conv":
        weights = b.random_constant(x.dtype, (2, x.shape[1], *ones))
        b.emit(op_type, [x, weights], (x.shape[0], 2, *x.shape[2:]))
    else:
        b.emit(op_type, [x], (*x.shape[:2], *ones))


@step("Gemm", "Gemm", "MatMul", weight=4, rank=2, grows=3)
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
    shape = (inner, columns)[:: -1 if second else 1]
    if b.one_in(2):
        y = b.emit("Transpose", [b.input(x.dtype, shape[::-1])], shape, perm=[1, 0])
    else:
        y = b.partner(x.dtype, shape, broadcasts=False)
    bias = [b.partner(x.dtype, (rows, columns))] if b.one_in(2) else []
    alpha = b.pick([1.0, 1.0, 0.5])
    b.emit(op_type, [x, y, *bias], (rows, columns), transA=first, transB=second, alpha=alpha)


@step("IsNaN", "IsInf")
def classification(b, op_type, x):
    b.emit(op_type, [x], x.shape, "bool")


@step("Pow", "PRelu")
def asymmetric(b, op_type, x):
    x = b.admitted(op_type, x, FLOATS)
    b.emit(op_type, [x, b.partner(x.dtype, x.shape)], x.shape)
