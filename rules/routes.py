"""Routes: a cast that a target lacks goes by way of another dtype, if no value can change."""

from collections.abc import Iterator

from egglog import eq, i64, rule, union

from rules.facts import detour, direct_when
from rules.language import Rule, Tensor, overlap, typed_cast


def routes(
    x: Tensor, y: Tensor, source: i64, held: i64, mid: i64, out: i64, safe: i64
) -> Iterator[Rule]:
    yield rule(
        eq(held).to(typed_cast(y, x, out, source)),
        detour(source, mid, out),
        direct_when(source, mid, out, safe),
        overlap(held, safe),
        name="route-cast",
    ).then(union(y).with_(x.cast(mid).cast(out)))
