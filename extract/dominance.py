"""Nodes that can go without raising the optimum. No cost may be negative."""

from collections.abc import Iterable, Iterator
from functools import reduce
from math import inf
from operator import and_, or_

from .graph import Choice, Graph
from .problem import check_deadline

#: The sets below take memory in the square of the classes, so larger problems do without.
MAX_CLASSES = 30_000
#: How many of a class's most promising nodes are tried against the others.
_RIVALS = 6
#: How many classes a rival may add to what the node that it replaces had below it.
_MAX_ADDED = 24


class Dominance:
    """What lies below each class in every term, as masks with a bit for each class."""

    def __init__(self, graph: Graph, term: Choice, deadline: float) -> None:
        """`term` is an acyclic choice, children first, for all producible classes."""
        self._graph, self._term, self._deadline = graph, term, deadline
        self._dropped: set[int] = set()
        self._contains = contains = [-1] * graph.problem.class_count
        children = graph.problem.node_children
        components: list[list[int]] = [[] for _ in graph.components]
        for member in term:
            components[graph.component_of[member]].append(member)
        for component in components:
            changed = True
            while changed:
                check_deadline(deadline)
                changed = False
                for member in component:
                    below = (self._union(children[node]) for node in graph.nodes[member])
                    common = reduce(and_, below) | 1 << member
                    if common != contains[member]:
                        contains[member] = common
                        changed = len(component) > 1

    def required(self) -> Iterator[int]:
        """The classes that every choice uses."""
        mask = self._union(self._graph.problem.roots)
        return (member for member, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")

    def needless(self) -> set[int]:
        """Nodes that always close a cycle, or that another of their class can always replace."""
        for member in self._term:
            if len(self._graph.nodes[member]) > 1:
                check_deadline(self._deadline)
                self._thin(member)
        return self._dropped

    def _union(self, classes: Iterable[int]) -> int:
        return reduce(or_, map(self._contains.__getitem__, classes), 0)

    def _thin(self, member: int) -> None:
        problem, dropped = self._graph.problem, self._dropped
        children, costs = problem.node_children, problem.node_cost
        below = {}
        by_children: dict[frozenset[int], int] = {}
        for node in sorted(self._graph.nodes[member], key=costs.__getitem__):
            mask = self._union(children[node])
            cheapest_alike = by_children.setdefault(frozenset(children[node]), node)
            if mask >> member & 1 or cheapest_alike != node:
                dropped.add(node)
            else:
                below[node] = mask
        best = self._term[member]
        rivals = sorted(below, key=lambda n: (n != best, costs[n], below[n].bit_count()))[:_RIVALS]
        for node in reversed(below):
            for rival in rivals:
                slack = costs[node] - costs[rival]
                if rival == node or rival in dropped or slack < 0:
                    continue
                if self._added_cost(rival, below[node], slack) <= slack:
                    dropped.add(node)
                    break

    def _added_cost(self, node: int, present: int, limit: float) -> float:
        """What the known terms for a node's children cost beyond the `present` classes."""
        problem = self._graph.problem
        added: set[int] = set()
        cost = 0.0
        stack = list(problem.node_children[node])
        while stack:
            member = stack.pop()
            if member in added or present >> member & 1:
                continue
            chosen = self._term[member]
            cost += problem.node_cost[chosen]
            if cost > limit or len(added) > _MAX_ADDED:
                return inf
            if member == problem.node_class[node] or chosen in self._dropped:
                return inf
            added.add(member)
            stack += problem.node_children[chosen]
        return cost
