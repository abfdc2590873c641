"""A cast works on each element alone, so it commutes with any op that only moves elements."""

from collections.abc import Iterator

from egglog import Unit, eq, function, i64, i64Like, rule, set_, union

from rules import facts
from rules.language import (
    Operands,
    Rule,
    Tensor,
    apply,
    cons,
    dtype_after,
    equality,
    joined,
    nil,
    operands,
    overlap,
    typed_cast,
)


@function(egg_fn="moved_from")
def moved_from(y: Tensor, op: i64Like, x: Tensor, rest: Operands) -> Unit:
    """Every element of `y` is one of `x`, which is the op's first operand."""


@function(egg_fn="concatenated")
def concatenated(xs: Operands) -> Unit:
    """All of these operands are data of one layout op."""


@function(egg_fn="unrounded", merge=lambda old, _: old)
def unrounded(xs: Operands, source: i64Like, conversion: i64Like) -> Operands:
    """A list in `source` that gives `xs` when each operand is rounded by the conversion."""


@function(egg_fn="rounded_head")
def rounded_head(xs: Operands, x: Tensor, source: i64Like, c: i64Like, rest: Operands) -> Unit:
    """The first of these concatenated operands is `x`, rounded by the conversion."""


def commutation(
    x: Tensor,
    y: Tensor,
    z: Tensor,
    xs: Operands,
    ys: Operands,
    zs: Operands,
    left: Operands,
    right: Operands,
    op: i64,
    d: i64,
    source: i64,
    c: i64,
    k: i64,
    bits: i64,
) -> Iterator[Rule]:
    for name, move in (("transpose", Tensor.transpose), ("reshape", Tensor.reshape)):
        yield equality(f"cast-before-{name}", move(x, k).cast(c), move(x.cast(c), k))
        yield equality(f"cast-after-{name}", move(x.cast(c), k), move(x, k).cast(c))

    yield equality(
        "cast-before-layout",
        apply(op, d, xs).cast(c),
        apply(op, dtype_after(c), xs.planned(k)),
        facts.cast_plan(op, c, bits, k),
        overlap(bits, i64(1) << d),
    )

    # Small steps keep egglog from joining every list with every cast.
    yield rule(eq(y).to(apply(op, d, cons(x, xs))), facts.moves_first(op), name="find-moves").then(
        moved_from(y, op, x, xs)
    )
    yield rule(
        moved_from(y, op, z, xs), eq(bits).to(typed_cast(z, x, c, source)), name="cast-after-layout"
    ).then(union(y).with_(apply(op, source, cons(x, xs)).cast(c)))

    yield rule(apply(op, d, xs), facts.moves_all(op), name="find-concat").then(concatenated(xs))
    yield rule(concatenated(cons(x, xs)), name="find-concat-tail").then(concatenated(xs))
    yield rule(concatenated(joined(xs, ys)), name="find-concat-parts").then(
        concatenated(xs), concatenated(ys)
    )
    # Casts that keep every value are left to `carry`: they would make the list ambiguous.
    yield rule(
        concatenated(xs),
        eq(xs).to(cons(y, ys)),
        eq(bits).to(typed_cast(y, x, c, source)),
        eq(bits >> c & 1).to(i64(0)),
        name="find-rounding",
    ).then(rounded_head(xs, x, source, c, ys))
    yield rule(rounded_head(xs, x, source, c, nil()), name="unround-last").then(
        set_(unrounded(xs, source, c)).to(operands(x))
    )
    yield rule(
        rounded_head(xs, x, source, c, ys), eq(zs).to(unrounded(ys, source, c)), name="unround-more"
    ).then(set_(unrounded(xs, source, c)).to(cons(x, zs)))
    yield rule(
        eq(xs).to(joined(ys, zs)),
        eq(left).to(unrounded(ys, source, c)),
        eq(right).to(unrounded(zs, source, c)),
        name="unround-parts",
    ).then(set_(unrounded(xs, source, c)).to(joined(left, right)))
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
