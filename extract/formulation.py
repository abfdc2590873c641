"""Extraction as a binary program: a column for each node, then one for each class in use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import frexp, inf, ldexp

from .graph import Choice, Graph
from .highs import BinaryProgram


class Formulation:
    """A program that has every acyclic choice as a solution, and some cyclic ones."""

    def __init__(self, graph: Graph, landmarks: Iterable[Sequence[int]]) -> None:
        self._graph = graph
        problem = graph.problem
        self._first_class = in_use = len(problem.node_cost)
        costs = [float(cost) if cost < inf else 0.0 for cost in problem.node_cost]
        #: The program's costs are the problem's times two to this power.
        self.exponent = _scaling(costs)
        scaled = [ldexp(cost, self.exponent) for cost in costs]
        self.program = program = BinaryProgram(scaled + [0] * problem.class_count)
        self._entered: list[tuple[int, Sequence[int]]] = []
        for member, nodes in enumerate(graph.nodes):
            program.add_row(nodes, [in_use + member], upper=0)
            by_child = defaultdict(list)
            for node in nodes:
                for child in set(problem.node_children[node]):
                    by_child[child].append(node)
            # A class uses one node at most, so its nodes share a row. That is much tighter.
            for child, users in by_child.items():
                program.add_row([in_use + child], users)
        roots = set(problem.roots)
        for member, users in enumerate(graph.readers):
            if member in roots:
                program.add_row([in_use + member], lower=1)
            else:
                program.add_row([*dict.fromkeys(users)], [in_use + member])
        for landmark in landmarks:
            program.add_row([node for node in landmark if problem.node_cost[node] < inf], lower=1)
        for component in graph.components:
            self.forbid_cycle(component)

    def forbid_cycle(self, classes: Sequence[int]) -> None:
        """Where any of `classes` is in use, some node must enter them from outside."""
        entries = self._graph.entries(classes)
        if len(entries) == sum(len(self._graph.nodes[member]) for member in classes):
            return
        # A column that says so keeps the rows linear in size.
        entered = len(self.program.costs)
        self.program.costs.append(0)
        self.program.add_row(entries, [entered])
        for member in classes:
            self.program.add_row([entered], [self._first_class + member])
        self._entered.append((entered, classes))

    def columns_of(self, choice: Mapping[int, int]) -> list[int]:
        entered = [column for column, classes in self._entered if any(c in choice for c in classes)]
        return [*choice.values(), *(self._first_class + member for member in choice), *entered]

    def choice_of(self, columns: Iterable[int]) -> Choice:
        problem = self._graph.problem
        nodes = (n for n in columns if n < self._first_class and problem.node_cost[n] < inf)
        return {problem.node_class[node]: node for node in nodes}


def _scaling(costs: Sequence[float]) -> int:
    """The power of two that lifts differences of costs above HiGHS's absolute tolerances."""
    _, magnitude = frexp(max(map(abs, costs)))
    if magnitude > 50:
        # HiGHS takes far larger costs to be infinite.
        return 50 - magnitude
    to_integers = max(cost.as_integer_ratio()[1] for cost in costs).bit_length() - 1
    return max(0, min(to_integers, 30 - magnitude))
