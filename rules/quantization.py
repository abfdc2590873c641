"""Quantizing and dequantizing with one scale for the whole tensor are conversions, like casts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from egraph.ir import NotEvaluableError, Shape
from egraph.ir.edit import converts_per_tensor
from egraph.ir.geometry import Permutation
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_node
from egraph.numerics.values import ValueSet

from .commutation import moves_first
from .expressions import computed
from .language import CONTEXT, Constant, Operands, Rule, array, equality, is_kind, rearranging
from .ops import Context, Op
from .terms import Tensor

#: A pair is tried on every integer in every channel, unless there are more than this.
_MOST_TRIALS = 1 << 22


@rearranging
def quantization(
    x: Tensor,
    y: Tensor,
    mask: Tensor,
    f: Op,
    g: Op,
    h: Op,
    scales: Operands,
    xs: Operands,
    p: Permutation,
    s: Shape,
    f_scale: Constant,
    f_zero: Constant,
    g_scale: Constant,
    g_zero: Constant,
) -> Iterator[Rule]:
    alike = _is_per_tensor(f)
    for name, guards, move in (
        ("transpose", [alike], lambda z: z.transpose(p)),
        ("reshape", [alike], lambda z: z.reshape(s)),
        ("layout", [alike, moves_first(g), _is_alone(f)], lambda z: g(z, xs)),
    ):
        late, early = f(move(x), scales), move(f(x, scales))
        yield equality(f"convert-before-{name}", late, early, *guards)
        yield equality(f"convert-after-{name}", early, late, *guards)

    # A rescale never reverses the order of two integers, so the extreme one stays the extreme.
    late, early = g(f(x, [f_scale])), f(g(x), [f_scale])
    is_extremum = _picks(g, "reduce_max", "reduce_min", "max_pool")
    keeps_order = is_kind(f, "rescale"), _keeps_order(f, f_scale)
    yield equality("rescale-after-extremum", late, early, is_extremum, *keeps_order)

    # Two operands that are rescaled alike can be chosen between first.
    h_of_y = h(y, [f_scale])
    for late, early, picks in (
        (g(f(x, [f_scale]), h_of_y), g(x, y), _picks(g, "maximum", "minimum")),
        (g(mask, f(x, [f_scale]), h_of_y), g(mask, x, y), _picks(g, "select")),
    ):
        guards = [picks, *keeps_order, _are_alike(f, h), is_kind(h, "rescale")]
        yield equality("rescale-after-choice", late, f(early, [f_scale]), *guards)

    # The other order rounds to the integers' grid, and never cancels.
    is_pair = _converts(f, "quantize"), _converts(g, "dequantize")
    for outer, inner in product(([f_scale], [f_scale, f_zero]), ([g_scale], [g_scale, g_zero])):
        undoes = _undoes(CONTEXT, f, g, *inner, *outer)
        yield equality("cancel-requantization", f(g(x, inner), outer), x, *is_pair, undoes)

    # A runtime deletes a pair that has one scale, so it needs no kernel for either.
    is_deleted = _is_deleted(CONTEXT, f, g)
    is_plain_pair = is_kind(f, "quantize"), is_kind(g, "dequantize")
    yield equality("cancel-requantization", f(g(x, scales), scales), x, *is_plain_pair, is_deleted)


@computed
def _is_per_tensor(f: Op) -> bool:
    return converts_per_tensor(f.node)


@computed
def _converts(f: Op, kind: str) -> bool:
    """A rescale can stand on either side."""
    if converts_per_tensor(f.node):
        return f.kind in (kind, "rescale")
    return f.kind == kind and "nonstandard" not in f.node.attributes


@computed
def _is_alone(f: Op) -> bool:
    """A slice or the like would part a fused conversion from its op."""
    return not f.pattern


@computed
def _picks(g: Op, *kinds: str) -> bool:
    return g.kind in kinds and "nonstandard" not in g.node.attributes


@computed
def _are_alike(f: Op, h: Op) -> bool:
    first, second = ((n.op, n.signature, n.attributes, n.fingerprint) for n in (f.node, h.node))
    return first == second


@computed
def _keeps_order(f: Op, multiplier: Constant) -> bool:
    """Whether it converts to no fewer bits, and all by one factor of zero or more."""
    node = f.node
    if not converts_per_tensor(node):
        return False
    return f.result.dtype.bits >= node.reads()[0].dtype.bits and array(multiplier).item() >= 0


@computed
def _is_deleted(context: Context, f: Op, g: Op) -> bool:
    is_alike = f.node.attributes == g.node.attributes and f.result.dtype is g.node.reads()[0].dtype
    return is_alike and context.lacks_only(f.node, g.node)


@computed
def _undoes(context: Context, f: Op, g: Op, *constants: Constant) -> bool:
    """Whether every integer comes back, by trying each."""
    dtype, arrays = f.result.dtype, list(map(array, constants))
    axis, channels = f.node.attributes.get("axis"), max(each.size for each in arrays)
    if dtype is not g.node.reads()[0].dtype or axis != g.node.attributes.get("axis"):
        return False
    if not dtype.is_integer or channels << dtype.bits > _MOST_TRIALS:
        return False
    every = np.arange(ValueSet.of(dtype).low, ValueSet.of(dtype).high + 1)
    integers = np.tile(every, (channels, 1)).reshape((1,) * (axis or 0) + (channels, -1))
    values, split = integers.astype(numpy_dtype(dtype)), g.arity - 1
    try:
        back = converted(context, f, converted(context, g, values, arrays[:split]), arrays[split:])
    except NotEvaluableError:
        return False
    return bool(np.array_equal(back, integers))


def converted(context: Context, f: Op, elements: Array, scales: Sequence[Array]) -> Array:
    """What the conversion makes of elements of any shape."""
    node, given = f.node, iter(scales)
    operands = [elements, *(next(given) if value else None for value in node.operands[1:])]
    unshaped = replace(node, results=[replace(node.result, shape=None)])
    return np.asarray(evaluate_node(unshaped, operands, context.program)[0])
