"""Routes: a cast that a target lacks goes by way of another dtype, if no value can change."""

from collections.abc import Iterator

from egglog import eq, i64

from rules.facts import detour, direct_when
from rules.language import Rule, Tensor, dtype, equality, fits_any


def routes(x: Tensor, source: i64, mid: i64, out: i64, safe: i64) -> Iterator[Rule]:
    yield equality(
        "route-cast",
        x.cast(out),
        x.cast(mid).cast(out),
        eq(source).to(dtype(x)),
        detour(source, mid, out),
        direct_when(source, mid, out, safe),
        fits_any(x, safe),
    )
