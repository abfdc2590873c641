"""Simulated annealing, which improves a choice while HiGHS works on the proof."""

from collections.abc import Iterable
from math import log
from random import Random
from statistics import fmean
from time import monotonic

from .graph import Choice, Graph

#: The first temperature of each cooling run, in mean costs of a chosen node.
_HEATS = (0.01, 1.0, 0.3, 1.0)
#: What a run cools to, as a share of its first temperature.
_COOLING = 0.02


class Annealer:
    """An acyclic choice for every producible class. Only those with a reader are paid for."""

    def __init__(self, graph: Graph, term: Choice, deadline: float) -> None:
        self._component_of = graph.component_of
        self._children = children = graph.problem.node_children
        self._costs = costs = graph.problem.node_cost
        self._options = {
            member: [n for n in graph.nodes[member] if all(c in term for c in children[n])]
            for member in term
        }
        self._choice = dict(term)
        self._readers = [0] * graph.problem.class_count
        self._cost = self._best_cost = self._count(graph.problem.roots, 1)
        self.best = term
        self._unit = fmean([abs(costs[n]) for c, n in term.items() if self._readers[c]]) or 1
        self._random = Random(0)
        self._begin, self._end = monotonic(), deadline

    def run(self, seconds: float) -> None:
        stop = min(monotonic() + seconds, self._end)
        while (now := monotonic()) < stop:
            done, share = divmod(len(_HEATS) * (now - self._begin) / (self._end - self._begin), 1)
            self._sweep(self._unit * _HEATS[int(done)] * _COOLING**share, stop)
            if self._cost < self._best_cost:
                self._best_cost, self.best = self._cost, dict(self._choice)

    def _sweep(self, temperature: float, stop: float) -> None:
        random, choice, costs = self._random, self._choice, self._costs
        movable = [c for c, nodes in self._options.items() if self._readers[c] and len(nodes) > 1]
        for member in random.choices(movable, k=len(movable)):
            old, new = choice[member], random.choice(self._options[member])
            if old == new or not self._readers[member] or self._leads_back(member, new):
                continue
            change = costs[new] - costs[old] + self._swap(old, new)
            if change <= -temperature * log(1 - random.random()):
                choice[member] = new
                self._cost += change
            else:
                self._swap(new, old)
            if monotonic() > stop:
                return

    def _leads_back(self, member: int, node: int) -> bool:
        component_of, choice, children = self._component_of, self._choice, self._children
        seen = set()
        found = list(children[node])
        for current in found:
            if current == member:
                return True
            if component_of[current] == component_of[member] and current not in seen:
                seen.add(current)
                found += children[choice[current]]
        return False

    def _swap(self, old: int, new: int) -> float:
        return self._count(self._children[new], 1) + self._count(self._children[old], -1)

    def _count(self, classes: Iterable[int], step: int) -> float:
        """Add a reader to each class or take one away, and return the change in cost."""
        readers, choice, children, costs = self._readers, self._choice, self._children, self._costs
        total, threshold = 0.0, max(step, 0)
        found = list(classes)
        for member in found:
            readers[member] += step
            if readers[member] == threshold:
                total += costs[choice[member]]
                found += children[choice[member]]
        return step * total
