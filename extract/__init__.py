"""Extraction of the cheapest DAG from any e-graph."""

import sys
from importlib import import_module

if __name__ == "extract":
    # Under either name, it is one package with one set of classes.
    sys.modules[__name__] = import_module("egraph.extract")
else:
    from .baselines import greedy, producible, tree
    from .problem import InfeasibleError, Problem, Solution
    from .serialized import FormatError, NamedProblem, from_json, to_json
    from .solver import solve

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
