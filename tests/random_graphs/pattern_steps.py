"""The steps that add several ops, in patterns which rules look for and chance seldom makes."""

import numpy as np

from tests.random_graphs import layout_steps as layout
from tests.random_graphs import numeric_steps as numeric
from tests.random_graphs.steps import Steps

STEPS = Steps()
step = STEPS.register

_ALONG_AXES = (layout.concat, layout.split, layout.pad, layout.slice_, layout.tile, layout.gather)
_ALONG_AXES += (numeric.reduction, numeric.search, numeric.softmax, numeric.cumulative_sum)


def transposed(b, x, perm):
    x = b.admitted("Transpose", x)
    return b.emit("Transpose", [x], [x.shape[axis] for axis in perm], perm=perm)


def after(b, other_step, x):
    """What a step makes of `x`, or `x` if the step does not apply."""
    count = len(b.tensors)
    other_step(b, x)
    return b.tensors[-1] if len(b.tensors) > count else x


@step("Transpose", weight=8, rank=2)
def between_transposes(b, _, x):
    perm = b.permutation(x.rank)
    inner = b.pick([*_ALONG_AXES, layout.reshape, layout.reshape, b.pick(numeric.STEPS)])
    y = after(b, inner, transposed(b, x, perm))
    if y.rank > 1:
        transposed(b, y, np.argsort(perm).tolist() if y.rank == x.rank else b.permutation(y.rank))


@step("Add", "Sub", "Mul", "Div", weight=2)
def widened(b, op_type, x):
    narrow, wide = b.pick([("f16", "f32"), ("bf16", "f32"), ("f32", "f64"), ("i8", "i32")])
    operands = b.as_dtype(x, narrow), b.partner(narrow, x.shape)
    b.cast(b.emit(op_type, [b.cast(y, wide) for y in operands], x.shape), narrow)


@step("Concat", rank=1, grows=2)
def concat_of_casts(b, op_type, x):
    parts = [x, b.partner(x.dtype, x.shape, broadcasts=False)]
    dtype = b.pick(["f16", "f32", "i32"])
    casts = [b.cast(part, dtype) for part in parts]
    b.emit(op_type, casts, (2 * x.shape[0], *x.shape[1:]), axis=0)


def _scales(b, x, real, stored):
    """The scale and zero point, for the tensor, for each channel or for each block of an axis."""
    attributes, shape = {}, b.pick([(), (), (1,)])
    if x.rank and b.one_in(2):
        axis = b.axis(x.rank)
        attributes, shape = {"axis": axis}, (x.shape[axis],)
        if b.opset >= 21 and x.shape[axis] % 2 == 0 and b.one_in(3):
            attributes["block_size"], shape = 2, list(x.shape)
            shape[axis] //= 2
    scale = b.constant(b.generator.choice([0.5, 0.1, 0.037, 3, 600], shape), real)
    if stored == "u8" and b.one_in(4):
        return [scale], attributes
    return [scale, b.constant(b.generator.integers(0, 5, shape), stored)], attributes


@step("Identity", weight=6)
def quantization(b, _, x):
    """Alternate quantizing and dequantizing, with or without a move or a new scale between."""
    real = b.pick(["f32", "f32", "f16", "bf16"] if b.opset >= 19 else ["f32"])
    integers = ["i8", "u8", "i8", "u8", *["i16", "u16"] * (b.opset >= 21)]
    stored = x.dtype if x.dtype in integers else b.pick(integers)
    x = x if x.dtype == stored else b.as_dtype(x, real)
    scales = None
    for _ in range(b.integer(1, 3)):
        if scales is None or b.one_in(4):
            scales, attributes = _scales(b, x, real, stored)
        op_type, dtype = (
            ("DequantizeLinear", real) if x.dtype == stored else ("QuantizeLinear", stored)
        )
        x = b.emit(op_type, [x, *scales], x.shape, dtype, **attributes)
        if not attributes and b.one_in(2):
            x = after(b, b.pick(layout.STEPS), x)
            x = x if x.dtype == stored else b.as_dtype(x, real)
        elif x.rank > 1 and b.one_in(2):
            x = transposed(b, x, perm := b.permutation(x.rank))
            if "block_size" in attributes:
                scales = None
            elif attributes:
                attributes = {"axis": perm.index(attributes["axis"] % x.rank)}
