"""Tests, comparisons and logic through one another, where a target lacks the model's own."""

from collections.abc import Iterator
from math import inf

from egraph.ir import DType

from .expressions import computed
from .language import CONTEXT, Rule, equality, has_dtype, lacks
from .ops import Context
from .terms import Tensor, constant, op

_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_OPPOSITE = {"less": "greater_equal", "less_equal": "greater"}


def logic(x: Tensor, y: Tensor, c: Tensor, d: DType, axis: int, keeps: bool) -> Iterator[Rule]:
    def expansion(name: str, left: Tensor, right: Tensor, *guards: object) -> Rule:
        return equality(name, left, right, lacks(left), *guards)

    # Only a NaN differs from itself.
    yield expansion("nan-as-comparison", op("is_nan", x), _not(op("equal", x, x)))
    is_inf = op("equal", op("abs", x), inf)
    yield expansion(
        "inf-as-comparison", op("is_inf", x), is_inf, has_dtype(x, "f16", "bf16", "f32", "f64")
    )

    for one, other in (*_MIRRORED.items(), *map(reversed, _MIRRORED.items())):
        yield expansion("mirror-comparison", op(one, x, y), op(other, y, x))
    # A NaN fails both a comparison and its opposite.
    is_integer = has_dtype(x, "integer")
    for one, other in (*_OPPOSITE.items(), *map(reversed, _OPPOSITE.items())):
        yield expansion("negate-comparison", op(one, x, y), _not(op(other, x, y)), is_integer)
    between = op("logical_and", op("greater_equal", x, y), op("greater_equal", y, x))
    yield expansion(
        "equal-as-ordering", op("equal", x, y), between, has_dtype(x, "integer", "float")
    )

    # PyTorch's also take numbers.
    is_truth, neither = has_dtype(x, "bool"), op("logical_and", _not(x), _not(y))
    yield expansion("or-as-and", op("logical_or", x, y), _not(neither), is_truth)
    yield expansion("xor-as-equal", op("logical_xor", x, y), _not(op("equal", x, y)), is_truth)

    # An integer has one zero and no NaN, so its sign is a difference of two truths.
    above, below = (op(kind, x, 0).cast(x.dtype) for kind in ("greater", "less"))
    yield expansion("sign-as-comparisons", op("sign", x), above - below, is_integer)

    # A device may have the cast and not what reads it. As a select it stays on the host with that.
    has_host = _has_fallback(CONTEXT)
    true, false = (constant(number, c, d) for number in (1, 0))
    on_host, is_index = (has_host, has_dtype(c, "bool")), has_dtype(c.cast(d), "i64")
    yield equality("count-as-select", c.cast(d), op("select", c, true, false), *on_host, is_index)
    yield equality("swap-choices", op("select", _not(c), x, y), op("select", c, y, x), *on_host)

    # A device may give an index that it cannot convert. It is the count of places before the first.
    for kind, extreme in (("argmax", "reduce_max"), ("argmin", "reduce_min")):
        index = op(kind, x, axis=axis, keepdims=keeps)
        axes = computed(_alone)(axis)
        is_best = op("equal", x, op(extreme, x, axes=axes, keepdims=True))
        is_before = op("equal", op("cumsum", is_best.cast("i64"), axis=axis), 0)
        count = op("reduce_sum", is_before.cast("i64"), axes=axes, keepdims=keeps)
        yield equality("index-as-count", index, count, has_host, is_integer)


def _not(x: Tensor) -> Tensor:
    return op("logical_not", x)


def _alone(axis: int) -> tuple[int]:
    return (axis,)


@computed
def _has_fallback(context: Context) -> bool:
    return context.has_fallback
