"""`castopt extract`: the extractor alone, on any serialized e-graph."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from egraph.cli.options import JsonOption
from egraph.cli.output import show
from egraph.errors import InputError, NoLegalProgramError

#: Parsing takes about ten times a file's size in memory.
MAX_BYTES = 1 << 30


class Method(StrEnum):
    OPTIMAL = "optimal"
    GREEDY = "greedy"
    TREE = "tree"


def extract(
    path: Annotated[Path, typer.Argument(metavar="EGRAPH.json", help="In egraph-serialize JSON.")],
    time_limit: Annotated[
        float, typer.Option(metavar="S", help="Then stop with the best choice so far.")
    ] = 10.0,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="greedy and tree are baselines.")
    ] = Method.OPTIMAL,
    as_json: JsonOption = False,
) -> None:
    """Extract the cheapest DAG from any e-graph."""
    from egraph import extract as extractor

    if not time_limit >= 0:
        raise InputError(f"--time-limit {time_limit}: give a number of seconds, 0 or more.")
    try:
        named = extractor.from_json(_read(path))
    except extractor.FormatError as error:
        raise InputError(f"{path}: {error}") from error
    problem = named.problem
    if not problem.roots:
        raise InputError(f"{path}: 'root_eclasses' is empty: list the classes to extract.")
    try:
        if method is Method.OPTIMAL:
            solution = extractor.solve(problem, time_limit)
        else:
            solution = (extractor.greedy if method is Method.GREEDY else extractor.tree)(problem)
    except extractor.InfeasibleError as error:
        made = extractor.producible(problem)
        root = next(named.class_names[root] for root in problem.roots if not made[root])
        raise NoLegalProgramError(
            f"{path}: the root {root!r} has no term: each one has a cycle, or a node that is"
            " subsumed or of infinite cost. Add a node that ends the cycle, or drop the root."
        ) from error
    if as_json:
        choice = {named.class_names[c]: named.node_names[n] for c, n in solution.choice.items()}
        figures = {key: getattr(solution, key) for key in ("cost", "lower_bound", "optimal")}
        show(json.dumps({**figures, "choice": choice}))
    else:
        show(f"cost         {solution.cost:.15g}")
        show(f"lower bound  {solution.lower_bound:.15g}")
        show(f"optimal      {'proven' if solution.optimal else 'not proven'}")
        show(f"nodes        {len(solution.choice)} of {len(problem.node_cost)}")


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: it is over the limit of 1 GiB. Serialize a smaller e-graph.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from error
