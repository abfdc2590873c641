"""The ways to make classes of one family from the families below it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from math import inf
from operator import and_

#: A search that queues more states than this gives up.
MAX_STATES = 4_000

#: A set of one family's classes, a bit for each, for each value of a variable.
Masks = tuple[int, ...]
#: Classes of other families, each as the family's slot and the class's position in it.
Needs = frozenset[tuple[int, int]]
#: The bit of a node's class, its cost, and its children inside and outside the family.
LocalNode = tuple[int, float, int, Needs]
#: Indices of nodes, readers first. Of two nodes in one class, the later one counts.
Recipe = tuple[int, ...]


@dataclass(slots=True)
class Menu:
    """The recipes of a family: a row for each demand, and a column for each set of needs.

    If the demand alone settles the needs, there is one column, and `asks` goes by row.
    """

    width: int
    recipes: list[Recipe]
    #: Infinite where the row has no recipe with those needs.
    costs: list[float]
    #: Each slot that is read, what every column needs of it, and what each does if they differ.
    asks: list[tuple[int, int, Masks | None]]


def menu_of(nodes: Sequence[LocalNode], demands: Masks) -> Menu | None:
    """The menu for `demands`, or None if there are too many ways to meet one."""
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
    asked: dict[int, list[int]] = {}
    for needs, column in columns.items():
        for slot, position in needs:
            if slot not in asked:
                asked[slot] = [0] * len(columns)
            asked[slot][column] |= 1 << position
    asks = []
    for slot, masks in asked.items():
        common = reduce(and_, masks)
        asks.append((slot, common, tuple(masks) if common != max(masks) else None))
    return Menu(width, [cell[0] for cell in cells], [cell[1] for cell in cells], asks)


def _search(nodes: Sequence[LocalNode], demand: int) -> dict[Needs, tuple[Recipe, float]] | None:
    """Each way to make `demand` that no other beats in both cost and needs.

    This is Dijkstra's search backwards from the demand: a state is the classes still owed and
    the needs so far. A path lists nodes in an order that runs, so no recipe has a cycle.
    """
    found: dict[Needs, tuple[Recipe, float]] = {}
    settled: dict[int, list[Needs]] = {}
    queue: list[tuple[float, Recipe, int, Needs]] = [(0, (), demand, frozenset())]
    queued = 0
    while queue:
        cost, path, owed, needs = heappop(queue)
        if found and any(map(needs.issuperset, found)):
            continue
        if not owed:
            found[needs] = (path, cost)
            continue
        if owed not in settled:
            settled[owed] = [needs]
        elif any(map(needs.issuperset, settled[owed])):
            continue
        else:
            settled[owed].append(needs)
        for index, (makes, price, reads, extra) in enumerate(nodes):
            if makes & owed and not makes & reads:
                heappush(queue, (cost + price, (*path, index), owed ^ makes | reads, needs | extra))
                queued += 1
        if queued > MAX_STATES:
            return None
    return found
