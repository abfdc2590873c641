"""Optimal extraction."""

from math import inf
from time import monotonic

from extract.ilp import solve_ilp
from extract.problem import Problem, Solution


def solve(problem: Problem, time_limit: float | None = None) -> Solution:
    """The cheapest acyclic choice, or the best one found in `time_limit` seconds."""
    return solve_ilp(problem, inf if time_limit is None else monotonic() + time_limit)
