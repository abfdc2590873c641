from math import inf

import pytest

import extract
from tests.extract.oracle import COSTS, brute_force, price, random_problem


@pytest.mark.parametrize("costs", COSTS)
def test_agrees_with_brute_force(costs):
    for seed in range(100):
        problem = random_problem(seed, costs)
        optimum = brute_force(problem)
        if optimum == inf:
            with pytest.raises(extract.InfeasibleError):
                extract.solve(problem)
            continue
        solution = extract.solve(problem)
        assert solution.optimal, seed
        assert price(problem, solution.choice) == solution.cost == solution.lower_bound == optimum
