"""Transposes and reshapes compose, cancel, and move through the ops that can take them."""

from collections.abc import Iterator

from egglog import eq, i64, ne, rule, set_, union

from rules import facts, questions
from rules.language import IDENTITY, Operands, Rule, Tensor, apply, cons, equality, operands, shape


def layout(
    x: Tensor,
    y: Tensor,
    xs: Operands,
    op: i64,
    other: i64,
    d: i64,
    p: i64,
    q: i64,
    r: i64,
    s: i64,
    t: i64,
    u: i64,
    v: i64,
) -> Iterator[Rule]:
    of_shape_s = eq(s).to(shape(x))

    yield rule(eq(y).to(x.cast(d)), of_shape_s, name="shape-cast").then(set_(shape(y)).to(s))
    yield rule(eq(y).to(x.reshape(s)), name="shape-reshape").then(set_(shape(y)).to(s))
    yield rule(eq(y).to(apply(op, d, xs)), facts.op_shape(op, s), name="shape-apply").then(
        set_(shape(y)).to(s)
    )
    yield rule(x.transpose(p), of_shape_s, name="ask-shape").then(
        questions.ask_permuted_shape(s, p)
    )
    yield rule(
        eq(y).to(x.transpose(p)),
        of_shape_s,
        questions.permuted_shape(s, p, t),
        name="shape-transpose",
    ).then(set_(shape(y)).to(t))

    yield equality("drop-identity-reshape", x.reshape(t), x, eq(t).to(shape(x)))
    yield equality("merge-reshapes", x.reshape(s).reshape(t), x.reshape(t))
    # Or a cast would go round a squeeze and its inverse for ever, making new tensors.
    yield equality(
        "op-as-reshape", apply(op, d, cons(x, xs)), x.reshape(s), facts.reshapes_to(op, s)
    )

    twice = x.transpose(p).transpose(q)
    yield rule(twice, name="ask-composed").then(questions.ask_composed(p, q))
    yield equality("cancel-transposes", twice, x, questions.composed(p, q, IDENTITY))
    yield equality(
        "merge-transposes",
        twice,
        x.transpose(r),
        questions.composed(p, q, r),
        ne(r).to(i64(IDENTITY)),
    )

    # Moving an axis of size 1 leaves every element where it was.
    yield equality(
        "transpose-as-reshape",
        x.transpose(p),
        x.reshape(t),
        of_shape_s,
        questions.keeps_order(s, p, t),
    )

    after_op = apply(op, d, xs).transpose(p)
    yield rule(after_op, name="ask-permuted-op").then(questions.ask_permuted_op(op, p))
    yield equality(
        "transpose-before-op",
        after_op,
        apply(other, d, xs.planned(r)),
        questions.permuted_op(op, p, other, r),
    )

    # To sink a transpose, write it after an op with its inverse, which the rule above hoists.
    value = facts.model_value(v)
    yield rule(facts.sinks(v, p, q), name="transpose-after-op").then(
        union(value).with_(value.transpose(q).transpose(p))
    )

    reduction = apply(op, d, cons(x.transpose(p), xs))
    yield rule(reduction, facts.drops_axes(op), name="ask-reduced-first").then(
        questions.ask_reduced_first(op, p)
    )
    yield equality(
        "transpose-after-reduction",
        reduction,
        apply(other, d, cons(x, xs)).transpose(q),
        questions.reduced_first(op, p, other, q),
    )

    after_reshape = x.reshape(t).transpose(p)
    yield rule(after_reshape, of_shape_s, name="ask-transpose-first").then(
        questions.ask_transpose_first(s, t, p)
    )
    yield equality(
        "transpose-before-reshape",
        after_reshape,
        x.transpose(q).reshape(u),
        of_shape_s,
        questions.transpose_first(s, t, p, q, u),
    )

    round_reshape = x.transpose(p).reshape(t).transpose(q)
    yield rule(round_reshape, of_shape_s, name="ask-fused").then(questions.ask_fused(s, p, t, q))
    yield equality(
        "merge-transposes-round-reshape",
        round_reshape,
        x.reshape(u).transpose(r).reshape(v),
        of_shape_s,
        questions.fused(s, p, t, q, u, r, v),
    )

    # A matrix has only one transpose.
    yield equality(
        "absorb-first-transpose",
        apply(op, d, cons(x.transpose(p), xs)),
        apply(other, d, cons(x, xs)),
        facts.flips_first(op, other),
    )
    yield equality(
        "absorb-second-transpose",
        apply(op, d, operands(y, x.transpose(p), rest=xs)),
        apply(other, d, operands(y, x, rest=xs)),
        facts.flips_second(op, other),
    )
