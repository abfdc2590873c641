"""Meeting a budget on the error at the least cost that a search finds.

Roundings add their errors in squares, roughly. So each group of like webs is rounded alone, the
error that it makes becomes a price on its webs, and one multiplier of those prices is bisected.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from math import fsum, inf
from typing import NamedTuple

from egraph.precision.choice import Choice
from egraph.precision.webs import Web

#: How many runs on one batch go to finding the groups that make the error.
RUNS = 64
#: How many choices are then measured on all batches, unless one comes this close to the budget.
_TRIALS, _CLOSE = 8, 0.92
#: The multipliers that are tried, as powers of two times a first guess.
_EXPONENTS = [step / 256 for step in range(-24 * 256, 24 * 256)]
#: By how much the shares within a group differ.
_SPREAD = 0.1
#: Ever finer labels, under each of which a web is like its twins in the repeated layers.
_LABELS: list[Callable[[Web], Hashable]] = [
    lambda web: frozenset(node.op.name for node in web.producers),
    lambda web: frozenset((node.op.name, at) for node, at in web.readers),
    lambda web: (web.values[0].likely_shape or ())[-1:],
]


def squared_errors(webs: Sequence[Web], error_of: Callable[[list[Web]], float]) -> dict[Web, float]:
    """Each web's share of the squared error. The groups that make most of it are split further."""
    order, runs = count(), 0
    groups: list[tuple[float, int, list[Web]]] = [(-inf, next(order), list(webs))]
    shares = dict.fromkeys(webs, 0.0)
    while groups and runs < RUNS:
        for group in _split(heapq.heappop(groups)[2]):
            squared, runs = error_of(group) ** 2, runs + 1
            # No two are equal, so that the webs of a group give way one at a time.
            for place, web in enumerate(group):
                shares[web] = squared / len(group) * (1 + _SPREAD * (0.5 - place / len(group)))
            if len(group) > 1:
                heapq.heappush(groups, (-squared, next(order), group))
    return shares


def _split(group: list[Web]) -> list[list[Web]]:
    """By the first label that tells some apart, or else into the earlier and the later half."""
    for label in _LABELS:
        parts: dict[Hashable, list[Web]] = {}
        for web in group:
            parts.setdefault(label(web), []).append(web)
        if len(parts) > 1:
            return list(parts.values())
    return [part for part in (group[: len(group) // 2], group[len(group) // 2 :]) if part]


class _Trial(NamedTuple):
    choice: Choice
    #: The squared error: as the sum of its webs' shares, and as it was measured.
    estimate: float
    measured: float


def within_budget(
    budget: float,
    shares: Mapping[Web, float],
    choose: Callable[[dict[Web, float]], Choice],
    error_of: Callable[[Choice], float],
) -> Choice:
    """The cheapest choice found whose measured error is within the budget, or else the widest."""
    loosest = choose({web: inf for web, share in shares.items() if share == inf})

    def estimate(choice: Choice) -> float:
        return fsum(shares[web] for web in choice.rounded)

    def priced(exponent: float) -> dict[Web, float]:
        rate = 2**exponent * (abs(loosest.saving) or 1.0) / budget**2
        return {web: share * rate for web, share in shares.items()}

    def cheapest(allowed: float) -> Choice:
        def fits(prices: dict[Web, float]) -> bool:
            return estimate(choose(prices)) <= allowed

        last = len(_EXPONENTS) - 1
        step = bisect_left(_EXPONENTS, True, 1, last, key=lambda exponent: fits(priced(exponent)))
        under, over = (choose(priced(_EXPONENTS[n])) for n in (step, step - 1))

        # A chain of ops pays for its casts only whole, so it gives way at once. Try it cut short.
        def cut_short(count: int) -> dict[Web, float]:
            staying = {*under.rounded, *over.rounded[: len(over.rounded) - count]}
            return {web: inf for web in shares if web not in staying}

        count = bisect_left(range(len(over.rounded)), True, key=lambda n: fits(cut_short(n)))
        return choose(cut_short(count))

    widest, goal = choose(dict.fromkeys(shares, inf)), budget**2
    below, above = _Trial(widest, estimate(widest), estimate(widest)), None
    for _ in range(_TRIALS):
        allowed = goal * (below.estimate / below.measured if below.measured else 1)
        if above:
            # The secant, kept away from both ends so that each trial narrows the gap.
            share = (goal - below.measured) / (above.measured - below.measured or 1)
            allowed = below.estimate + min(max(share, 0.2), 0.9) * (above.estimate - below.estimate)
        choice = cheapest(allowed)
        if choice.saving <= below.choice.saving:
            break
        trial = _Trial(choice, estimate(choice), error_of(choice) ** 2)
        below, above = (trial, above) if trial.measured <= goal else (below, trial)
        if _CLOSE * goal <= below.measured <= goal:
            break
    return below.choice
