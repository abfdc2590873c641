"""An op that a target lacks, out of ops of other kinds."""

from collections.abc import Iterator

import numpy as np

from egraph.ir import DType, Role
from egraph.numerics.variants import half_quotient

from .expressions import computed
from .insertion import in_dtype
from .language import Operands, Rule, different, equality, has_dtype, is_kind, lacks
from .ops import Op, Original
from .terms import Tensor, constant, literal, op


def expansion(
    x: Tensor, y: Tensor, xs: Operands, f: Op, g: Original, low: int, high: int
) -> Iterator[Rule]:
    cast, is_lacking = g(x), _is_lacking_cast(g)
    one, zero = (constant(number, x, cast.dtype) for number in (1, 0))
    yield equality(
        "cast-as-select", cast, op("select", x, one, zero), is_lacking, has_dtype(x, "bool")
    )

    to_truth = is_lacking, has_dtype(cast, "bool")
    yield equality("cast-as-comparison", cast, op("logical_not", op("equal", x, 0)), *to_truth)
    # Only zero becomes zero in f32, which more targets can compare.
    is_nonzero = op("logical_not", op("equal", x.cast("f32"), 0))
    yield equality("cast-as-f32-comparison", cast, is_nonzero, *to_truth, has_dtype(x, "integer"))

    # Integers have no NaN and no -0 to think of.
    relu, clamp = op("relu", x), op("clamp", x, low=low, high=high)
    is_integer = has_dtype(x, "integer")
    yield equality("relu-as-maximum", relu, op("maximum", x, 0), lacks(relu), is_integer)
    yield equality("neg-as-product", -x, x * -1, lacks(-x), is_integer)
    absolute, is_signed = op("abs", x), has_dtype(x, "i8", "i16", "i32", "i64")
    yield equality("abs-as-maximum", absolute, op("maximum", x, -x), lacks(absolute), is_signed)
    bounded = op("minimum", op("maximum", x, constant(low, x)), constant(high, x))
    yield equality("clamp-as-extrema", clamp, bounded, lacks(clamp), is_integer)

    prelu, scaled = op("prelu", x, y), op("select", op("less", x, 0), x * y, x)
    yield equality("prelu-as-select", prelu, scaled, lacks(prelu), _broadcasts(prelu))

    yield equality(
        "nonzero-of-truth",
        f(x),
        f(x.cast("bool")),
        is_kind(f, "nonzero"),
        lacks(f(x)),
        different(x.dtype, DType.BOOL),
    )

    # The quotient keeps its rounding, and an f32 quantize divides it by one.
    quantize = f(x, y, xs)
    yield equality(
        "divide-before-quantize", quantize, _divided(f, x, y, xs), _is_half(f), lacks(quantize)
    )


@computed
def _is_lacking_cast(g: Original) -> bool:
    is_cast = g.op.node.op.kind.role is Role.CAST
    return is_cast and not g.is_legal and g.op.result.dtype is not g.op.node.reads()[0].dtype


@computed
def _broadcasts(prelu: Tensor) -> bool:
    """PyTorch's has a slope for each channel instead."""
    return bool(prelu.source.node.op.dialect == "onnx")


@computed
def _is_half(f: Op) -> bool:
    return half_quotient(f.node) is not None


@computed
def _divided(f: Op, x: Tensor, scale: Tensor, zero: Operands) -> Tensor | None:
    precision = half_quotient(f.node)
    divisor = precision and _spread(f, in_dtype(scale, precision), x)
    if precision is None or divisor is None:
        return None
    if "precision" in f.node.attributes:
        f = f.with_attributes(precision=DType.F32)
    return f((in_dtype(x, precision) / divisor).cast("f32"), _ones(scale), zero)


def _spread(f: Op, scale: Tensor, x: Tensor) -> Tensor | None:
    """The scale in a shape that broadcasts to `x`, if enough is known of the shapes."""
    attributes = f.node.attributes
    if "blocks" in attributes:
        axis, block = attributes["blocks"]
        if not (x.shape and isinstance(size := x.shape[axis], int)):
            return None
        return op("gather", scale, literal(np.arange(size) // block, DType.I64, ()), axis=axis)
    if scale.shape == ():
        return scale
    if "axis" in attributes and x.shape:
        trailing = (1,) * (len(x.shape) - 1 - attributes["axis"])
        return scale.reshape((*(scale.shape or (None,)), *trailing))
    return scale.reshape(()) if scale.shape == (1,) else None


def _ones(like: Tensor) -> Tensor:
    sizes = [size for size in like.shape or () if isinstance(size, int)]
    if like.shape is not None and len(sizes) == len(like.shape):
        return constant(np.ones(sizes), like, DType.F32)
    # Any truth values of the right shape will do.
    one = literal(1, DType.F32, like.shape or ())
    return op("select", op("equal", like, like), one, one)
