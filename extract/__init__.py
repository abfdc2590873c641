"""Extraction of the cheapest DAG from any e-graph."""

import sys
from importlib import import_module

if __name__ == "extract":
    # Under either name, it is one package with one set of classes.
    sys.modules[__name__] = import_module("egraph.extract")
else:
    from .baselines import greedy, producible, tree
    from .graph import checked
    from .problem import ChoiceError, InfeasibleError, Problem, Solution
    from .serialized import FormatError, NamedProblem, from_json, to_json
    from .solver import solve

__all__ = [
    "ChoiceError",
    "FormatError",
    "InfeasibleError",
    "NamedProblem",
    "Problem",
    "Solution",
    "checked",
    "from_json",
    "greedy",
    "producible",
    "solve",
    "to_json",
    "tree",
]
