"""Random e-graphs, and their optimum by trying every choice."""

import random
from graphlib import TopologicalSorter
from math import fsum, inf

from egraph.extract import Problem

COSTS = {
    "small": lambda rng: rng.randint(0, 5),
    "masked": lambda rng: rng.choice([0, 1, 2, 3, 7, inf]),
    "fractions": lambda rng: rng.randint(1, 2**20) / 2**30,
    "wide": lambda rng: rng.choice([0, 10**6, 10**12]) + rng.randint(1, 12) / 4,
    "negative": lambda rng: rng.randint(-4, 6),
}


def problem_of(nodes, roots):
    """A problem from rows of (class, children, cost)."""
    owners, children, costs = zip(*nodes, strict=True)
    count = 1 + max([*owners, *roots, *(child for row in children for child in row)])
    return Problem(count, owners, children, costs, roots)


def random_problem(seed, costs, classes=8):
    rng = random.Random(seed)
    backwards = rng.choice([0, 0.2, 0.6])

    def child(owner):
        return rng.randrange(0 if rng.random() < backwards else owner + 1, classes + 1)

    nodes = [(classes, (), COSTS[costs](rng))]
    for owner in range(classes):
        for _ in range(rng.randint(1, 3)):
            children = tuple(child(owner) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3])))
            nodes.append((owner, children, COSTS[costs](rng)))
    rng.shuffle(nodes)
    return problem_of(nodes, [0, *rng.choices(range(classes), k=rng.randint(0, 2))])


def price(problem, choice):
    """The cost of a choice. Raises unless it is acyclic and holds just what the roots reach."""
    edges = {owner: problem.node_children[node] for owner, node in choice.items()}
    TopologicalSorter(edges).prepare()
    assert all(problem.node_class[node] == owner for owner, node in choice.items())
    assert set(choice) == set(problem.roots).union(*edges.values())
    return fsum(problem.node_cost[node] for node in choice.values())


def brute_force(problem):
    """The least cost, or infinity if there is no term."""

    def best(choice, owed):
        owed = [owner for owner in owed if owner not in choice]
        if not owed:
            try:
                return price(problem, choice)
            except ValueError:
                return inf
        options = [node for node, owner in enumerate(problem.node_class) if owner == owed[0]]
        return min(
            (best({**choice, owed[0]: n}, [*owed, *problem.node_children[n]]) for n in options),
            default=inf,
        )

    return best({}, problem.roots)
