"""Cast insertion: an op equals a variant of itself in other dtypes, between casts."""

from collections.abc import Iterator

from egraph.ir import DType, Value
from egraph.ir.edit import new_node
from egraph.numerics.extents import count_along_axes, extents_of
from egraph.numerics.float_formats import Special
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity

from .expressions import computed
from .language import CONTEXT, Operands, Rule, equality, rearranging
from .ops import Context, Op, Original
from .terms import Tensor, exactly, literal


@rearranging
def insertion(f: Original, xs: Operands, d: DType) -> Iterator[Rule]:
    # The wide result rounds, or wraps, to the one that the model computes.
    wider = Fidelity.WIDER
    yield equality("widen", f(xs), _variants(CONTEXT, f, xs, wider), _has_variants(f, wider))

    # Nothing is rounded, so the variant holds just the values that the model's op does.
    same = Fidelity.SAME
    yield equality("carry", f(xs), _variants(CONTEXT, f, xs, same), _has_variants(f, same))

    # The model widened an op by hand, and rounds or wraps its result.
    narrower = Fidelity.NARROWER
    yield equality(
        "narrow", f(xs).cast(d), _variants(CONTEXT, f, xs, narrower, d), _has_variants(f, narrower)
    )


@computed
def _has_variants(f: Original, fidelity: Fidelity) -> bool:
    return any(variant.fidelity is fidelity for variant in f.variants)


@computed
def _variants(
    context: Context, f: Original, xs: Operands, fidelity: Fidelity, only: DType | None = None
) -> Iterator[Tensor]:
    """Each variant on the cast operands: that which gives `only`, or all, cast back."""
    own = f.op.result
    for signature, its_fidelity in f.variants:
        if its_fidelity is fidelity and only in (None, signature.results[f.op.index]):
            operands = list(map(in_dtype, xs, filter(None, signature.operands)))
            variant = _with_own_limit(context, f, f.in_dtypes(signature, operands))
            if fidelity is Fidelity.SAME and own in f.sets:
                variant = variant.within(f.sets[own])
            elif own.dtype.is_integer and variant.dtype.is_float:
                variant = variant.within(f.sets[own].including(Special.NEGATIVE_ZERO))
            yield in_dtype(variant, only or own.dtype)


def _with_own_limit(context: Context, f: Original, variant: Tensor) -> Tensor:
    """Over no elements an extremum is the limit of its dtype, which lies further out in another."""
    node, whole = f.op.node, f.op.result.dtype.is_integer and ValueSet.of(f.op.result.dtype)
    kind = {"reduce_max": "maximum", "reduce_min": "minimum"}.get(f.op.kind)
    if not (kind and whole) or count_along_axes(node, extents_of(node.operands[0], f.sets)).low:
        return variant
    end = whole.low if kind == "maximum" else whole.high
    limit = literal(end, variant.dtype, variant.shape or ())
    operands = [Value("", x.dtype, x.shape) for x in (variant, limit)]
    bound = new_node(context.program, kind, operands, Value("", variant.dtype, variant.shape), None)
    return exactly(Op(bound, graph=f.op.graph), variant, limit)


def in_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else x.cast(dtype)
