"""Bottom-up extraction: valid and quick, but not optimal."""

from collections.abc import Sequence
from dataclasses import replace
from heapq import heapify, heappop, heappush
from math import fsum, inf

from .graph import Choice, Graph, solution_of
from .problem import InfeasibleError, Problem, Solution


def producible(problem: Problem) -> Sequence[bool]:
    """For each class, whether it has an acyclic term of finite cost."""
    classes = range(problem.class_count)
    made = _knuth(Graph(replace(problem, roots=classes)), problem.node_cost, None)
    return [member in made for member in classes]


def tree(problem: Problem) -> Solution:
    """The cheapest term if a shared node is paid for at each use, priced as a DAG."""
    graph = Graph(problem)
    return solution_of(problem, bottom_up(graph, problem.node_cost), component_bound(graph))


def greedy(problem: Problem) -> Solution:
    """The better of `tree` and the cheapest term if the readers of a value split its cost."""
    graph = Graph(problem)
    return solution_of(problem, greedy_choice(graph), component_bound(graph))


def greedy_choice(graph: Graph) -> Choice:
    problem = graph.problem
    owner, home = problem.node_class, graph.component_of
    shares = [
        len({home[owner[node]] for member in component for node in graph.readers[member]} - {index})
        for index, component in enumerate(graph.components)
    ]
    terms = (bottom_up(graph, problem.node_cost, each) for each in (shares, None))
    return min(terms, key=lambda term: solution_of(problem, term, -inf).cost)


def bottom_up(graph: Graph, costs: Sequence[float], shares: Sequence[int] | None = None) -> Choice:
    """An acyclic choice for every producible class, by Knuth's algorithm in each component.

    With `shares`, a node pays one part in `shares[f]` for a child in another component `f`.
    """
    choice = _knuth(graph, costs, shares)
    if not all(root in choice for root in graph.problem.roots):
        raise InfeasibleError
    return choice


def _knuth(graph: Graph, costs: Sequence[float], shares: Sequence[int] | None) -> Choice:
    problem, component_of = graph.problem, graph.component_of
    owner, readers = problem.node_class, graph.readers
    missing, price = list(map(len, problem.node_children)), list(costs)
    ready = [(component_of[owner[n]], price[n], n) for n in graph.reached if not missing[n]]
    heapify(ready)
    choice: Choice = {}
    while ready:
        index, paid, node = heappop(ready)
        if owner[node] in choice:
            continue
        choice[owner[node]] = node
        for reader in readers[owner[node]]:
            if owner[reader] not in choice:
                home = component_of[owner[reader]]
                price[reader] += paid / shares[index] if shares and home != index else paid
                missing[reader] -= 1
                if not missing[reader]:
                    heappush(ready, (home, price[reader], reader))
    return choice


def component_bound(graph: Graph) -> float:
    """The cheapest entry of each required component, less what negative costs could give back."""
    cost = graph.problem.node_cost.__getitem__
    paid = [max(0, min(map(cost, entries))) for entries in graph.required_entries()]
    cheapest = [min(map(cost, graph.nodes[c]), default=0) for f in graph.components for c in f]
    return fsum(paid + [refund for refund in cheapest if refund < 0])
