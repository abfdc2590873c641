"""Optimal extraction: the cheap exact method first, and costlier ones on the parts it leaves."""

from contextlib import suppress
from math import fsum, inf
from time import monotonic

from .baselines import greedy
from .components import solve_most, solve_whole
from .graph import cost_of, solution_of
from .ilp import solve_ilp
from .problem import Problem, Solution, check_deadline
from .reductions import Reduction


def solve(problem: Problem, time_limit: float | None = None) -> Solution:
    """The cheapest acyclic choice, or the best one found in `time_limit` seconds.

    >>> shared = Problem(3, [0, 0, 1, 2], [(1, 1), (2,), (), ()], [1, 1, 3, 5], roots=[0])
    >>> solve(shared)
    Solution(choice={1: 2, 0: 0}, cost=4.0, lower_bound=4.0, optimal=True, objective='')
    """
    deadline = inf if time_limit is None else monotonic() + time_limit
    if min(problem.node_cost, default=0) < 0:
        return solve_ilp(problem, deadline)
    with suppress(TimeoutError):
        if (choice := solve_whole(problem, deadline)) is not None:
            return solution_of(problem, choice, inf)
    return _solve_reduced(problem, deadline)


def _solve_reduced(problem: Problem, deadline: float) -> Solution:
    reduction = Reduction(problem, deadline)
    return reduction.restore(_solve_by_parts(reduction.problem, deadline))


def _solve_by_parts(problem: Problem, deadline: float) -> Solution:
    try:
        check_deadline(deadline)
        choice, parts = solve_most(problem, deadline)
    except TimeoutError:
        return greedy(problem)
    # Equal parts are solved once. Small ones go first, and each leaves half the time to the rest.
    pieces = sorted(dict.fromkeys(piece for piece, _ in parts), key=lambda p: len(p.node_cost))
    solved = {
        piece: solve_ilp(piece, deadline if piece is pieces[-1] else (monotonic() + deadline) / 2)
        for piece in pieces
    }
    bounds = [cost_of(problem, choice)]
    for piece, nodes in parts:
        solution = solved[piece]
        bounds.append(solution.lower_bound)
        choice.update((problem.node_class[nodes[n]], nodes[n]) for n in solution.choice.values())
    proven = all(solution.optimal for solution in solved.values())
    return solution_of(problem, choice, inf if proven else fsum(bounds))
