"""A cast works on each element alone, so it commutes with any op that only moves elements."""

from collections.abc import Iterator

from egglog import eq, function, i64, i64Like, rule, set_

from rules import facts
from rules.language import (
    Operands,
    Rule,
    Tensor,
    apply,
    cons,
    dtype,
    dtype_after,
    equality,
    holders,
    nil,
    operands,
)


@function(egg_fn="unrounded", merge=lambda old, _: old)
def unrounded(xs: Operands, source: i64Like, conversion: i64Like) -> Operands:
    """A list in `source` that gives `xs` when each operand is rounded by the conversion."""


def commutation(
    x: Tensor,
    xs: Operands,
    ys: Operands,
    zs: Operands,
    op: i64,
    d: i64,
    source: i64,
    c: i64,
    k: i64,
) -> Iterator[Rule]:
    for name, move in (("transpose", Tensor.transpose), ("reshape", Tensor.reshape)):
        yield equality(f"cast-before-{name}", move(x, k).cast(c), move(x.cast(c), k))
        yield equality(f"cast-after-{name}", move(x.cast(c), k), move(x, k).cast(c))

    yield equality(
        "cast-before-layout",
        apply(op, d, xs).cast(c),
        apply(op, dtype_after(c), xs.planned(k)),
        facts.cast_plan(op, d, c, k),
    )

    from_source = eq(source).to(dtype(x))
    yield equality(
        "cast-after-layout",
        apply(op, d, cons(x.cast(c), xs)),
        apply(op, source, cons(x, xs)).cast(c),
        from_source,
        facts.moves_first(op),
    )

    # Casts that keep every value are left to `carry`: they would make the list ambiguous.
    rounds = (from_source, eq(holders(x) >> c & 1).to(i64(0)))
    yield rule(eq(xs).to(operands(x.cast(c))), *rounds, name="find-last-rounding").then(
        set_(unrounded(xs, source, c)).to(cons(x, nil()))
    )
    yield rule(
        eq(xs).to(cons(x.cast(c), ys)),
        *rounds,
        eq(zs).to(unrounded(ys, source, c)),
        name="find-roundings",
    ).then(set_(unrounded(xs, source, c)).to(cons(x, zs)))
    yield equality(
        "cast-after-concat",
        apply(op, d, xs),
        apply(op, source, ys).cast(c),
        eq(ys).to(unrounded(xs, source, c)),
        facts.moves_all(op),
    )

    yield equality(
        "shape-before-cast",
        apply(op, d, operands(x.cast(c))),
        apply(op, d, operands(x)),
        facts.reads_shape(op),
    )
