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
        self._terms: list[tuple[int, Scope] | None] = []
        self._terms_of: list[list[int]] = []
        self._tables: list[tuple[float, ...]] = []
        self._numbers: dict[tuple[float, ...], int] = {}
        self._cell_orders: dict[tuple[Scope, Scope], list[int]] = {}

    def variable(self, size: int) -> int:
        self._sizes.append(size)
        self._neighbours.append(set())
        self._terms_of.append([])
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
        for variable in scope:
            self._terms_of[variable].append(len(self._terms))
            neighbours = self._neighbours[variable]
            neighbours.update(scope)
            neighbours.remove(variable)
        self._terms.append((table, scope))

    def tie(self, first: int, second: int) -> None:
        """Make two variables depend on each other, in a way that no table describes."""
        self._neighbours[first].add(second)
        self._neighbours[second].add(first)

    def minimize(self, deadline: float) -> list[int]:
        """The best value of each variable, the lowest on a tie.

        Each variable of a connected part that is too dense gets the part's label instead: a
        negative number. Raises TimeoutError past the deadline.
        """
        steps = self._eliminate(deadline)
        sizes = self._sizes
        values = [0] * len(sizes)
        if len(steps) < len(sizes):
            left = set(range(len(sizes))).difference(step[0] for step in steps)
            for label, part in enumerate(strong_components(self._neighbours, sorted(left))):
                for variable in part:
                    values[variable] = ~label
        for variable, scope, best in reversed(steps):
            cell = 0
            for other in scope:
                if values[other] < 0:
                    values[variable] = values[other]
                    break
                cell = cell * sizes[other] + values[other]
            else:
                values[variable] = best[cell]
        return values

    def _eliminate(self, deadline: float) -> list[tuple[int, Scope, list[int]]]:
        """Each eliminated variable, its neighbours then, and its best value for each of theirs."""
        neighbours, terms, size_of = self._neighbours, self._terms, self._sizes.__getitem__
        count = len(neighbours)
        # An entry is a degree and a variable in one integer, which compares faster than a pair.
        queue = [len(others) * count + variable for variable, others in enumerate(neighbours)]
        heapify(queue)
        gone = [False] * count
        known: dict[_Step, tuple[int, list[int]]] = {}
        steps = []
        while queue:
            degree, variable = divmod(heappop(queue), count)
            if gone[variable] or degree != len(neighbours[variable]):
                continue
            if degree >= MAX_CELLS.bit_length():
                break
            scope = tuple(sorted(neighbours[variable]))
            axes = (*scope, variable)
            shape = tuple(map(size_of, axes))
            if prod(shape) > MAX_CELLS:
                continue
            summed = []
            for index in self._terms_of[variable]:
                if term := terms[index]:
                    terms[index] = None
                    summed.append((term[0], tuple(map(axes.index, term[1]))))
            step = (shape, tuple(summed))
            if (result := known.get(step)) is None:
                if monotonic() > deadline:
                    raise TimeoutError
                result = known[step] = self._compute(step)
            gone[variable] = True
            steps.append((variable, scope, result[1]))
            self.add(result[0], scope)
            for other in scope:
                neighbours[other].remove(variable)
                heappush(queue, len(neighbours[other]) * count + other)
        return steps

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
