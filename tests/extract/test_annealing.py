from itertools import count
from math import inf

import pytest
from egraph.extract.baselines import greedy_choice
from egraph.extract.graph import Graph, solution_of

from egraph.extract import annealing
from tests.extract.oracle import brute_force, price, random_problem


@pytest.mark.parametrize("costs", ["small", "negative"])
def test_annealing_stays_acyclic_and_beats_its_start(monkeypatch, costs):
    monkeypatch.setattr(annealing, "monotonic", count().__next__)
    started = ended = optimum = 0
    for seed in range(60):
        problem = random_problem(seed, costs)
        if (least := brute_force(problem)) == inf:
            continue
        graph = Graph(problem)
        term = greedy_choice(graph)
        annealer = annealing.Annealer(graph, term, deadline=annealing.monotonic() + 600)
        annealer.run(inf)
        started += solution_of(problem, term, -inf).cost
        ended += price(problem, solution_of(problem, annealer.best, -inf).choice)
        optimum += least
    assert optimum <= ended < started
