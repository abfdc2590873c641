"""Extraction as an integer program, with cycles cut off as they turn up."""

from math import inf
from time import monotonic

from extract.baselines import family_bound, greedy_choice
from extract.graph import Graph, reached, solution_of, strong_components
from extract.highs import BinaryProgram, borrowed_worker
from extract.problem import Problem, Solution


def solve_ilp(problem: Problem, deadline: float) -> Solution:
    graph = Graph(problem)
    best = solution_of(problem, greedy_choice(graph), family_bound(graph))
    if best.optimal:
        return best
    offset = len(problem.node_cost)
    costs = [cost if cost < inf else 0 for cost in problem.node_cost]
    program = BinaryProgram(costs + [0] * problem.class_count)
    readers: list[list[int]] = [[] for _ in graph.nodes]
    for owner, nodes in enumerate(graph.nodes):
        program.add_row(nodes, [offset + owner], upper=0)
        by_child: dict[int, list[int]] = {}
        for node in nodes:
            for child in set(problem.node_children[node]):
                by_child.setdefault(child, []).append(node)
                readers[child].append(node)
        for child, users in by_child.items():
            program.add_row([offset + child], users)
    roots = set(problem.roots)
    for owner, users in enumerate(readers):
        if owner in roots:
            program.add_row([offset + owner], lower=1)
        else:
            program.add_row(users, [offset + owner])
    for entries in graph.required_entries():
        program.add_row(entries, lower=1)
    cycles = graph.families
    with borrowed_worker() as worker:
        while True:
            for cycle in cycles:
                entries = graph.entries(cycle)
                for member in cycle:
                    program.add_row(entries, [offset + member])
            worker.start(program, [*best.choice.values(), *(offset + c for c in best.choice)])
            while not ((report := worker.poll(0.05)) and report.final):
                if monotonic() > deadline:
                    return best
            if report.ones is None:
                return best
            choice = {
                problem.node_class[n]: n
                for n in report.ones
                if n < offset and problem.node_cost[n] < inf
            }
            edges = [
                problem.node_children[choice[c]] if c in choice else ()
                for c in range(problem.class_count)
            ]
            cycles = [c for c in strong_components(edges, choice) if c[1:] or c[0] in edges[c[0]]]
            if not cycles and reached(problem, choice) is not None:
                return solution_of(problem, choice, inf)
