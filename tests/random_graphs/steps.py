"""The ways in which a random graph grows. Each reads `x` and adds an op, or a few."""

import math

import numpy as np

from tests.random_graphs.builder import FLOATS, MOST_ELEMENTS, MOST_RANK

STEPS = []


def step(*op_types, weight=1, rank=0, grows=1):
    """Register a step for tensors of at least `rank`, which it makes up to `grows` times larger."""

    def register(function):
        def apply(b, x):
            if x.rank >= rank and x.size * grows <= MOST_ELEMENTS:
                op_type = b.pick(op_types)
                function(b, op_type, b.admitted(op_type, x))

        STEPS.extend([apply] * weight)
        return apply

    return register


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


@step("Transpose", weight=9, rank=2)
def transpose(b, op_type, x):
    perm = b.permutation(x.rank)
    spelled = {} if perm == sorted(perm, reverse=True) and b.one_in(2) else {"perm": perm}
    b.emit(op_type, [x], [x.shape[axis] for axis in perm], **spelled)


@step("Transpose", weight=4, rank=2)
def transpose_back(b, op_type, x):
    """Undo an earlier transpose, so that what lies between is worth moving."""
    perms = [list(a.ints) for node in b.nodes for a in node.attribute if a.name == "perm"]
    if perms := [perm for perm in perms if len(perm) == x.rank]:
        perm = np.argsort(b.pick(perms)).tolist()
        b.emit(op_type, [x], [x.shape[axis] for axis in perm], perm=perm)


@step("Reshape", weight=4)
def reshape(b, op_type, x):
    shape, left = [], x.size
    for _ in range(b.integer(0, MOST_RANK - 1)):
        shape.append(b.pick([size for size in (2, 3, 4, 6, 1) if left % size == 0]))
        left //= shape[-1]
    earlier = [y.shape for y in b.tensors if y.size == x.size and y.rank]
    shape = list(b.pick(earlier)) if earlier and b.one_in(2) else [*shape, left]
    spelled = list(shape)
    if b.one_in(3):
        spelled[b.axis(len(shape))] = -1
    if x.shape[:1] == (spelled[0],) and b.one_in(3):
        spelled[0] = 0
    b.emit(op_type, [x, b.constant(spelled)], shape)


@step("Flatten", "Squeeze", "Unsqueeze", "Identity", weight=2)
def view(b, op_type, x):
    if op_type == "Flatten":
        axis = b.integer(0, x.rank)
        b.emit(op_type, [x], [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])], axis=axis)
    elif op_type == "Squeeze" and 1 in x.shape:
        axis = x.shape.index(1)
        b.emit(op_type, [x, b.constant([axis])], x.shape[:axis] + x.shape[axis + 1 :])
    elif op_type == "Unsqueeze" and x.rank < MOST_RANK:
        axis = b.axis(x.rank + 1)
        b.emit(op_type, [x, b.constant([axis])], np.expand_dims(np.empty(x.shape), axis).shape)
    elif op_type == "Identity":
        b.emit(op_type, [x], x.shape)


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


@step("Where", weight=2)
def select(b, op_type, x):
    branches = [x, b.partner(x.dtype, x.shape)][:: b.pick([1, -1])]
    b.emit(op_type, [b.partner("bool", x.shape), *branches], x.shape)


@step("Clip", weight=2)
def clamp(b, op_type, x):
    low = b.constant(b.pick([0, 1, -2.5, -100]) if x.dtype[0] != "u" else 1, x.dtype)
    high = b.constant(b.pick([6, 2.7, 127]), x.dtype)
    b.emit(op_type, [x, *b.pick([(low, high), (low,), (None, high)])], x.shape)


@step("Concat", weight=2, rank=1, grows=3)
def concat(b, op_type, x):
    axis = b.axis(x.rank)
    parts = [x]
    for _ in range(b.integer(1, 2)):
        shape = _resized(x.shape, axis, b.pick([x.shape[axis], 1]))
        parts.insert(b.integer(0, 1), b.partner(x.dtype, shape, broadcasts=False))
    total = sum(part.shape[axis] for part in parts)
    b.emit(op_type, parts, _resized(x.shape, axis, total), axis=axis)


@step("Split", rank=1)
def split(b, op_type, x):
    axis = b.axis(x.rank)
    if x.shape[axis] > 1:
        first = b.integer(1, x.shape[axis] - 1)
        sizes = [first, x.shape[axis] - first]
        shapes = [_resized(x.shape, axis, size) for size in sizes]
        b.emit_many(op_type, [x, b.constant(sizes)], shapes, axis=axis)


@step("Pad", weight=2, rank=1, grows=4)
def pad(b, op_type, x):
    amounts = np.zeros((2, x.rank), int)
    for axis in b.axes(x.rank)[:2]:
        amounts[:, axis] = b.integer(0, 1), b.integer(0, 2)
    mode = b.pick(["constant", "constant", "edge"])
    fill = [b.random_constant(x.dtype, ())] if mode == "constant" and b.one_in(2) else []
    b.emit(op_type, [x, b.constant(amounts.ravel()), *fill], amounts.sum(0) + x.shape, mode=mode)


@step("Slice", weight=2, rank=1)
def slice_(b, op_type, x):
    axes, shape, bounds = b.axes(x.rank), list(x.shape), []
    for axis in axes:
        size = x.shape[axis]
        start = b.integer(0, size - 1)
        options = [(start, 2**63 - 1, 1), (0, start + 1, 1), (start - size, size, 2)]
        bounds.append(b.pick([*options, (-1, -(2**63), -1), (start, -size - 1, -1)]))
        shape[axis] = len(range(size)[slice(*bounds[-1])])
    starts, ends, steps = (b.constant(column) for column in zip(*bounds, strict=True))
    b.emit(op_type, [x, starts, ends, b.constant(axes), steps], shape)


@step("Tile", rank=1, grows=4)
def tile(b, op_type, x):
    repeats = np.ones(x.rank, int)
    repeats[b.axes(x.rank)[:2]] = 2
    b.emit(op_type, [x, b.constant(repeats)], repeats * x.shape)


@step("Expand", grows=4)
def expand(b, op_type, x):
    shape = [b.pick([1, size]) for size in x.shape]
    if 1 in x.shape:
        shape[x.shape.index(1)] = 2
    if x.rank < MOST_RANK and (not shape or b.one_in(2)):
        shape.insert(0, 2)
    b.emit(op_type, [x, b.constant(shape)], np.broadcast_shapes(x.shape, tuple(shape)))


@step("Gather", weight=2, rank=1, grows=4)
def gather(b, op_type, x):
    axis = b.axis(x.rank)
    shape = b.pick([(2,), (), (4,), (2, 2)][: 3 + (x.rank < MOST_RANK)])
    indices = b.generator.integers(-x.shape[axis], x.shape[axis], shape)
    result = np.empty(x.shape, bool).take(indices, axis).shape
    b.emit(op_type, [x, b.constant(indices, b.pick(["i64", "i32"]))], result, axis=axis)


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


def _resized(shape, axis, size):
    resized = list(shape)
    resized[axis] = size
    return tuple(resized)
