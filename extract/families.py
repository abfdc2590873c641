"""Exact extraction in linear time, for e-graphs whose families are small and loosely coupled.

From the roots down, each family learns what its readers may demand of it, and finds its recipes.
Where recipes differ in what they need from below, the family becomes a variable. Variable
elimination then picks the recipes. What is too large for this is handed back, part by part.
No cost may be negative.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import compress
from math import inf
from operator import not_, or_
from typing import NamedTuple

from . import clock
from .elimination import UNBOUNDED
from .graph import Choice, Graph
from .hubs import minimize
from .problem import InfeasibleError, Problem
from .recipes import LocalNode, Masks, Menu, menu_of
from .tables import TableSum

#: A family with more nodes, or more possible demands, is not searched.
MAX_NODES = 256
MAX_DEMANDS = 64

#: Variables, and the classes of one family that each of their values needs.
_Askers = dict[int, Masks]


class Part(NamedTuple):
    """An independent piece of a problem, and the number in the whole of each of its nodes."""

    problem: Problem
    nodes: list[int]


def solve_whole(problem: Problem, deadline: float) -> Choice | None:
    """The optimal choice, or None at the first sign that a part would be left."""
    leaves, rest = _without_free_leaves(problem)
    solver = _Solver(Graph(rest), deadline)
    if any(solver.descend()) or solver.choose():
        return None
    return solver.choice | leaves


def solve_most(problem: Problem, deadline: float) -> tuple[Choice, list[Part]]:
    """The parts that are left, and the optimal choice outside them."""
    solver = _Solver(Graph(problem), deadline)
    for index, nodes, askers in solver.descend():
        solver.give_up(index, nodes, askers)
    left = solver.choose()
    return solver.choice, [solver.part(families) for families in left]


def _without_free_leaves(problem: Problem) -> tuple[Choice, Problem]:
    """Inputs and constants cost nothing, and their edges would tie all their readers together."""
    children = problem.node_children
    costless = list(compress(range(len(children)), map(not_, problem.node_cost)))
    first = {problem.node_class[node]: node for node in reversed(costless)}
    leaves = {member: node for member, node in first.items() if not children[node]}
    untouched = set(leaves).isdisjoint
    rows = [
        row if untouched(row) else tuple([c for c in row if c not in leaves]) for row in children
    ]
    return leaves, replace(problem, node_children=rows)


class _Solver:
    def __init__(self, graph: Graph, deadline: float) -> None:
        self.graph = graph
        self.deadline = deadline
        self.choice: Choice = {}
        self.sum = TableSum()
        #: The variable with one value, which stands in where nothing is left to decide.
        self.fixed = self.sum.variable(1)
        #: For each family, the classes that every choice demands.
        self.sure = [0] * len(graph.families)
        for root in graph.problem.roots:
            self.sure[graph.family_of[root]] |= 1 << graph.position[root]
        self.required = graph.required()
        self.askers: defaultdict[int, _Askers] = defaultdict(dict)
        #: Each undecided family, its nodes and menu, and the variables for the row and column.
        self.undecided: list[tuple[int, list[int], Menu | None, int, int]] = []
        self.menus: dict[tuple[object, ...], tuple[Menu, int] | None] = {}
        self.covers: dict[tuple[Masks, Masks], int] = {}

    def descend(self) -> Iterator[tuple[int, list[int], _Askers]]:
        """Visit the families, readers first. Yields those that are too large to search."""
        graph, sure, askers, choice = self.graph, self.sure, self.askers, self.choice
        families, nodes_of = graph.families, graph.nodes
        family_of, position = graph.family_of, graph.position
        children = graph.problem.node_children
        required = self.required
        for index in reversed(range(len(families))):
            family = families[index]
            if len(family) > 1:
                nodes = sorted([node for member in family for node in nodes_of[member]])
            else:
                nodes = nodes_of[family[0]]
                sure[index] |= required[index]
            if len(nodes) == 1 and sure[index] and family[0] not in children[nodes[0]]:
                choice[family[0]] = nodes[0]
                for child in children[nodes[0]]:
                    sure[family_of[child]] |= 1 << position[child]
            elif sure[index] or index in askers:
                unsure = ~sure[index]
                asking = {v: m for v, m in askers.pop(index, {}).items() if reduce(or_, m) & unsure}
                if not self._visit(index, nodes, asking):
                    yield index, nodes, asking

    def _visit(self, index: int, nodes: list[int], askers: _Askers) -> bool:
        clock.check(self.deadline)
        sure, fixed = self.sure, self.fixed
        demands = _demands(sure[index], askers, self.required[index])
        slots = {index: 0}
        if not (demands and (found := self._menu(nodes, demands, slots))):
            return False
        menu, table = found
        if len(askers) > 1:
            row = self.sum.variable(len(demands))
            for variable, masks in askers.items():
                self.sum.terms.append((self._cover(masks, demands), (variable, row)))
        else:
            row = next(iter(askers), fixed)
        column = self.sum.variable(menu.width) if menu.width > 1 else fixed
        if row == column:
            self._take(nodes, menu, 0)
        else:
            scope = (column,) if row == fixed else (row,) if column == fixed else (row, column)
            self.sum.terms.append((table, scope))
            self.undecided.append((index, nodes, menu, row, column))
        read = list(slots)
        for slot, common, differing in menu.asks:
            sure[read[slot]] |= common
            if differing:
                self._ask(read[slot], row if column == fixed else column, differing)
        return True

    def _ask(self, index: int, variable: int, masks: Masks) -> None:
        askers = self.askers[index]
        if variable in askers:
            masks = tuple(map(or_, masks, askers[variable]))
        askers[variable] = masks

    def _menu(
        self, nodes: list[int], demands: Masks, slots: dict[int, int]
    ) -> tuple[Menu, int] | None:
        """A menu and its table, found once for all families alike. Fills in the slots."""
        if len(nodes) > MAX_NODES:
            return None
        problem, family_of, position = self.graph.problem, self.graph.family_of, self.graph.position
        owner, children, costs = problem.node_class, problem.node_children, problem.node_cost
        description: list[object] = [demands]
        for node in nodes:
            description += (None, position[owner[node]], costs[node])
            for child in children[node]:
                description += (slots.setdefault(family_of[child], len(slots)), position[child])
        key = tuple(description)
        if found := self.menus.get(key):
            return found
        if key in self.menus:
            return None
        local: list[LocalNode] = []
        for node in nodes:
            reads, needs = 0, []
            for child in children[node]:
                if slot := slots[family_of[child]]:
                    needs.append((slot, position[child]))
                else:
                    reads |= 1 << position[child]
            local.append((1 << position[owner[node]], costs[node], reads, frozenset(needs)))
        menu = menu_of(local, demands)
        if menu and not menu.width:
            raise InfeasibleError
        found = self.menus[key] = (menu, self.sum.table(menu.costs)) if menu else None
        return found

    def _cover(self, masks: Masks, demands: Masks) -> int:
        """The table that forbids a demand which leaves out what an asker needs."""
        if (table := self.covers.get((masks, demands))) is None:
            cells = [inf if mask & ~demand else 0 for mask in masks for demand in demands]
            table = self.covers[masks, demands] = self.sum.table(cells)
        return table

    def give_up(self, index: int, nodes: list[int], askers: _Askers) -> None:
        graph = self.graph
        variable = self.sum.variable(UNBOUNDED)
        self.sum.ties += [(asker, variable) for asker in askers]
        self.undecided.append((index, nodes, None, variable, self.fixed))
        for child in {child for node in nodes for child in graph.problem.node_children[node]}:
            if graph.family_of[child] != index:
                # Any subset of the children may be needed, so each has an asker of its own.
                asker = self.sum.variable(2)
                self.sum.ties.append((variable, asker))
                self._ask(graph.family_of[child], asker, (0, 1 << graph.position[child]))

    def _take(self, nodes: list[int], menu: Menu, cell: int) -> None:
        owner = self.graph.problem.node_class
        for step in menu.recipes[cell]:
            self.choice[owner[nodes[step]]] = nodes[step]

    def choose(self) -> list[list[int]]:
        """Decide what elimination can, and return the families of each part that is left."""
        values = minimize(self.sum, self.deadline)
        left = defaultdict(list)
        for index, nodes, menu, row, column in self.undecided:
            label = min(values[row], values[column])
            if menu and label >= 0:
                self._take(nodes, menu, values[row] * menu.width + values[column])
            else:
                left[label].append(index)
        return list(left.values())

    def part(self, families: list[int]) -> Part:
        graph, problem = self.graph, self.graph.problem

        def is_sure(member: int) -> bool:
            return bool(self.sure[graph.family_of[member]] >> graph.position[member] & 1)

        members = [member for index in families for member in graph.families[index]]
        number = {member: index for index, member in enumerate(members)}
        # What is sure is made anyway. No recipe needs any other class outside the part.
        nodes = sorted(
            node
            for member in members
            for node in graph.nodes[member]
            if all(child in number or is_sure(child) for child in problem.node_children[node])
        )
        piece = Problem(
            len(members),
            tuple(number[problem.node_class[node]] for node in nodes),
            tuple(tuple(number[c] for c in problem.node_children[n] if c in number) for n in nodes),
            tuple(problem.node_cost[node] for node in nodes),
            tuple(number[member] for member in members if is_sure(member)),
        )
        return Part(piece, nodes)


def _demands(sure: int, askers: _Askers, required: bool) -> Masks | None:
    """What may be demanded of a family, or None if too much. One asker's order is kept."""
    if len(askers) == 1:
        [masks] = askers.values()
        return tuple([sure | mask for mask in masks])
    unions: Masks = (sure,)
    for masks in askers.values():
        unions = tuple(dict.fromkeys([union | mask for union in unions for mask in masks]))
        if len(unions) > MAX_DEMANDS:
            return None
    return tuple(filter(None, unions)) if required else unions
