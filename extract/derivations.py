"""Derivations: the ways to make classes of one component from the components below it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from math import inf
from operator import and_

#: A search that queues more states than this gives up.
MAX_STATES = 4_000

#: A set of one component's classes, a bit for each, for each value of a variable.
Masks = tuple[int, ...]
#: Classes of other components, each as the component's slot and the class's position in it.
Needs = frozenset[tuple[int, int]]
#: The bit of a node's class, its cost, and its children inside and outside the component.
LocalNode = tuple[int, float, int, Needs]
#: Indices of nodes, readers first. Of two nodes in one class, the later one counts.
Derivation = tuple[int, ...]


@dataclass(slots=True)
class Derivations:
    """A row for each demand, and a column for each set of needs.

    If the demand alone settles the needs, there is one column, and `needs` goes by row.
    """

    width: int
    cells: list[Derivation]
    #: Infinite where the row has no derivation with those needs.
    costs: list[float]
    #: Each slot that is read, what every column needs of it, and what each does if they differ.
    needs: list[tuple[int, int, Masks | None]]


def derive(nodes: Sequence[LocalNode], demands: Masks) -> Derivations | None:
    """The derivations of `demands`, or None if there are too many ways to meet one."""
    rows = {}
    columns: dict[Needs, int] = {}
    for demand in dict.fromkeys(demands):
        if (row := _search(nodes, demand)) is None:
            return None
        rows[demand] = row
        for needs in sorted(row, key=row.__getitem__):
            columns.setdefault(needs, len(columns))
    if len(columns) == len(demands) and all(len(row) == 1 for row in rows.values()):
        width, cells = 1, [cell for row in rows.values() for cell in row.values()]
    else:
        width = len(columns)
        cells = [rows[demand].get(needs, ((), inf)) for demand in demands for needs in columns]
    needed: dict[int, list[int]] = defaultdict(lambda: [0] * len(columns))
    for needs, column in columns.items():
        for slot, position in needs:
            needed[slot][column] |= 1 << position
    by_slot = []
    for slot, masks in needed.items():
        common = reduce(and_, masks)
        by_slot.append((slot, common, tuple(masks) if common != max(masks) else None))
    return Derivations(width, [cell[0] for cell in cells], [cell[1] for cell in cells], by_slot)


def _search(
    nodes: Sequence[LocalNode], demand: int
) -> dict[Needs, tuple[Derivation, float]] | None:
    """Each way to make `demand` that no other beats in both cost and needs.

    This is Dijkstra's search backwards from the demand: a state is the classes still owed and
    the needs so far. A path lists nodes in an order that runs, so no derivation has a cycle.
    """
    found: dict[Needs, tuple[Derivation, float]] = {}
    settled: dict[int, list[Needs]] = defaultdict(list)
    queue: list[tuple[float, Derivation, int, Needs]] = [(0, (), demand, frozenset())]
    queued = 0
    while queue:
        cost, path, owed, needs = heappop(queue)
        if found and any(map(needs.issuperset, found)):
            continue
        if not owed:
            found[needs] = (path, cost)
            continue
        if any(map(needs.issuperset, settled[owed])):
            continue
        settled[owed].append(needs)
        for index, (makes, price, reads, extra) in enumerate(nodes):
            if makes & owed and not makes & reads:
                heappush(queue, (cost + price, (*path, index), owed ^ makes | reads, needs | extra))
                queued += 1
        if queued > MAX_STATES:
            return None
    return found
