"""An i32 that f32 does not hold is `upper * RADIX + lower`, and f32 holds each of those.

For a target that computes on i32, but moves and compares only floats.
"""

from collections.abc import Iterator

import numpy as np

from egraph.ir import DType, Role
from egraph.numerics.values import ValueSet

from .expressions import computed
from .language import CONTEXT, Operands, Rule, equality
from .ops import Context, Original
from .terms import Tensor, constant

RADIX = 1 << 16
_HALF = ValueSet.on_grid(-RADIX, RADIX)
_ORDERINGS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def halves(x: Tensor, y: Tensor, xs: Operands, f: Original) -> Iterator[Rule]:
    yield equality("move-halves", f(xs), _moved(f, xs, f(xs)), _needs_halves(CONTEXT, f))
    yield equality(
        "compare-halves", f(x, y), _compared(f, x, y), _needs_halves(CONTEXT, f, *_ORDERINGS)
    )


@computed
def _needs_halves(context: Context, f: Original, *kinds: str) -> bool:
    """Whether an illegal op of these kinds, or else a layout op, has i32 data that f32 lacks."""
    node = f.op.node
    is_layout = node.op.kind.role is Role.LAYOUT
    if f.is_legal or not (f.op.kind in kinds if kinds else is_layout):
        return False
    data = [node.result] if is_layout else node.reads()
    return (
        all(value.dtype is DType.I32 for value in data)
        and len(node.results) == 1
        and node.attributes.keys().isdisjoint(("fill", "nonstandard"))
        and bool(node.data_positions())
        and not all(f.sets[value].fits(DType.F32) for value in data)
        and context.has_kernels(("add", "sub", "mul", "div"), DType.I32)
    )


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """By division, as only some formats can shift a signed integer without its sign."""
    if load := getattr(x.source, "load", None):
        lower = np.fmod(whole := load(), RADIX)
        return constant((whole - lower) // RADIX, x), constant(lower, x)
    upper = x / RADIX
    return upper, (x - upper * RADIX).within(_HALF)


@computed
def _moved(f: Original, xs: Operands, result: Tensor) -> Iterator[Tensor | tuple[Tensor, Tensor]]:
    node = f.op.node
    present = [at for at, value in enumerate(node.operands) if value]
    data = node.data_positions()
    parts = [_split(x) if at in data else (x, x) for at, x in zip(present, xs, strict=True)]
    upper, lower = (
        f.in_dtypes(node.signature, side).within(_HALF) for side in zip(*parts, strict=True)
    )
    yield upper * RADIX + lower
    # So that the next op need not split what was just joined.
    yield from zip(_split(result), (upper, lower), strict=True)


@computed
def _compared(f: Original, x: Tensor, y: Tensor) -> Tensor:
    """`x < y` is `(upper_x - upper_y) * RADIX < lower_y - lower_x`, which f32 holds."""
    (upper_x, lower_x), (upper_y, lower_y) = _split(x), _split(y)
    return f((upper_x - upper_y).cast("f32") * RADIX, (lower_y - lower_x).cast("f32"))
