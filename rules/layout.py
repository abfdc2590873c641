"""Transposes and reshapes compose, cancel, and move through the ops that can take them."""

from collections.abc import Iterator, Sequence

from egraph.ir import Shape, geometry
from egraph.ir.geometry import Permutation, invert, permute

from .expressions import computed
from .language import CONTEXT, Operands, Rule, among, equal, equality, rearranging
from .ops import Context, Op, Original
from .permuting import permuted, reduced_first
from .terms import Tensor, applied, exactly


@rearranging
def layout(
    x: Tensor,
    y: Tensor,
    xs: Operands,
    f: Op,
    g: Original,
    p: Permutation,
    q: Permutation,
    s: Shape,
    t: Shape,
) -> Iterator[Rule]:
    yield equality("drop-identity-reshape", x.reshape(t), x, equal(t, x.shape))
    yield equality("merge-reshapes", x.reshape(s).reshape(t), x.reshape(t))
    yield equality("merge-transposes", x.transpose(p).transpose(q), x.transpose(_composed(p, q)))

    # Or a cast would go around a squeeze and its inverse for ever, making new tensors.
    yield equality("op-as-reshape", f(x, xs), x.reshape(f_shape := _new_shape(f)), _is(f_shape))

    # Moving an axis of size 1 leaves every element where it was.
    moved = x.transpose(p)
    yield equality("transpose-as-reshape", moved, x.reshape(moved.shape), _keeps_order(x.shape, p))

    yield equality("transpose-before-op", f(xs).transpose(p), _on_transposed(CONTEXT, f, xs, p))

    # To sink a transpose, write it after an op with its inverse, which the rule above hoists.
    there_and_back = g(xs).transpose(computed(invert)(p)).transpose(p)
    yield equality("transpose-after-op", g(xs), there_and_back, _sinking(g), among(p, _sinking(g)))

    yield equality(
        "transpose-after-reduction",
        f(x.transpose(p), xs),
        _reduced_first(CONTEXT, f, x, xs, p),
        _drops_axes(f),
    )
    late, early = x.reshape(t).transpose(p), _transpose_first(x.shape, t, p)
    yield equality("transpose-before-reshape", late, x.transpose(early).reshape(late.shape))

    twice = x.transpose(p).reshape(t).transpose(q)
    split, both = (_fused(x.shape, p, t, q, part) for part in (0, 1))
    once = x.reshape(split).transpose(both).reshape(twice.shape)
    yield equality("merge-transposes-around-reshape", twice, once)

    # A matrix has only one transpose.
    first, second = _flipped(f, "transpose_a"), _flipped(f, "transpose_b")
    yield equality("absorb-first-transpose", f(moved, xs), applied(first, x, xs), _is(first))
    yield equality(
        "absorb-second-transpose", f(y, moved, xs), applied(second, y, x, xs), _is(second)
    )


_composed = computed(permute)


@computed
def _is(value: object) -> bool:
    return value is not None


@computed
def _new_shape(f: Op) -> Shape | None:
    return f.move[1] if f.kind == "reshape" and f.move else None


@computed
def _keeps_order(shape: Shape | None, p: Permutation) -> bool:
    return shape is not None and len(shape) == len(p) and geometry.keeps_order(shape, p)


@computed
def _sinking(g: Original) -> Sequence[Permutation]:
    return g.sinking


@computed
def _on_transposed(context: Context, f: Op, xs: Operands, p: Permutation) -> Tensor | None:
    found = permuted(f.node, p, may_reorder_sums=context.may_reorder_sums)
    if found is None or "layout" in f.fixed:
        return None
    operands = [
        x
        if how is None
        else (x if how.aligned is None else x.reshape(how.aligned)).transpose(how.permutation)
        for x, how in zip(xs, found.arrangements, strict=True)
    ]
    return exactly(f.like(found.node), operands)


@computed
def _drops_axes(f: Op) -> bool:
    return not f.node.attributes.get("keepdims", True) and "layout" not in f.fixed


@computed
def _reduced_first(
    context: Context, f: Op, x: Tensor, xs: Operands, p: Permutation
) -> Tensor | None:
    found = reduced_first(f.node, p, may_reorder_sums=context.may_reorder_sums)
    return found and exactly(f.like(found[0]), x, xs).transpose(found[1])


@computed
def _transpose_first(source: Shape | None, t: Shape, p: Permutation) -> Permutation | None:
    if source is None or geometry.keeps_order(t, p):
        return None
    return geometry.transpose_first(source, t, p)


@computed
def _fused(
    source: Shape | None, p: Permutation, t: Shape, q: Permutation, part: int
) -> Shape | None:
    if source is None or len(source) != len(p):
        return None
    if geometry.keeps_order(source, p) or geometry.keeps_order(t, q):
        return None
    found = geometry.fuse(source, p, t, q)
    return found and found[part]


@computed
def _flipped(f: Op, flag: str) -> Op | None:
    if f.kind != "gemm" or flag not in f.node.attributes or "layout" in f.fixed:
        return None
    return f.with_attributes(**{flag: not f.node.attributes[flag]})
