"""The steps that copy elements about."""

import math

import numpy as np

from tests.random_graphs.builder import MOST_RANK
from tests.random_graphs.steps import Steps

STEPS = Steps()
step = STEPS.register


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


@step("Where", weight=2)
def select(b, op_type, x):
    branches = [x, b.partner(x.dtype, x.shape)][:: b.pick([1, -1])]
    b.emit(op_type, [b.partner("bool", x.shape), *branches], x.shape)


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
        if sizes[0] == sizes[1] and b.opset >= 18 and b.one_in(2):
            b.emit_many(op_type, [x], shapes, axis=axis, num_outputs=2)
        else:
            b.emit_many(op_type, [x, b.constant(sizes)], shapes, axis=axis)


@step("Pad", weight=2, rank=1, grows=4)
def pad(b, op_type, x):
    amounts = np.zeros((2, x.rank), int)
    axes = b.axes(x.rank)[:2]
    for axis in axes:
        amounts[:, axis] = b.integer(0, 1), b.integer(0, 2)
    mode = b.pick(["constant", "constant", "edge", "wrap" if b.opset >= 19 else "edge"])
    fill = b.random_constant(x.dtype, ()) if mode == "constant" and b.one_in(2) else None
    if b.opset >= 18 and b.one_in(3):
        operands = [x, b.constant(amounts[:, axes].ravel()), fill, b.constant(axes)]
    else:
        operands = [x, b.constant(amounts.ravel()), *filter(None, [fill])]
    b.emit(op_type, operands, amounts.sum(0) + x.shape, mode=mode)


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


@step("GatherElements", "ScatterElements", rank=1)
def by_element(b, op_type, x):
    axis = b.axis(x.rank)
    indices = b.constant(b.generator.random(x.shape).argsort(axis))
    updates = [b.partner(x.dtype, x.shape, broadcasts=False)] if "Scatter" in op_type else []
    b.emit(op_type, [x, indices, *updates], x.shape, axis=axis)


@step("GatherND", rank=1, grows=2)
def gather_nd(b, op_type, x):
    indices = b.constant(b.generator.integers(0, x.shape[0], (2, 1)))
    b.emit(op_type, [x, indices], (2, *x.shape[1:]))


@step("DepthToSpace", "SpaceToDepth", weight=2, rank=4)
def blocks(b, op_type, x):
    batch, depth, height, width = x.shape
    if op_type == "DepthToSpace" and depth % 4 == 0:
        b.emit(op_type, [x], (batch, depth // 4, height * 2, width * 2), blocksize=2)
    elif op_type == "SpaceToDepth" and height % 2 == width % 2 == 0:
        b.emit(op_type, [x], (batch, depth * 4, height // 2, width // 2), blocksize=2)


@step("Compress", rank=1)
def compress(b, op_type, x):
    axis = b.axis(x.rank)
    kept = [True, *(b.one_in(2) for _ in range(x.shape[axis] - 1))]
    b.emit(op_type, [x, b.constant(kept, "bool")], _resized(x.shape, axis, sum(kept)), axis=axis)


@step("Shape", "Size", weight=2, rank=1)
def sizes(b, op_type, x):
    if op_type == "Size":
        b.emit(op_type, [x], (), "i64")
        return
    shape = b.emit(op_type, [x], (x.rank,), "i64")
    if b.one_in(2):
        b.emit("Reshape", [b.admitted("Reshape", b.pick(_as_large(b, x))), shape], x.shape)
    elif b.one_in(2):
        b.emit("ConstantOfShape", [shape], x.shape, "f32")


@step("Trilu", rank=2)
def triangle(b, op_type, x):
    b.emit(op_type, [x], x.shape, upper=b.integer(0, 1))


def _as_large(b, x):
    return [y for y in b.tensors if y.size == x.size]


def _resized(shape, axis, size):
    resized = list(shape)
    resized[axis] = size
    return tuple(resized)
