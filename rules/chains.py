"""Cast-chain cancellation, only where no value can change."""

from collections.abc import Iterator

from egglog import eq, i64, ne

from rules.facts import direct_when
from rules.language import Rule, Tensor, dtype, dtype_after, equality, fits, fits_any


def chains(x: Tensor, y: Tensor, source: i64, mid: i64, out: i64, safe: i64) -> Iterator[Rule]:
    comes_back = eq(dtype(x)).to(dtype_after(out))
    is_direct = (eq(source).to(dtype(x)), direct_when(source, mid, out, safe), fits_any(x, safe))

    # Even within one dtype, a saturating cast changes an infinity.
    yield equality("drop-identity-cast", x.cast(out), x, comes_back, fits(x, out))

    yield equality("cancel-round-trip", x.cast(mid).cast(out), x, comes_back, *is_direct)

    yield equality(
        "merge-casts",
        x.cast(mid).cast(out),
        x.cast(out),
        ne(source).to(dtype_after(out)),
        *is_direct,
    )

    # The same equality from right to left, where the first cast is there to be shared.
    yield equality(
        "share-cast", x.cast(out), y.cast(out), eq(y).to(x.cast(mid)), ne(mid).to(out), *is_direct
    )
