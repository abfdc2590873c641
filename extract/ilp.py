"""The last resort: bounds, then HiGHS, with cycles cut off as they turn up."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, ldexp, ulp
from time import monotonic

from .annealing import Annealer
from .baselines import bottom_up, component_bound, greedy_choice
from .formulation import Formulation
from .graph import Choice, Graph, solution_of, strong_components
from .highs import Report, Worker, borrowed_worker
from .landmarks import Landmarks, find_landmarks
from .problem import Problem, Solution

#: Seconds between two looks at the clock and at HiGHS.
_TICK = 0.05
#: The share of the time that HiGHS has to itself, before annealing starts beside it.
_HEAD_START = 0.3
#: How far HiGHS's bound may be from the true one: in its own units, and relatively.
_ABSOLUTE_ERROR = 1e-5
_RELATIVE_ERROR = 1e-14


def solve_ilp(problem: Problem, deadline: float) -> Solution:
    graph = Graph(problem)
    term = greedy_choice(graph)
    best = solution_of(problem, term, component_bound(graph))
    if best.optimal or monotonic() > deadline:
        return best
    if min(problem.node_cost) < 0:
        landmarks = graph.required_entries()
    else:
        landmarks, bound = find_landmarks(graph, deadline)
        best = solution_of(problem, term, bound)
        if best.optimal or monotonic() > deadline:
            return best
        # Nodes that cost more than a whole choice would only strain HiGHS's precision.
        costs = [cost if cost <= best.cost else inf for cost in problem.node_cost]
        graph = Graph(replace(problem, node_cost=costs))
    with borrowed_worker() as worker:
        return _Search(graph, landmarks, best, deadline).run(worker)


class _Search:
    def __init__(self, graph: Graph, landmarks: Landmarks, best: Solution, deadline: float) -> None:
        self.graph, self.best, self.deadline = graph, best, deadline
        self.formulation = Formulation(graph, landmarks)
        self.anneal_from = (1 - _HEAD_START) * monotonic() + _HEAD_START * deadline
        self.annealer: Annealer | None = None
        self.cycles: set[tuple[int, ...]] = set()

    def run(self, worker: Worker) -> Solution:
        while not self.best.optimal and monotonic() < self.deadline:
            worker.start(self.formulation.program, self.formulation.columns_of(self.best.choice))
            cycles = len(self.cycles)
            while worker.busy and (report := self._await(worker)):
                self._hear(report)
            if len(self.cycles) == cycles:
                break
        # What annealing finds depends on the clock, so it counts only where there is no proof.
        if self.annealer and not self.best.optimal:
            self._offer(self.annealer.best)
        return self.best

    def _await(self, worker: Worker) -> Report | None:
        while (now := monotonic()) < self.deadline:
            idle = now < self.anneal_from
            if report := worker.poll(_TICK if idle else 0):
                return report
            if not idle:
                if self.annealer is None:
                    term = self._completed(self.best.choice)
                    self.annealer = Annealer(self.graph, term, self.deadline)
                self.annealer.run(_TICK)
        return None

    def _hear(self, report: Report) -> None:
        problem = self.graph.problem
        if report.ones is not None:
            choice = self.formulation.choice_of(report.ones)
            edges: list[tuple[int, ...]] = [()] * problem.class_count
            for member, node in choice.items():
                edges[member] = problem.node_children[node]
            for component in strong_components(edges, choice):
                cycle = tuple(sorted(component))
                if cycle not in self.cycles and (len(cycle) > 1 or cycle[0] in edges[cycle[0]]):
                    self.cycles.add(cycle)
                    self.formulation.forbid_cycle(cycle)
            self._offer(self._completed(choice))
        bound = ldexp(report.bound, -self.formulation.exponent)
        error = ldexp(_ABSOLUTE_ERROR, -self.formulation.exponent) + _RELATIVE_ERROR * abs(bound)
        if report.final and report.ones is not None and self.best.cost <= bound + error:
            self.best = replace(self.best, lower_bound=self.best.cost, optimal=True)
        elif self.best.lower_bound < bound - error < self.best.cost:
            self.best = replace(self.best, lower_bound=bound - error)

    def _completed(self, choice: Mapping[int, int]) -> Choice:
        """An acyclic choice for every class, which follows `choice` as far as it can."""
        # Any other node costs something, so each class that can keep its node does.
        costs = [abs(cost) or ulp(0) for cost in self.graph.problem.node_cost]
        for node in choice.values():
            costs[node] = 0
        return bottom_up(self.graph, costs)

    def _offer(self, choice: Choice) -> None:
        solution = solution_of(self.graph.problem, choice, self.best.lower_bound)
        if solution.cost < self.best.cost:
            self.best = solution
