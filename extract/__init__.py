"""Extraction of the cheapest DAG from any e-graph."""

from extract.baselines import greedy, producible, tree
from extract.problem import InfeasibleError, Problem, Solution
from extract.solver import solve

__all__ = ["InfeasibleError", "Problem", "Solution", "greedy", "producible", "solve", "tree"]
