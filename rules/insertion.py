"""Cast insertion: an op equals a variant of itself in other dtypes, between casts."""

from collections.abc import Iterator

from egglog import eq, i64, rule, set_, union

from rules import facts
from rules.facts import model_operands, model_value
from rules.language import Operands, Rule, Tensor, apply, dtype, equality, holders


def insertion(
    x: Tensor, y: Tensor, xs: Operands, op: i64, own: i64, other: i64, plan: i64, row: i64, k: i64
) -> Iterator[Rule]:
    written = apply(op, own, xs)
    variant = apply(op, other, xs.planned(plan))
    in_model = eq(xs).to(model_operands(row))

    # The wide result rounds, or wraps, to the one that the model computes.
    yield equality(
        "widen", written, variant.cast(own), in_model, facts.runs_wide(op, row, other, plan)
    )

    # Nothing is rounded, so the variant holds just the values that the model's op does.
    yield rule(
        eq(x).to(written),
        in_model,
        facts.runs_exactly(op, row, other, plan),
        eq(k).to(holders(x)),
        name="carry",
    ).then(union(x).with_(variant.cast(own)), set_(holders(variant)).to(k))

    # The model widened an op by hand, and rounds or wraps its result.
    yield equality(
        "narrow", written.cast(other), variant, in_model, facts.runs_narrow(op, row, other, plan)
    )

    for name, move in (("transpose", Tensor.transpose), ("reshape", Tensor.reshape)):
        yield equality(
            f"carry-{name}",
            move(y, k),
            move(y.cast(other), k).cast(own),
            eq(model_value(row)).to(move(y, k)),
            eq(own).to(dtype(y)),
            facts.carrier(row, other),
        )
