import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf
from pathlib import Path

import pytest
from egraph.extract.graph import cost_of
from egraph.extract.ilp import solve_ilp

from egraph import extract
from egraph.extract import components, cutset, elimination
from egraph.extract.highs import Worker
from tests.extract import networks
from tests.extract.networks import Network
from tests.extract.oracle import COSTS, brute_force, price, problem_of, random_problem


def max_cut(vertices, edges):
    """Each vertex picks a side, and an edge gives back 1 for each side that its ends are on."""
    rng = random.Random(0)
    ends = [rng.sample(range(vertices), 2) for _ in range(edges)]
    nodes = [(vertices + index, (), -1) for index in range(2 * edges)]
    for vertex in range(vertices):
        touching = [vertices + 2 * index for index, pair in enumerate(ends) if vertex in pair]
        nodes += [(vertex, tuple(edge + side for edge in touching), 0) for side in (0, 1)]
    return problem_of(nodes, range(vertices))


def check_against_brute_force(solve, costs, seeds):
    for seed in seeds:
        problem = random_problem(seed, costs)
        optimum = brute_force(problem)
        if optimum == inf:
            with pytest.raises(extract.InfeasibleError):
                solve(problem, inf)
            continue
        solution = solve(problem, inf)
        assert solution.optimal, seed
        assert price(problem, solution.choice) == solution.cost == solution.lower_bound == optimum


@pytest.mark.parametrize("costs", COSTS)
def test_agrees_with_brute_force(costs):
    check_against_brute_force(extract.solve, costs, range(150))


@pytest.mark.parametrize("costs", COSTS)
def test_the_integer_program_alone_agrees_with_brute_force(costs):
    check_against_brute_force(solve_ilp, costs, range(150, 250))


@pytest.mark.parametrize("costs", ["masked", "wide"])
@pytest.mark.parametrize(
    ("module", "cap", "value"),
    [
        (components, "MAX_NODES", 0),
        (components, "MAX_NODES", 2),
        (components, "MAX_DEMANDS", 2),
        (elimination, "MAX_CELLS", 4),
    ],
)
def test_parts_beyond_a_cap_are_still_solved_exactly(monkeypatch, module, cap, value, costs):
    monkeypatch.setattr(module, cap, value)
    check_against_brute_force(extract.solve, costs, range(250, 350))


@pytest.mark.parametrize("dtypes", [2, 3])
@pytest.mark.parametrize(
    ("build", "size"),
    [(networks.transformer, 2), (networks.u_net, 12), (networks.wide_concat, 40)],
)
def test_elimination_and_highs_agree_on_networks(build, size, dtypes):
    problem = build(Network(dtypes), size)
    choice = components.solve_whole(problem, inf)
    by_highs = solve_ilp(problem, inf)
    assert by_highs.optimal
    assert cost_of(problem, choice) == by_highs.cost


@pytest.mark.parametrize("seed", range(6))
def test_branching_on_a_cutset_agrees_with_plain_elimination(monkeypatch, seed):
    problem = networks.transformer(Network(2, seed), 8)
    costs = random.Random(seed).choices([1, 2, 3, 5, 40], k=len(problem.node_cost))
    problem = replace(problem, node_cost=costs)
    optimum = extract.solve(problem).cost
    monkeypatch.setattr(elimination, "MAX_CELLS", 64)
    assert cost_of(problem, components.solve_whole(problem, inf)) == optimum
    monkeypatch.setattr(cutset, "MAX_CUTSET", 0)
    assert components.solve_whole(problem, inf) is None


def test_six_dtypes_of_every_tensor_need_no_highs():
    problem = networks.transformer(Network(6), 8)
    assert cost_of(problem, components.solve_whole(problem, inf)) <= extract.greedy(problem).cost


def test_a_dense_network_is_proven():
    problem = networks.dense_net(Network(3), 20)
    solution = extract.solve(problem)
    assert solution.optimal
    assert price(problem, solution.choice) == solution.cost <= extract.greedy(problem).cost


def test_depth_is_no_obstacle():
    solution = extract.solve(networks.chain(Network(2), 20_000))
    assert solution.optimal
    assert len(solution.choice) > 20_000


def test_networks_do_not_need_highs():
    script = """
import sys, extract
from tests.extract.networks import Network, transformer
assert extract.solve(transformer(Network(2), 12)).optimal
assert "highspy" not in sys.modules and not extract.highs._idle
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_a_tie_goes_to_the_lower_node():
    nodes = [(0, (1,), 1), (0, (2,), 1), (2, (), 1), (1, (), 1), (1, (), 1)]
    assert extract.solve(problem_of(nodes, [0])).choice == {0: 0, 1: 3}


def test_a_negative_cost_counts_only_where_a_root_reaches_it():
    unreached_cycle = [(0, (), 1), (0, (1,), 20), (1, (2,), -5), (2, (1,), -5), (2, (), 0)]
    assert extract.solve(problem_of(unreached_cycle, [0])).choice == {0: 0}


def test_no_roots_cost_nothing():
    assert extract.solve(problem_of([(0, (), 1)], [])) == extract.Solution({}, 0, 0, True)


@pytest.mark.parametrize("costs", COSTS)
def test_no_time_still_gives_a_valid_choice_and_a_true_bound(costs):
    for seed in range(60):
        problem = random_problem(seed, costs)
        if (optimum := brute_force(problem)) < inf:
            solution = extract.solve(problem, time_limit=0)
            assert solution.lower_bound <= optimum <= price(problem, solution.choice)
            assert solution.cost == optimum or not solution.optimal


def test_a_time_limit_stops_highs():
    problem = max_cut(150, 700)
    solution = extract.solve(problem, time_limit=1)
    assert not solution.optimal
    assert -1400 <= solution.lower_bound < solution.cost == price(problem, solution.choice)


def test_ctrl_c_kills_highs(monkeypatch):
    workers = []
    poll = Worker.poll

    def interrupt_once_running(worker, seconds):
        if poll(worker, seconds):
            workers.append(worker)
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Worker, "poll", interrupt_once_running)
    with pytest.raises(KeyboardInterrupt):
        extract.solve(max_cut(150, 700))
    assert [worker.alive for worker in workers] == [False]


def test_threads_get_the_solutions_that_one_thread_gets():
    problems = [max_cut(8, edges) for edges in range(10, 16)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(extract.solve, problems)) == list(map(extract.solve, problems))
