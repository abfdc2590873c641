"""Bottom-up extraction: valid and quick, but not optimal."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import fsum, inf

from .graph import Choice, Graph, solution_of
from .problem import InfeasibleError, Problem, Solution


def producible(problem: Problem) -> Sequence[bool]:
    """For each class, whether it has an acyclic term of finite cost."""
    owner = problem.node_class
    readers: list[list[int]] = [[] for _ in range(problem.class_count)]
    missing = list(map(len, problem.node_children))
    ready = []
    for node, cost in enumerate(problem.node_cost):
        if cost < inf:
            for child in problem.node_children[node]:
                readers[child].append(node)
            if not missing[node]:
                ready.append(owner[node])
    made = [False] * problem.class_count
    for current in ready:
        if not made[current]:
            made[current] = True
            for node in readers[current]:
                missing[node] -= 1
                if not missing[node]:
                    ready.append(owner[node])
    return made


def tree(problem: Problem) -> Solution:
    """The cheapest term if a shared node is paid for at each use, priced as a DAG."""
    graph = Graph(problem)
    return solution_of(problem, bottom_up(graph, problem.node_cost), family_bound(graph))


def greedy(problem: Problem) -> Solution:
    """The better of `tree` and the cheapest term if the readers of a value split its cost."""
    graph = Graph(problem)
    return solution_of(problem, greedy_choice(graph), family_bound(graph))


def greedy_choice(graph: Graph) -> Choice:
    problem = graph.problem
    children, family_of = problem.node_children, graph.family_of
    readers = [0] * len(graph.families)
    for index, family in enumerate(graph.families):
        read = {family_of[c] for member in family for n in graph.nodes[member] for c in children[n]}
        for other in read - {index}:
            readers[other] += 1
    terms = (bottom_up(graph, problem.node_cost, shares) for shares in (readers, None))
    return min(terms, key=lambda term: solution_of(problem, term, -inf).cost)


def bottom_up(graph: Graph, costs: Sequence[float], shares: Sequence[int] | None = None) -> Choice:
    """An acyclic choice for every producible class, by Knuth's algorithm in each family.

    With `shares`, a node pays one part in `shares[f]` for a child in another family `f`.
    """
    problem, family_of = graph.problem, graph.family_of
    owner = problem.node_class
    readers: list[list[int]] = [[] for _ in range(problem.class_count)]
    missing = list(map(len, problem.node_children))
    price = list(costs)
    ready = []
    for index, family in enumerate(graph.families):
        for member in family:
            for node in graph.nodes[member]:
                for child in problem.node_children[node]:
                    readers[child].append(node)
                if not missing[node]:
                    ready.append((index, price[node], node))
    heapify(ready)
    choice: Choice = {}
    while ready:
        index, paid, node = heappop(ready)
        if owner[node] in choice:
            continue
        choice[owner[node]] = node
        for reader in readers[owner[node]]:
            if owner[reader] not in choice:
                home = family_of[owner[reader]]
                price[reader] += paid / shares[index] if shares and home != index else paid
                missing[reader] -= 1
                if not missing[reader]:
                    heappush(ready, (home, price[reader], reader))
    if not all(root in choice for root in problem.roots):
        raise InfeasibleError
    return choice


def family_bound(graph: Graph) -> float:
    """The cheapest entry of each required family, less all that negative costs could give back."""
    cost = graph.problem.node_cost.__getitem__
    paid = [max(0, min(map(cost, entries))) for entries in graph.required_entries()]
    cheapest = [min(map(cost, graph.nodes[c]), default=0) for f in graph.families for c in f]
    return fsum(paid + [refund for refund in cheapest if refund < 0])
