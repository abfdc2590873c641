"""Compare our extractor with the textbook ILP on a folder of egraph-serialize files.

    python -m benchmarks.extraction FOLDER [--time-limit S]

If the folder has a `best_known.json`, which maps relative paths to `{"best_cost": ...}`, the
table shows how far above those costs we are.
"""

import argparse
import json
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

import highspy
import numpy as np

from egraph import extract
from egraph.extract.highs import BinaryProgram

BEST_KNOWN = "best_known.json"


@dataclass(frozen=True)
class Run:
    cost: float
    optimal: bool
    seconds: float

    def __str__(self) -> str:
        return f"{self.cost:.6g} | {'yes' if self.optimal else 'no'} | {self.seconds:.2f}"


def run_ours(problem: extract.Problem, time_limit: float) -> Run:
    start = perf_counter()
    solution = extract.solve(problem, time_limit)
    return Run(solution.cost, solution.optimal, perf_counter() - start)


def run_textbook(problem: extract.Problem, time_limit: float) -> Run:
    """A binary for each node and class, and a level for each class to rule out cycles."""
    start = perf_counter()
    classes = problem.class_count
    active = len(problem.node_cost)
    level = active + classes
    costs = np.array([*problem.node_cost, *[0] * 2 * classes], dtype=float)
    rows = BinaryProgram([])
    members: list[list[int]] = [[] for _ in range(classes)]
    readers: list[list[int]] = [[] for _ in range(classes)]
    upper = np.r_[np.isfinite(costs[:level]), np.full(classes, classes)]
    for node, owner in enumerate(problem.node_class):
        members[owner].append(node)
        if owner in problem.node_children[node]:
            upper[node] = 0
            continue
        for child in set(problem.node_children[node]):
            readers[child].append(node)
            rows.add_row([active + child], [node])
            # A chosen node's class lies above each child. For any other node, the row is slack.
            rows.add_row([level + owner], [level + child, node], lower=-classes)
            rows.weights[-1] = -classes - 1
    for owner, nodes in enumerate(members):
        rows.add_row(nodes, [active + owner], upper=0)
    for root in problem.roots:
        rows.add_row([active + root], lower=1)
    if costs.min() < 0:
        # Otherwise it would collect the negative cost of nodes that no root reaches.
        for owner in sorted(set(range(classes)).difference(problem.roots)):
            rows.add_row(readers[owner], [active + owner])
    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.silent()
    highs.setOptionValue("time_limit", time_limit)
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.addVars(len(costs), np.zeros(len(costs)), upper)
    highs.changeColsCost(level, np.arange(level), np.nan_to_num(costs[:level], posinf=0))
    highs.changeColsIntegrality(level, np.arange(level), np.ones(level, np.uint8))
    matrix = (len(rows.columns), rows.starts, rows.columns, rows.weights)
    highs.addRows(len(rows.starts), rows.lower, rows.upper, *matrix)
    highs.run()
    cost = highs.getObjectiveValue() if highs.getSolution().value_valid else inf
    proven = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return Run(cost, proven, perf_counter() - start)


def compare(folder: Path, time_limit: float) -> None:
    """Print a Markdown table with a row for each file, then the totals."""
    best_file = folder / BEST_KNOWN
    best = json.loads(best_file.read_bytes()) if best_file.exists() else {}
    print("| E-graph | Nodes | Best known | Cost | Proven | s | Textbook cost | Proven | s |")
    print("|---|--:|--:|--:|---|--:|--:|---|--:|")
    runs, excess = [], []
    for path in sorted(set(folder.rglob("*.json")) - {best_file}):
        name = path.relative_to(folder).as_posix()
        problem = extract.from_json(path.read_bytes()).problem
        ours, textbook = run_ours(problem, time_limit), run_textbook(problem, time_limit)
        runs.append((ours, textbook))
        known = ""
        if name in best:
            cost = best[name]["best_cost"]
            excess.append((ours.cost - cost) / (abs(cost) or 1))
            known = f"{cost:.6g}"
        print(f"| {name} | {len(problem.node_cost)} | {known} | {ours} | {textbook} |", flush=True)
    easy = [(ours, textbook) for ours, textbook in runs if textbook.optimal]
    print(f"\nProven optimal: {sum(ours.optimal for ours, _ in runs)} of {len(runs)}.")
    print(
        f"The textbook ILP proves {len(easy)}, in {sum(run.seconds for _, run in easy):.2f} s."
        f" We prove {sum(ours.optimal for ours, _ in easy)} of those,"
        f" in {sum(ours.seconds for ours, _ in easy):.2f} s."
    )
    if excess:
        print(f"Most above the best known cost: {max(excess):.2%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare our extractor with the textbook ILP.")
    parser.add_argument("folder", type=Path, help="searched for .json files at any depth")
    parser.add_argument("--time-limit", type=float, default=10.0, help="seconds for each file")
    arguments = parser.parse_args()
    compare(arguments.folder, arguments.time_limit)


if __name__ == "__main__":
    main()
