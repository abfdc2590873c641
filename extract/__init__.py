"""Extraction of the cheapest DAG from any e-graph."""

from extract.baselines import greedy, producible, tree
from extract.problem import InfeasibleError, Problem, Solution
from extract.serialized import FormatError, NamedProblem, from_json, to_json
from extract.solver import solve

__all__ = [
    "FormatError",
    "InfeasibleError",
    "NamedProblem",
    "Problem",
    "Solution",
    "from_json",
    "greedy",
    "producible",
    "solve",
    "to_json",
    "tree",
]
