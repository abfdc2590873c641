from dataclasses import replace
from math import inf

import pytest

from egraph import extract
from tests.extract.oracle import COSTS, brute_force, price, problem_of, random_problem


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("baseline", [extract.tree, extract.greedy])
def test_a_baseline_is_valid_and_honest(baseline, costs):
    for seed in range(60):
        problem = random_problem(seed, costs)
        optimum = brute_force(problem)
        if optimum == inf:
            with pytest.raises(extract.InfeasibleError):
                baseline(problem)
            continue
        solution = baseline(problem)
        assert solution.lower_bound <= optimum <= solution.cost == price(problem, solution.choice)
        assert solution.cost == optimum or not solution.optimal


def test_tree_misses_the_sharing_that_greedy_sees():
    nodes = [(0, (2,), 0), (0, (), 4), (1, (2,), 0), (1, (), 4), (2, (), 6)]
    problem = problem_of(nodes, [0, 1])
    assert (extract.tree(problem).cost, extract.greedy(problem).cost) == (8, 6)


def test_producible_classes_are_those_with_a_term():
    for seed in range(40):
        problem = random_problem(seed, "masked")
        alone = [replace(problem, roots=[root]) for root in range(problem.class_count)]
        assert extract.producible(problem) == [brute_force(each) < inf for each in alone]
