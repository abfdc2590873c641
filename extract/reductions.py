"""Shrinking a problem while keeping its optimum. No cost may be negative."""

from contextlib import suppress
from math import fsum, inf

from .baselines import bottom_up
from .dominance import MAX_CLASSES, Dominance
from .graph import Choice, Graph, solution_of
from .problem import Problem, Solution, check_deadline

#: Passes go on while each leaves at most this share of the nodes and edges.
_PROGRESS = 0.97


class Reduction:
    """A smaller `problem`, each of whose nodes stands for some nodes of the original."""

    def __init__(self, original: Problem, deadline: float) -> None:
        self._deadline = deadline
        self.problem = self._original = original
        self._origins = [[node] for node in range(len(original.node_cost))]
        #: Original nodes that cost nothing and that nothing else has to choose.
        self._free: list[int] = []
        size = inf
        with suppress(TimeoutError):
            while _size(self.problem) < _PROGRESS * size:
                check_deadline(deadline)
                size = _size(self.problem)
                self._simplify()

    def restore(self, solution: Solution) -> Solution:
        """The original's solution, from one of the smaller problem."""
        nodes = self._free + [n for node in solution.choice.values() for n in self._origins[node]]
        choice = {self._original.node_class[node]: node for node in nodes}
        bound = inf if solution.optimal else solution.lower_bound
        return solution_of(self._original, choice, bound)

    def _simplify(self) -> None:
        graph = Graph(self.problem)
        term = bottom_up(graph, self.problem.node_cost)
        free = self._settle_free_classes(term)
        problem = self.problem
        roots = set(problem.roots)
        dropped = {
            node
            for node, children in enumerate(problem.node_children)
            if not all(map(term.__contains__, children)) or problem.node_cost[node] == inf
        }
        if problem.class_count <= MAX_CLASSES:
            dominance = Dominance(graph, term, self._deadline)
            roots.update(dominance.required())
            dropped |= dominance.needless()
        component_of, settled = graph.component_of, free | roots

        def matters(owner: int, child: int) -> bool:
            # A root is made anyway, so an edge to it matters only where it could close a cycle.
            return child not in (free if component_of[child] == component_of[owner] else settled)

        rows = zip(problem.node_class, problem.node_children, strict=True)
        children = [[child for child in row if matters(owner, child)] for owner, row in rows]
        kept = [[node for node in nodes if node not in dropped] for nodes in graph.nodes]
        self._rebuild(kept, children, sorted(roots - free))

    def _settle_free_classes(self, term: Choice) -> set[int]:
        costs, children = self.problem.node_cost, self.problem.node_children
        free: set[int] = set()
        for member, node in term.items():
            if not costs[node] and free.issuperset(children[node]):
                free.add(member)
                self._free += self._origins[node]
        return free

    def _rebuild(self, nodes: list[list[int]], children: list[list[int]], roots: list[int]) -> None:
        """Keep what the roots reach, and fold each private class into the nodes that read it."""
        old_costs = self.problem.node_cost
        number = {member: index for index, member in enumerate(_shared(nodes, children, roots))}
        owners, rows, costs, origins = [], [], [], []
        for member, index in number.items():
            for node in nodes[member]:
                check_deadline(self._deadline)
                folded, seen, row = [node], set(), []
                for inner in folded:
                    for child in children[inner]:
                        if child not in seen:
                            seen.add(child)
                            if child in number:
                                row.append(number[child])
                            else:
                                folded += nodes[child]
                if index not in row:
                    owners.append(index)
                    rows.append(tuple(row))
                    costs.append(fsum([old_costs[inner] for inner in folded]))
                    origins.append([n for inner in folded for n in self._origins[inner]])
        self._origins = origins
        new_roots = tuple(number[root] for root in roots)
        self.problem = Problem(len(number), tuple(owners), tuple(rows), tuple(costs), new_roots)


def _shared(nodes: list[list[int]], children: list[list[int]], roots: list[int]) -> list[int]:
    """The classes that the roots reach, less the private ones.

    A class is private if it has one node, and only one class reads it, once the private readers
    are folded into theirs. Its cost is then never shared.
    """
    found = list(roots)
    unread = dict.fromkeys(roots, 1)
    for member in found:
        for node in nodes[member]:
            for child in children[node]:
                if child not in unread:
                    found.append(child)
                unread[child] = unread.get(child, 0) + 1
    ready = [member for member in found[len(roots) :] if len(nodes[member]) != 1] + roots
    home = {member: member for member in ready}
    for root in roots:
        unread[root] = 0
    for member in ready:
        for node in nodes[member]:
            for child in children[node]:
                if home.setdefault(child, home[member]) != home[member]:
                    home[child] = child
                unread[child] -= 1
                if not unread[child] and len(nodes[child]) == 1:
                    ready.append(child)
    return sorted(member for member in found if home[member] == member)


def _size(problem: Problem) -> int:
    return len(problem.node_cost) + sum(map(len, problem.node_children))
