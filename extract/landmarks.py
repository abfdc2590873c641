"""A lower bound from landmarks: sets of nodes of which every choice uses one.

Extraction is planning without deletes, and this is that field's LM-cut (Helmert and Domshlak).
"""

from heapq import heapify, heappop, heappush
from time import monotonic

from .graph import Graph

#: Each landmark takes a pass over the nodes. The search stops after this many nodes in all.
_MAX_WORK = 250_000

Landmarks = list[list[int]]


def find_landmarks(graph: Graph, deadline: float) -> tuple[Landmarks, float]:
    """The landmarks and their bound. The problem must be feasible, with no negative cost."""
    problem, nodes = graph.problem, graph.reached
    leaves = [node for node in nodes if not problem.node_children[node]]
    # Whole multiples of one power of two, so that no rounding can lift the bound.
    ratios = {node: float(problem.node_cost[node]).as_integer_ratio() for node in nodes}
    unit = max(below for _, below in ratios.values())
    unpaid = {node: above * unit // below for node, (above, below) in ratios.items()}
    sets = graph.required_entries()
    bound = sum(_pay(landmark, unpaid) for landmark in sets)
    for _ in range(_MAX_WORK // len(nodes)):
        height, dearest = _heights(graph, leaves, unpaid)
        root = max(problem.roots, key=height.__getitem__)
        if not height[root] or monotonic() > deadline:
            break
        zone, inside = [root], {root}
        for member in zone:
            for node in graph.nodes[member]:
                if not unpaid[node] and node in dearest and dearest[node] not in inside:
                    zone.append(dearest[node])
                    inside.add(dearest[node])
        landmark = [node for node in graph.entries(zone) if node in dearest]
        bound += _pay(landmark, unpaid)
        sets.append(landmark)
    return sets, bound / unit


def _pay(landmark: list[int], unpaid: dict[int, int]) -> int:
    paid = min(unpaid[node] for node in landmark)
    for node in landmark:
        unpaid[node] -= paid
    return paid


def _heights(
    graph: Graph, leaves: list[int], costs: dict[int, int]
) -> tuple[dict[int, int], dict[int, int]]:
    """The least cost of each class's costliest path, and each usable node's costliest child."""
    owner, readers = graph.problem.node_class, graph.readers
    missing = list(map(len, graph.problem.node_children))
    queue = [(costs[leaf], owner[leaf]) for leaf in leaves]
    heapify(queue)
    height: dict[int, int] = {}
    dearest = dict.fromkeys(leaves, -1)
    while queue:
        reached, member = heappop(queue)
        if member not in height:
            height[member] = reached
            for node in readers[member]:
                missing[node] -= 1
                if not missing[node]:
                    dearest[node] = member
                    if owner[node] not in height:
                        heappush(queue, (reached + costs[node], owner[node]))
    return height, dearest
