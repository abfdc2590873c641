"""A sum of cost tables over small variables."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from math import inf, prod
from operator import add

from extract.problem import InfeasibleError

Scope = tuple[int, ...]
#: A table's number and its variables.
Term = tuple[int, Scope]
#: The sizes of some axes, and the tables to add up, each with the axes that it spans.
Step = tuple[Scope, tuple[Term, ...]]


class TableSum:
    """Equal tables share a number, so that work on a repeated layer is done once."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        #: Each is over one variable or two.
        self.terms: list[Term] = []
        #: Pairs of variables that depend on each other in a way that no table describes.
        self.ties: list[Scope] = []
        self.tables: list[tuple[float, ...]] = []
        #: For each step so far, the table of minima and the places where they lie.
        self.minima: dict[Step, tuple[int, list[int]]] = {}
        self._numbers: dict[tuple[float, ...], int] = {}
        self._cell_orders: dict[tuple[Scope, Scope], list[int]] = {}

    def variable(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def table(self, cells: Sequence[float]) -> int:
        """The number of a table, in row-major order. Only the differences of its cells matter."""
        least = min(cells)
        if least == inf:
            raise InfeasibleError
        shifted = tuple([cell - least for cell in cells] if least else cells)
        number = self._numbers.setdefault(shifted, len(self.tables))
        if number == len(self.tables):
            self.tables.append(shifted)
        return number

    def minimize_last_axis(self, step: Step) -> tuple[int, list[int]]:
        shape, terms = step
        by_axes: dict[Scope, Sequence[float]] = {}
        for number, axes in terms:
            table = self.tables[number]
            by_axes[axes] = list(map(add, by_axes[axes], table)) if axes in by_axes else table
        total: Iterator[float] = repeat(0, prod(shape))
        for axes, cells in by_axes.items():
            total = map(add, total, map(cells.__getitem__, self._cell_order(shape, axes)))
        rows = list(zip(*[total] * shape[-1], strict=True))
        least = list(map(min, rows))
        result = self.minima[step] = (self.table(least), list(map(tuple.index, rows, least)))
        return result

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
