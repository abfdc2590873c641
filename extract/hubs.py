"""Branch and bound over hubs: the few variables, such as a mask's, that every layer depends on.

Hubs multiply the size of every table in an elimination. So each table of a hub is allowed its
own best value of that hub, which gives a lower bound with no hub in it. Where the tables of a hub
then disagree, its values are split.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from heapq import heappop, heappush
from math import fsum, inf

from . import clock
from .elimination import UNBOUNDED, Elimination
from .problem import InfeasibleError
from .tables import TableSum, Term

#: A hub has at least this many tables.
MIN_TABLES = 8
MAX_HUBS = 12
#: The search gives up after this many eliminations.
MAX_BOUNDS = 40

#: The values that each hub may still take.
_Box = dict[int, frozenset[int]]
#: A table of a hub: for each value of the other variable, the cost of each value of the hub.
_Spoke = tuple[tuple[float, ...], ...]


def minimize(total: TableSum, deadline: float) -> list[int]:
    """As `Elimination.minimize`, but a sum that is dense only through its hubs is solved too."""
    plain = Elimination(total, total.ties + [scope for _, scope in total.terms])
    if plain.left and UNBOUNDED not in total.sizes:
        tables = Counter(variable for _, scope in total.terms for variable in scope)
        hubs = [variable for variable in plain.left if tables[variable] >= MIN_TABLES]
        if 0 < len(hubs) <= MAX_HUBS and (values := _Search(total, hubs, deadline).run()):
            return values
    return plain.minimize(total.terms, deadline)


class _Search:
    def __init__(self, total: TableSum, hubs: list[int], deadline: float) -> None:
        self.total = total
        self.deadline = deadline
        self.whole = {hub: frozenset(range(total.sizes[hub])) for hub in hubs}
        # Hubs may not share a table, so of two that do, the later one stays an ordinary variable.
        for _, scope in total.terms:
            if len(scope) > 1 and scope[0] in self.whole:
                self.whole.pop(scope[1], None)
        self.rim: list[Term] = []
        #: The other variables of the tables of each hub, grouped by table.
        self.spokes: dict[tuple[int, _Spoke], list[int]] = {}
        self._separate()
        self.elimination = Elimination(total, (scope for _, scope in self.rim))

    def _separate(self) -> None:
        total = self.total
        groups: dict[tuple[int, int, bool], list[int]] = {}
        for table, scope in total.terms:
            if scope[0] in self.whole:
                other = scope[1] if len(scope) > 1 else total.variable(1)
                groups.setdefault((scope[0], table, True), []).append(other)
            elif scope[-1] in self.whole:
                groups.setdefault((scope[-1], table, False), []).append(scope[0])
            else:
                self.rim.append((table, scope))
        for (hub, table, hub_first), others in groups.items():
            cells, size = tuple(total.tables[table].tolist()), total.sizes[hub]
            width = len(cells) // size
            spoke = tuple(
                cells[value::width] if hub_first else cells[value * size : (value + 1) * size]
                for value in range(width)
            )
            self.spokes.setdefault((hub, spoke), []).extend(others)

    def run(self) -> list[int] | None:
        if self.elimination.left:
            return None
        queue: list[tuple[float, int, _Box, list[int]]] = []
        boxes, bounds = [self.whole], 0
        # HiGHS is quick on a small problem, so that one gets fewer tries.
        allowed = min(MAX_BOUNDS, len(self.total.sizes) // 10)
        while bounds + len(boxes) <= allowed:
            for box in boxes:
                bounds += 1
                with suppress(InfeasibleError):
                    bound, values = self._relax(box)
                    heappush(queue, (bound, -bounds, box, values))
            if not queue:
                raise InfeasibleError
            _, _, box, values = heappop(queue)
            wishes = list(self._wishes(box, values))
            agreed = dict(box)
            for _, hub, wish in wishes:
                agreed[hub] &= wish
            if all(agreed.values()):
                for hub, best in agreed.items():
                    values[hub] = min(best)
                return values
            open_wishes = [wish for wish in wishes if not agreed[wish[1]]]
            boxes = list(_split(box, [w for w in open_wishes if w[0]] or open_wishes[:1]))
        return None

    def _relax(self, box: _Box) -> tuple[float, list[int]]:
        clock.check(self.deadline)
        total = self.total
        terms, offsets = list(self.rim), []
        for (hub, spoke), others in self.spokes.items():
            cells = [min(map(row.__getitem__, box[hub])) for row in spoke]
            table = total.table(cells)
            terms += [(table, (other,)) for other in others]
            offsets += [min(cells)] * len(others)
        values = self.elimination.minimize(terms, self.deadline)
        tables, sizes = total.tables, total.sizes
        paid = [
            tables[table][values[s[0]] * sizes[s[1]] + values[s[1]] if len(s) > 1 else values[s[0]]]
            for table, s in terms
        ]
        return fsum(paid + offsets), values

    def _wishes(self, box: _Box, values: list[int]) -> Iterator[tuple[bool, int, frozenset[int]]]:
        """The values of its hub that each table likes best, and whether it forbids the others."""
        for (hub, spoke), others in self.spokes.items():
            for value in sorted(set(map(values.__getitem__, others))):
                row = spoke[value]
                least = min(map(row.__getitem__, box[hub]))
                wish = frozenset(choice for choice in box[hub] if row[choice] == least)
                if rest := box[hub] - wish:
                    yield all(row[choice] == inf for choice in rest), hub, wish


def _split(box: _Box, wishes: list[tuple[bool, int, frozenset[int]]]) -> Iterator[_Box]:
    """The values that grant every wish, and for each wish those that it is the first to miss."""
    for _, hub, wish in wishes:
        if box[hub] - wish:
            yield {**box, hub: box[hub] - wish}
        box = {**box, hub: box[hub] & wish}
        if not box[hub]:
            return
    yield box
