"""A sum of cost tables over small variables."""

from collections.abc import Sequence
from math import inf

import numpy as np
from numpy.typing import NDArray

from .problem import InfeasibleError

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
