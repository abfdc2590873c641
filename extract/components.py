"""Exact extraction in linear time, where strong components are small and loosely coupled.

From the roots down, each component learns what its readers may demand of it, and finds its
derivations. Where they differ in what they need from below, the component becomes a variable.
Variable elimination then picks among them. What is too large for this is handed back, part by
part. No cost may be negative.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from math import inf
from operator import or_

from .cutset import minimize
from .derivations import Derivations, LocalNode, Masks, derive
from .elimination import UNBOUNDED, TableSum
from .graph import Choice, Graph
from .problem import InfeasibleError, Problem, check_deadline

#: A component with more nodes, or more possible demands, is not searched.
MAX_NODES = 256
MAX_DEMANDS = 64

#: Variables, and the classes of one component that each of their values needs.
_Readers = dict[int, Masks]
#: An independent piece of a problem, and the number in the whole of each of its nodes.
Part = tuple[Problem, list[int]]


def solve_whole(problem: Problem, deadline: float) -> Choice | None:
    """The optimal choice, or None at the first sign that a part would be left."""
    solver = _Solver(Graph(problem), deadline)
    return None if any(solver.descend()) or solver.choose() else solver.choice


def solve_most(problem: Problem, deadline: float) -> tuple[Choice, list[Part]]:
    """The parts that are left, and the optimal choice outside them."""
    solver = _Solver(Graph(problem), deadline)
    for index, nodes, readers in solver.descend():
        solver.give_up(index, nodes, readers)
    left = solver.choose()
    return solver.choice, [solver.part(components) for components in left]


class _Solver:
    def __init__(self, graph: Graph, deadline: float) -> None:
        self.graph, self.deadline = graph, deadline
        self.choice: Choice = {}
        self.sum = TableSum()
        #: The variable with one value, which stands in where nothing is left to decide.
        self.fixed = self.sum.variable(1)
        #: For each component, the classes that every choice demands.
        self.sure = [0] * len(graph.components)
        for root in graph.problem.roots:
            self.sure[graph.component_of[root]] |= 1 << graph.position[root]
        self.required = graph.required()
        self.readers: defaultdict[int, _Readers] = defaultdict(dict)
        #: Each undecided component, its nodes and derivations, and the row and column variables.
        self.undecided: list[tuple[int, list[int], Derivations | None, int, int]] = []
        self.derived: dict[tuple[object, ...], tuple[Derivations, int] | None] = {}
        self.covers: dict[tuple[Masks, Masks], int] = {}

    def descend(self) -> Iterator[tuple[int, list[int], _Readers]]:
        """Visit the components, readers first. Yields those that are too large to search."""
        graph, sure, readers, choice = self.graph, self.sure, self.readers, self.choice
        components, nodes_of = graph.components, graph.nodes
        component_of, position = graph.component_of, graph.position
        children = graph.problem.node_children
        required = self.required
        for index in reversed(range(len(components))):
            component = components[index]
            if len(component) > 1:
                nodes = sorted([node for member in component for node in nodes_of[member]])
            else:
                nodes = nodes_of[component[0]]
                sure[index] |= required[index]
            if len(nodes) == 1 and sure[index] and component[0] not in children[nodes[0]]:
                choice[component[0]] = nodes[0]
                for child in children[nodes[0]]:
                    sure[component_of[child]] |= 1 << position[child]
            elif sure[index] or index in readers:
                unsure = ~sure[index]
                open_readers = {
                    v: m for v, m in readers.pop(index, {}).items() if reduce(or_, m) & unsure
                }
                if not self._visit(index, nodes, open_readers):
                    yield index, nodes, open_readers

    def _visit(self, index: int, nodes: list[int], readers: _Readers) -> bool:
        check_deadline(self.deadline)
        sure, fixed = self.sure, self.fixed
        demands = _demands(sure[index], readers, self.required[index])
        slots = {index: 0}
        if not (demands and (found := self._derive(nodes, demands, slots))):
            return False
        derivations, table = found
        if len(readers) > 1:
            row = self.sum.variable(len(demands))
            for variable, masks in readers.items():
                self.sum.factors.append((self._cover(masks, demands), (variable, row)))
        else:
            row = next(iter(readers), fixed)
        column = self.sum.variable(derivations.width) if derivations.width > 1 else fixed
        if row == column:
            self._take(nodes, derivations, 0)
        else:
            scope = (column,) if row == fixed else (row,) if column == fixed else (row, column)
            self.sum.factors.append((table, scope))
            self.undecided.append((index, nodes, derivations, row, column))
        read = list(slots)
        for slot, common, differing in derivations.needs:
            sure[read[slot]] |= common
            if differing:
                self._demand(read[slot], row if column == fixed else column, differing)
        return True

    def _demand(self, index: int, variable: int, masks: Masks) -> None:
        readers = self.readers[index]
        if variable in readers:
            masks = tuple(map(or_, masks, readers[variable]))
        readers[variable] = masks

    def _derive(
        self, nodes: list[int], demands: Masks, slots: dict[int, int]
    ) -> tuple[Derivations, int] | None:
        """Derivations and their costs, found once for all components alike. Fills in the slots."""
        if len(nodes) > MAX_NODES:
            return None
        graph, problem = self.graph, self.graph.problem
        component_of, position = graph.component_of, graph.position
        owner, children, costs = problem.node_class, problem.node_children, problem.node_cost
        description: list[object] = [demands]
        for node in nodes:
            description += (None, position[owner[node]], costs[node])
            for child in children[node]:
                description += (slots.setdefault(component_of[child], len(slots)), position[child])
        key = tuple(description)
        if (found := self.derived.get(key)) or key in self.derived:
            return found
        local: list[LocalNode] = []
        for node in nodes:
            reads, needs = 0, []
            for child in children[node]:
                if slot := slots[component_of[child]]:
                    needs.append((slot, position[child]))
                else:
                    reads |= 1 << position[child]
            local.append((1 << position[owner[node]], costs[node], reads, frozenset(needs)))
        derivations = derive(local, demands)
        if derivations and not derivations.width:
            raise InfeasibleError
        found = (derivations, self.sum.table(derivations.costs)) if derivations else None
        return self.derived.setdefault(key, found)

    def _cover(self, masks: Masks, demands: Masks) -> int:
        """The table that forbids a demand which leaves out what a reader needs."""
        if (table := self.covers.get((masks, demands))) is None:
            cells = [inf if mask & ~demand else 0 for mask in masks for demand in demands]
            table = self.covers[masks, demands] = self.sum.table(cells)
        return table

    def give_up(self, index: int, nodes: list[int], readers: _Readers) -> None:
        graph = self.graph
        variable = self.sum.variable(UNBOUNDED)
        self.sum.ties += [(reader, variable) for reader in readers]
        self.undecided.append((index, nodes, None, variable, self.fixed))
        for child in {child for node in nodes for child in graph.problem.node_children[node]}:
            if graph.component_of[child] != index:
                # Any subset of the children may be needed, so each has a reader of its own.
                reader = self.sum.variable(2)
                self.sum.ties.append((variable, reader))
                self._demand(graph.component_of[child], reader, (0, 1 << graph.position[child]))

    def _take(self, nodes: list[int], derivations: Derivations, cell: int) -> None:
        owner = self.graph.problem.node_class
        for step in derivations.cells[cell]:
            self.choice[owner[nodes[step]]] = nodes[step]

    def choose(self) -> list[list[int]]:
        """Decide what elimination can, and return the components of each part that is left."""
        values = minimize(self.sum, self.deadline)
        left = defaultdict(list)
        for index, nodes, derivations, row, column in self.undecided:
            label = min(values[row], values[column])
            if derivations and label >= 0:
                self._take(nodes, derivations, values[row] * derivations.width + values[column])
            else:
                left[label].append(index)
        return list(left.values())

    def part(self, components: list[int]) -> Part:
        graph, problem = self.graph, self.graph.problem

        def is_sure(member: int) -> bool:
            return bool(self.sure[graph.component_of[member]] >> graph.position[member] & 1)

        members = [member for index in components for member in graph.components[index]]
        number = {member: index for index, member in enumerate(members)}
        # What is sure is made anyway. No derivation needs any other class outside the part.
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
        return piece, nodes


def _demands(sure: int, readers: _Readers, required: bool) -> Masks | None:
    """What may be demanded of a component, or None if too much. One reader's order is kept."""
    if len(readers) == 1:
        [masks] = readers.values()
        return tuple([sure | mask for mask in masks])
    unions: Masks = (sure,)
    for masks in readers.values():
        unions = tuple(dict.fromkeys([union | mask for union in unions for mask in masks]))
        if len(unions) > MAX_DEMANDS:
            return None
    return tuple(filter(None, unions)) if required else unions
