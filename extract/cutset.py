"""Branch and bound over a cutset: the few variables, such as a mask's, that every layer reads.

They multiply the size of every table in an elimination. So each table of a cutset variable is
allowed its own best value of that variable, which gives a lower bound with no cutset in it. Where
the tables of a variable then disagree, its domain is split.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from heapq import heappop, heappush
from math import fsum, inf
from typing import NamedTuple

from .elimination import UNBOUNDED, Elimination, Factor, TableSum
from .problem import InfeasibleError, check_deadline

#: A variable of the cutset has at least this many tables.
MIN_TABLES = 8
MAX_CUTSET = 12
#: The search gives up after this many eliminations.
MAX_BOUNDS = 40

#: The values that each variable of the cutset may still take.
_Domains = dict[int, frozenset[int]]
#: A table with a column for each value of a cutset variable, and a row for each of the other.
_Matrix = tuple[tuple[float, ...], ...]


class _Minimum(NamedTuple):
    """The values of a cutset variable that are best in one table."""

    variable: int
    best: frozenset[int]
    #: Whether the table forbids all others.
    is_forced: bool


def minimize(total: TableSum, deadline: float) -> list[int]:
    """As `Elimination.minimize`, but a sum that a small cutset makes sparse is solved too."""
    plain = Elimination(total, total.ties + [scope for _, scope in total.factors])
    if plain.left and UNBOUNDED not in total.sizes:
        tables = Counter(variable for _, scope in total.factors for variable in scope)
        cutset = [variable for variable in plain.left if tables[variable] >= MIN_TABLES]
        if 0 < len(cutset) <= MAX_CUTSET and (values := _Search(total, cutset, deadline).run()):
            return values
    return plain.minimize(total.factors, deadline)


class _Search:
    def __init__(self, total: TableSum, cutset: list[int], deadline: float) -> None:
        self.total = total
        self.deadline = deadline
        self.whole = {variable: frozenset(range(total.sizes[variable])) for variable in cutset}
        # No table may lie within the cutset, so of two variables that share one, the later leaves.
        for _, scope in total.factors:
            if len(scope) > 1 and scope[0] in self.whole:
                self.whole.pop(scope[1], None)
        #: The factors that the cutset is no part of.
        self.outside: list[Factor] = []
        #: For each cutset variable and table, the variables that the table joins it to.
        self.neighbours: dict[tuple[int, _Matrix], list[int]] = {}
        groups: dict[tuple[int, int, bool], list[int]] = {}
        for table, scope in total.factors:
            if scope[0] in self.whole:
                other = scope[1] if len(scope) > 1 else total.variable(1)
                groups.setdefault((scope[0], table, True), []).append(other)
            elif scope[-1] in self.whole:
                groups.setdefault((scope[-1], table, False), []).append(scope[0])
            else:
                self.outside.append((table, scope))
        for (variable, table, is_first), others in groups.items():
            cells, size = total.tables[table], total.sizes[variable]
            rows = cells.reshape(size, -1).T if is_first else cells.reshape(-1, size)
            matrix = tuple(map(tuple, rows.tolist()))
            self.neighbours.setdefault((variable, matrix), []).extend(others)
        self.elimination = Elimination(total, (scope for _, scope in self.outside))

    def run(self) -> list[int] | None:
        if self.elimination.left:
            return None
        queue: list[tuple[float, int, _Domains, list[int]]] = []
        branches, bounds = [self.whole], 0
        # HiGHS is quick on a small problem, so that one gets fewer tries.
        allowed = min(MAX_BOUNDS, len(self.total.sizes) // 10)
        while bounds + len(branches) <= allowed:
            for domains in branches:
                bounds += 1
                with suppress(InfeasibleError):
                    bound, values = self._relax(domains)
                    heappush(queue, (bound, -bounds, domains, values))
            if not queue:
                raise InfeasibleError
            _, _, domains, values = heappop(queue)
            minima = list(self._minima(domains, values))
            agreed = dict(domains)
            for variable, best, _ in minima:
                agreed[variable] &= best
            if all(agreed.values()):
                for variable, common in agreed.items():
                    values[variable] = min(common)
                return values
            disputed = [minimum for minimum in minima if not agreed[minimum.variable]]
            forced = [minimum for minimum in disputed if minimum.is_forced]
            branches = list(_split(domains, forced or disputed[:1]))
        return None

    def _relax(self, domains: _Domains) -> tuple[float, list[int]]:
        check_deadline(self.deadline)
        total = self.total
        factors, offsets = list(self.outside), []
        for (variable, matrix), others in self.neighbours.items():
            cells = [min(map(row.__getitem__, domains[variable])) for row in matrix]
            table = total.table(cells)
            factors += [(table, (other,)) for other in others]
            offsets += [min(cells)] * len(others)
        values = self.elimination.minimize(factors, self.deadline)
        tables, sizes = total.tables, total.sizes
        paid = [
            tables[table][values[s[0]] * sizes[s[1]] + values[s[1]] if len(s) > 1 else values[s[0]]]
            for table, s in factors
        ]
        return fsum(paid + offsets), values

    def _minima(self, domains: _Domains, values: list[int]) -> Iterator[_Minimum]:
        for (variable, matrix), others in self.neighbours.items():
            for value in sorted(set(map(values.__getitem__, others))):
                row = matrix[value]
                least = min(map(row.__getitem__, domains[variable]))
                best = frozenset(choice for choice in domains[variable] if row[choice] == least)
                if rest := domains[variable] - best:
                    yield _Minimum(variable, best, all(row[choice] == inf for choice in rest))


def _split(domains: _Domains, minima: list[_Minimum]) -> Iterator[_Domains]:
    """The values that are best in every table, and for each those that it first leaves out."""
    for variable, best, _ in minima:
        if domains[variable] - best:
            yield {**domains, variable: domains[variable] - best}
        domains = {**domains, variable: domains[variable] & best}
        if not domains[variable]:
            return
    yield domains
