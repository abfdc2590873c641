"""What every family stands on: terms from rows, plans carried out, and facts about new terms."""

from collections.abc import Iterator

from egglog import eq, i64, rule, set_, subsume, union

from rules import facts
from rules.facts import model_operands, model_value
from rules.language import (
    IDENTITY,
    Operands,
    Rule,
    Tensor,
    apply,
    cons,
    dtype,
    dtype_after,
    holders,
    joined,
    nil,
    shape,
    typed_cast,
)


def loading(v: i64, a: i64, b: i64, c: i64) -> Iterator[Rule]:
    value, operand = model_value(v), model_value(a)
    yield rule(facts.value_row(v, a, b, c), name="load-value").then(
        set_(dtype(value)).to(a), set_(shape(value)).to(b), set_(holders(value)).to(c)
    )
    yield rule(facts.list_row(v, a, b), name="load-list").then(
        union(model_operands(v)).with_(cons(operand, model_operands(b))),
        union(model_operands(0)).with_(nil()),
    )
    yield rule(facts.joined_row(v, a, b), name="load-joined").then(
        union(model_operands(v)).with_(joined(model_operands(a), model_operands(b)))
    )
    for name, row, term in (
        ("leaf", facts.leaf_row(v), Tensor.leaf(v)),
        ("copy", facts.copy_row(v, a), operand),
        ("cast", facts.cast_row(v, a, b), operand.cast(b)),
        ("transpose", facts.transpose_row(v, a, b), operand.transpose(b)),
        ("reshape", facts.reshape_row(v, a, b), operand.reshape(b)),
        ("apply", facts.apply_row(v, a, b, c), apply(a, b, model_operands(c))),
    ):
        yield rule(row, name=f"load-{name}").then(union(value).with_(term))


def plans(
    x: Tensor, xs: Operands, ys: Operands, zs: Operands, plan: i64, rest: i64, a: i64, b: i64
) -> Iterator[Rule]:
    yield rule(eq(ys).to(nil().planned(plan)), name="plan-end").then(union(ys).with_(nil()))
    yield rule(
        eq(ys).to(joined(xs, zs).planned(plan)), facts.fork_step(plan, a, b), name="plan-fork"
    ).then(union(ys).with_(joined(xs.planned(a), zs.planned(b))))
    for name, step, head in (
        ("keep", facts.keep_step(plan, rest), x),
        ("cast", facts.cast_step(plan, a, rest), x.cast(a)),
        ("transpose", facts.transpose_step(plan, a, rest), x.transpose(a)),
        ("align", facts.align_step(plan, a, b, rest), x.reshape(a).transpose(b)),
    ):
        yield rule(eq(ys).to(cons(x, xs).planned(plan)), step, name=f"plan-{name}").then(
            union(ys).with_(cons(head, xs.planned(rest)))
        )


def identities(x: Tensor, y: Tensor) -> Iterator[Rule]:
    # Permutations that cancel leave this behind, and no other rule should ever see it.
    idle = x.transpose(IDENTITY)
    yield rule(eq(y).to(idle), name="drop-identity-transpose").then(
        union(y).with_(x), subsume(idle)
    )


def analysis(x: Tensor, y: Tensor, xs: Operands, a: i64, d: i64, held: i64) -> Iterator[Rule]:
    yield rule(eq(y).to(x.cast(a)), facts.dtype_holders(a, held), name="type-cast").then(
        set_(dtype(y)).to(dtype_after(a)), set_(holders(y)).to(held)
    )
    # A cast that changes no value passes on all that is known of them.
    yield rule(
        eq(y).to(x.cast(a)), eq(d).to(dtype(x)), eq(held).to(holders(x)), name="values-cast"
    ).then(set_(typed_cast(y, x, a, d)).to(held), set_(holders(y)).to(held * (held >> a & 1)))
    yield rule(eq(y).to(apply(a, d, xs)), facts.dtype_holders(d, held), name="type-apply").then(
        set_(dtype(y)).to(d), set_(holders(y)).to(held)
    )
    for name, moved in (("transpose", x.transpose(a)), ("reshape", x.reshape(a))):
        yield rule(
            eq(y).to(moved), eq(d).to(dtype(x)), eq(held).to(holders(x)), name=f"type-{name}"
        ).then(set_(dtype(y)).to(d), set_(holders(y)).to(held))
