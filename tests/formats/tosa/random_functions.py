"""Random TOSA functions. Each step reads a tensor, and adds an op if it can."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from tests.formats.tosa.models import function, rescale

FLOATS = ("f16", "bf16", "f32")
INTEGERS = ("i8", "i16", "i32")
#: MLIR 22's validator rejects every pad of a higher rank.
MOST_RANK = 3
MOST_ELEMENTS = 200


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]

    def __str__(self):
        return self.name

    def resized(self, axis, size):
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


class Builder(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes = self.choice([INTEGERS, INTEGERS, FLOATS, FLOATS + INTEGERS])
        self.tensors = [Tensor("%x", self.choice(self.dtypes), tuple(self.sample([1, 2, 3, 4], 3)))]
        self.lines, self.perms = [], []

    def line(self, text):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def emit(self, op, dtype, shape):
        return Tensor(self.line(f"{op} -> {short_type(dtype, shape)}"), dtype, tuple(shape))

    def sizes(self, numbers):
        return self.line(f"shape {listed(numbers)}")

    def numbers(self, dtype):
        return [0, 1, -3, 7, 100] if dtype in INTEGERS else [0.0, 1.5, -2.25, 0.1, 3000.0]

    def constant(self, dtype, shape, among=None):
        elements = self.choices(among or self.numbers(dtype), k=math.prod(shape))
        return self.emit(f"const {np.reshape(elements, shape).tolist()}", dtype, shape)

    def zero_point(self, dtype):
        return self.constant(dtype, [1], [0, 5] if dtype == "i8" else self.numbers(dtype)[:1])

    def axis(self, x):
        return self.randrange(len(x.shape))

    def peer(self, x):
        return self.choice([y for y in self.tensors if (y.dtype, y.shape) == (x.dtype, x.shape)])

    def partner(self, x):
        if self.random() < 0.5:
            return self.peer(x)
        return self.constant(x.dtype, [self.choice([1, size]) for size in x.shape])


def listed(numbers):
    return ", ".join(map(str, numbers))


def short_type(dtype, shape):
    return f"{dtype}[{','.join(map(str, shape))}]"


def cast(b, x):
    return b.emit(f"cast {x}", b.choice(b.dtypes), x.shape)


def transpose(b, x):
    rank = len(x.shape)
    undoing = [np.argsort(perm).tolist() for perm in b.perms[-1:] if len(perm) == rank]
    b.perms.append(perm := b.choice([*undoing, b.sample(range(rank), rank)]))
    shape = [x.shape[axis] for axis in perm]
    return b.emit(f"transpose {x} {{perms = array<i32: {listed(perm)}>}}", x.dtype, shape)


def reshape(b, x):
    first, *rest = b.sample(x.shape, len(x.shape))
    options = [(first, *rest), (first, math.prod(rest)), (first, *rest, 1)]
    options += [y.shape for y in b.tensors if math.prod(y.shape) == math.prod(x.shape)]
    shape = b.choice([shape for shape in options if len(shape) <= MOST_RANK])
    return b.emit(f"reshape {x}, {b.sizes(shape)}", x.dtype, shape)


def reverse(b, x):
    return b.emit(f"reverse {x} {{axis = {b.axis(x)} : i32}}", x.dtype, x.shape)


def concat(b, x):
    axis = b.axis(x)
    shape = x.resized(axis, 2 * x.shape[axis])
    return b.emit(f"concat {x}, {b.peer(x)} {{axis = {axis} : i32}}", x.dtype, shape)


def pad(b, x):
    amounts = np.reshape(b.choices([0, 0, 1], k=2 * len(x.shape)), (-1, 2))
    op = f"pad {x}, {b.sizes(amounts.ravel())}, {b.constant(x.dtype, [1])}"
    return b.emit(op, x.dtype, (amounts.sum(1) + x.shape).tolist())


def slice_(b, x):
    starts = [b.choice([0, b.randrange(size)]) for size in x.shape]
    shape = [b.randint(1, size - start) for size, start in zip(x.shape, starts, strict=True)]
    return b.emit(f"slice {x}, {b.sizes(starts)}, {b.sizes(shape)}", x.dtype, shape)


def tile(b, x):
    repeats = b.choices([1, 2], k=len(x.shape))
    return b.emit(f"tile {x}, {b.sizes(repeats)}", x.dtype, np.multiply(repeats, x.shape).tolist())


def gather(b, x):
    if len(x.shape) != 3:
        return None
    indices = b.constant("i32", (x.shape[0], 2), range(x.shape[1]))
    return b.emit(f"gather {x}, {indices}", x.dtype, x.resized(1, 2))


def binary(b, x):
    op = b.choice(["add", "sub", "mul", "maximum", "minimum"])
    if op != "mul":
        return b.emit(f"{op} {x}, {b.partner(x)}", x.dtype, x.shape)
    shift = b.constant("i8", [1], [0, 0, 31] if x.dtype == "i32" else [0])
    dtype = "i32" if x.dtype in INTEGERS else x.dtype
    return b.emit(f"mul {x}, {b.partner(x)}, {shift}", dtype, x.shape)


def select(b, x):
    comparison = b.choice(["equal", "greater", "greater_equal"])
    condition = b.emit(f"{comparison} {x}, {b.partner(x)}", "i1", x.shape)
    return b.emit(f"select {condition}, {x}, {b.partner(x)}", x.dtype, x.shape)


def clamp(b, x):
    low, high = sorted(b.sample(b.numbers(x.dtype), 2))
    bounds = f"min_val = {low} : {x.dtype}, max_val = {high} : {x.dtype}"
    return b.emit(f"clamp {x} {{{bounds}}}", x.dtype, x.shape)


def negate(b, x):
    return b.emit(f"negate {x}, {b.zero_point(x.dtype)}, {b.zero_point(x.dtype)}", x.dtype, x.shape)


def reduce(b, x):
    op, axis = b.choice(["max", "min", "sum"]), b.axis(x)
    return b.emit(f"reduce_{op} {x} {{axis = {axis} : i32}}", x.dtype, x.resized(axis, 1))


def rescale_(b, x):
    if x.dtype not in INTEGERS:
        return None
    per_channel, dtype = b.random() < 0.4, b.choice(INTEGERS)
    channels = [x.shape[-1] if per_channel else 1]
    multiplier = b.constant("i32", channels, [2**30, 1518500250])
    shift = b.constant("i8", channels, [31, 32, 33])
    operands = listed([x, multiplier, shift, b.zero_point(x.dtype), b.zero_point(dtype)])
    return b.emit(f"rescale {operands} {rescale(per_channel=per_channel)}", dtype, x.shape)


def table(b, x):
    if x.dtype != "i8":
        return None
    return b.emit(f"table {x}, {b.constant('i8', [256], range(-128, 128))}", "i8", x.shape)


def matmul(b, x):
    if len(x.shape) != 3 or x.dtype in ("i16", "i32"):
        return None
    weights = b.constant(x.dtype, (x.shape[0], x.shape[2], 2))
    operands = listed([x, weights, b.zero_point(x.dtype), b.zero_point(x.dtype)])
    return b.emit(f"matmul {operands}", "i32" if x.dtype == "i8" else "f32", x.resized(2, 2))


STEPS = [cast, transpose, transpose, rescale_] * 3 + [reshape, binary, table] * 2
STEPS += [reverse, concat, pad, slice_, tile, gather, select, clamp, negate, reduce, matmul]


def random_function(seed):
    b = Builder(seed)
    length = b.randint(4, 11)
    while len(b.tensors) < length and math.prod(b.tensors[-1].shape) <= MOST_ELEMENTS:
        x = b.tensors[-1] if b.random() < 0.9 else b.choice(b.tensors)
        if result := b.choice(STEPS)(b, x):
            b.tensors.append(result)
    first, *results = b.tensors
    read = {word.rstrip(",") for line in b.lines for word in line.split()[2:]}
    outputs = [x for x in results if x.name not in read or b.random() < 0.1]
    return function(f"%x: {short_type(first.dtype, first.shape)}", *b.lines, listed(outputs))
