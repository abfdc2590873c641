"""Minimizing a sum of tables by eliminating one variable at a time, that of least degree first."""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from math import inf, prod

import numpy as np
from numpy.typing import NDArray

from .graph import strong_components
from .problem import InfeasibleError, check_deadline

#: No step fills a table with more cells than this.
MAX_CELLS = 1 << 14
#: The size of a variable that is never eliminated.
UNBOUNDED = MAX_CELLS + 1

Cells = NDArray[np.float64]
Scope = tuple[int, ...]
#: A table's number and its variables. The sum is over factors.
Factor = tuple[int, Scope]
#: The sizes of some axes, and the tables to add up, each with the axes that it spans.
Step = tuple[Scope, tuple[Factor, ...]]


class TableSum:
    """Equal tables share a number, so that work on a repeated layer is done once."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        #: Each is over one variable or two.
        self.factors: list[Factor] = []
        #: Pairs of variables that depend on each other in a way that no table describes.
        self.ties: list[Scope] = []
        #: Each is flat, in row-major order.
        self.tables: list[Cells] = []
        #: For each step so far, the table of minima and the places where they lie.
        self.minima: dict[Step, tuple[int, list[int]]] = {}
        self._numbers: dict[bytes, int] = {}

    def variable(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def table(self, cells: Sequence[float] | Cells) -> int:
        """The number of a table. Only the differences of its cells matter."""
        array = np.asarray(cells, np.float64)
        least = array[array.argmin()]
        if least == inf:
            raise InfeasibleError
        shifted = array - least if least else array
        number = self._numbers.setdefault(shifted.tobytes(), len(self.tables))
        if number == len(self.tables):
            self.tables.append(shifted)
        return number

    def minimize_last_axis(self, step: Step) -> tuple[int, list[int]]:
        shape, factors = step
        total = np.zeros(shape)
        for number, axes in factors:
            table = self.tables[number]
            if list(axes) != sorted(axes):
                order = sorted(range(len(axes)), key=axes.__getitem__)
                table = table.reshape([shape[axis] for axis in axes]).transpose(order)
            total += table.reshape([size if at in axes else 1 for at, size in enumerate(shape)])
        rows = total.reshape(-1, shape[-1])
        result = self.minima[step] = (self.table(rows.min(1)), rows.argmin(1).tolist())
        return result


class Elimination:
    """An order of elimination for tables over `scopes`, as far as it stays under the cap."""

    def __init__(self, total: TableSum, scopes: Iterable[Scope]) -> None:
        self._total = total
        count = len(total.sizes)
        self._neighbours: list[set[int]] = [set() for _ in range(count)]
        for scope in scopes:
            if len(scope) > 1:
                self._neighbours[scope[0]].add(scope[1])
                self._neighbours[scope[1]].add(scope[0])
        #: Each step's variables, the eliminated one last, and their sizes.
        self._steps: list[tuple[Scope, Scope]] = []
        #: The step that eliminates each variable, or `count` if none does.
        self._rank = [count] * count
        self._order()
        #: The variables that are too densely connected to go.
        self.left = [variable for variable, rank in enumerate(self._rank) if rank == count]

    def _order(self) -> None:
        neighbours, steps, rank = self._neighbours, self._steps, self._rank
        size_of = self._total.sizes.__getitem__
        count = len(neighbours)
        max_degree = MAX_CELLS.bit_length()
        # An entry is a degree and a variable in one integer, which compares faster than a pair.
        queue = [len(others) * count + variable for variable, others in enumerate(neighbours)]
        heapify(queue)
        while queue:
            degree, variable = divmod(heappop(queue), count)
            others = neighbours[variable]
            if rank[variable] < count or degree != len(others):
                continue
            if degree >= max_degree:
                return
            axes = (*sorted(others), variable)
            shape = tuple(map(size_of, axes))
            if prod(shape) <= MAX_CELLS:
                rank[variable] = len(steps)
                steps.append((axes, shape))
                for other in others:
                    theirs = neighbours[other]
                    theirs |= others
                    theirs.remove(other)
                    theirs.remove(variable)
                    if len(theirs) < max_degree:
                        heappush(queue, len(theirs) * count + other)

    def minimize(self, factors: Iterable[Factor], deadline: float) -> list[int]:
        """The best value of each variable, the lowest on a tie.

        Where a connected part has variables left, all of its variables get the part's label
        instead: a negative number. Raises TimeoutError past the deadline.
        """
        values = self._labels()
        total, sizes, rank_of = self._total, self._total.sizes, self._rank.__getitem__
        # A table waits for the first of its variables to go.
        buckets: list[list[Factor]] = [[] for _ in range(len(sizes) + 1)]
        for factor in factors:
            buckets[min(map(rank_of, factor[1]))].append(factor)
        done = []
        for (axes, shape), bucket in zip(self._steps, buckets, strict=False):
            if values[axes[-1]] < 0:
                continue
            axis_of = axes.index
            step = (shape, tuple([(table, tuple(map(axis_of, scope))) for table, scope in bucket]))
            if (result := total.minima.get(step)) is None:
                check_deadline(deadline)
                result = total.minimize_last_axis(step)
            rest = axes[:-1]
            done.append((axes[-1], rest, result[1]))
            if rest:
                buckets[min(map(rank_of, rest))].append((result[0], rest))
        for variable, rest, best in reversed(done):
            cell = 0
            for other in rest:
                cell = cell * sizes[other] + values[other]
            values[variable] = best[cell]
        return values

    def _labels(self) -> list[int]:
        labels = [0] * len(self._rank)
        if self.left:
            for label, part in enumerate(strong_components(self._neighbours, self.left)):
                for variable in part:
                    labels[variable] = ~label
            for axes, _ in reversed(self._steps):
                labels[axes[-1]] = labels[axes[0]]
        return labels
