"""Minimizing a sum of cost tables over small variables, by eliminating one variable at a time."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import inf, prod
from operator import add
from time import monotonic

from extract.graph import strong_components
from extract.problem import InfeasibleError

#: No step fills a table with more cells than this.
MAX_CELLS = 1 << 14
#: The size of a variable that is never eliminated.
UNBOUNDED = MAX_CELLS + 1

Scope = tuple[int, ...]
#: The sizes of a step's variables, the eliminated one last, then each table and its axes.
_Step = tuple[Scope, tuple[tuple[int, Scope], ...]]


class TableSum:
    """A sum of tables. Equal tables share a number, so a repeated step is computed once."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._neighbours: list[set[int]] = []
        self._terms: list[tuple[int, Scope]] = []
        self._tables: list[tuple[float, ...]] = []
        self._numbers: dict[tuple[float, ...], int] = {}
        self._cell_orders: dict[tuple[Scope, Scope], list[int]] = {}

    def variable(self, size: int) -> int:
        self._sizes.append(size)
        self._neighbours.append(set())
        return len(self._sizes) - 1

    def table(self, cells: Sequence[float]) -> int:
        """The number of a table, in row-major order. Only the differences of its cells matter."""
        least = min(cells)
        if least == inf:
            raise InfeasibleError
        shifted = tuple([cell - least for cell in cells] if least else cells)
        number = self._numbers.setdefault(shifted, len(self._tables))
        if number == len(self._tables):
            self._tables.append(shifted)
        return number

    def add(self, table: int, scope: Scope) -> None:
        """Add a table over one variable or two."""
        if len(scope) > 1:
            self.tie(*scope)
        self._terms.append((table, scope))

    def tie(self, first: int, second: int) -> None:
        """Make two variables depend on each other."""
        self._neighbours[first].add(second)
        self._neighbours[second].add(first)

    def minimize(self, deadline: float) -> list[int]:
        """The best value of each variable, the lowest on a tie.

        Each variable of a connected part that is too dense gets the part's label instead: a
        negative number. Raises TimeoutError past the deadline.
        """
        order = self._order()
        sizes = self._sizes
        values = [0] * len(sizes)
        if len(order) < len(sizes):
            left = set(range(len(sizes))).difference(axes[-1] for axes, _ in order)
            for label, part in enumerate(strong_components(self._neighbours, sorted(left))):
                for variable in part:
                    values[variable] = ~label
            for axes, _ in reversed(order):
                values[axes[-1]] = values[axes[0]]
            order = [step for step in order if not values[step[0][-1]]]
        bests = self._eliminate(order, deadline)
        for (axes, _), best in zip(reversed(order), reversed(bests), strict=True):
            cell = 0
            for other in axes[:-1]:
                cell = cell * sizes[other] + values[other]
            values[axes[-1]] = best[cell]
        return values

    def _order(self) -> list[tuple[Scope, Scope]]:
        """Each step's variables and their sizes. The last one, of least degree, is eliminated."""
        neighbours, size_of = self._neighbours, self._sizes.__getitem__
        count = len(neighbours)
        # An entry is a degree and a variable in one integer, which compares faster than a pair.
        queue = [len(others) * count + variable for variable, others in enumerate(neighbours)]
        heapify(queue)
        gone = [False] * count
        order = []
        while queue:
            degree, variable = divmod(heappop(queue), count)
            others = neighbours[variable]
            if gone[variable] or degree != len(others):
                continue
            if degree >= MAX_CELLS.bit_length():
                break
            axes = (*sorted(others), variable)
            shape = tuple(map(size_of, axes))
            if prod(shape) <= MAX_CELLS:
                gone[variable] = True
                order.append((axes, shape))
                for other in others:
                    theirs = neighbours[other]
                    theirs |= others
                    theirs.remove(other)
                    theirs.remove(variable)
                    heappush(queue, len(theirs) * count + other)
        return order

    def _eliminate(self, order: list[tuple[Scope, Scope]], deadline: float) -> list[list[int]]:
        """For each step, its variable's best value for each value of the others."""
        rank = [len(order)] * len(self._sizes)
        for index, (axes, _) in enumerate(order):
            rank[axes[-1]] = index
        rank_of = rank.__getitem__
        # A table waits for the first of its variables to go. The last bucket is never opened.
        buckets: list[list[tuple[int, Scope]]] = [[] for _ in range(len(order) + 1)]
        for term in self._terms:
            buckets[min(map(rank_of, term[1]))].append(term)
        known: dict[_Step, tuple[int, list[int]]] = {}
        bests = []
        for (axes, shape), bucket in zip(order, buckets, strict=False):
            axis_of = axes.index
            step = (shape, tuple([(table, tuple(map(axis_of, scope))) for table, scope in bucket]))
            if (result := known.get(step)) is None:
                if monotonic() > deadline:
                    raise TimeoutError
                result = known[step] = self._compute(step)
            bests.append(result[1])
            if rest := axes[:-1]:
                buckets[min(map(rank_of, rest))].append((result[0], rest))
        return bests

    def _compute(self, step: _Step) -> tuple[int, list[int]]:
        shape, summed = step
        by_axes: dict[Scope, Sequence[float]] = {}
        for number, axes in summed:
            table = self._tables[number]
            by_axes[axes] = list(map(add, by_axes[axes], table)) if axes in by_axes else table
        total: list[float] = [0] * prod(shape)
        for axes, cells in by_axes.items():
            total = list(map(add, total, map(cells.__getitem__, self._cell_order(shape, axes))))
        rows = list(zip(*[iter(total)] * shape[-1], strict=True))
        least = list(map(min, rows))
        return self.table(least), list(map(tuple.index, rows, least))

    def _cell_order(self, shape: Scope, axes: Scope) -> list[int]:
        """For each cell of a table of `shape`, the cell that it reads in a table over `axes`."""
        order = self._cell_orders.get((shape, axes))
        if order is None:
            strides = {axis: prod(shape[a] for a in axes[i + 1 :]) for i, axis in enumerate(axes)}
            order = [0]
            for axis, size in enumerate(shape):
                offsets = [value * strides.get(axis, 0) for value in range(size)]
                order = [cell + offset for cell in order for offset in offsets]
            self._cell_orders[shape, axes] = order
        return order
