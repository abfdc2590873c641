"""Cast-chain cancellation, only where no value can change."""

from collections.abc import Iterator

from egglog import eq, i64, ne, rule, union

from rules.facts import direct_when
from rules.language import Rule, Tensor, dtype_after, equality, overlap, typed_cast


def chains(
    x: Tensor, y: Tensor, source: i64, held: i64, mid: i64, out: i64, safe: i64
) -> Iterator[Rule]:
    y_is_x_cast = eq(held).to(typed_cast(y, x, mid, source))
    is_direct = (y_is_x_cast, direct_when(source, mid, out, safe), overlap(held, safe))

    # Even within one dtype, a saturating cast changes an infinity.
    yield rule(
        y_is_x_cast,
        eq(source).to(dtype_after(mid)),
        overlap(held, i64(1) << mid),
        name="drop-identity-cast",
    ).then(union(y).with_(x))

    yield equality("cancel-round-trip", y.cast(out), x, eq(source).to(dtype_after(out)), *is_direct)

    yield equality(
        "merge-casts", y.cast(out), x.cast(out), ne(source).to(dtype_after(out)), *is_direct
    )

    # The same equality from right to left, where the first cast is there to be shared.
    yield equality("share-cast", x.cast(out), y.cast(out), ne(mid).to(out), *is_direct)
