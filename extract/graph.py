"""Walks over an e-graph: its strong components, and the part of a choice that counts."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from math import fsum, inf
from numbers import Integral

from .problem import ChoiceError, Problem, Solution

#: A node for each of some classes.
Choice = dict[int, int]

#: How many components down a need is followed. A bound keeps the work linear.
_HORIZON = 512


def strong_components(
    successors: Sequence[Iterable[int]], starts: Iterable[int]
) -> list[list[int]]:
    """Tarjan's components of what `starts` reach, each after all those that it leads to."""
    finished = len(successors) + 1
    number = [0] * len(successors)
    components: list[list[int]] = []
    open_vertices: list[int] = []
    callers = []
    vertex, low, edges = -1, 0, iter(starts)
    while True:
        for successor in edges:
            seen = number[successor]
            if not seen:
                callers.append((vertex, low, edges))
                open_vertices.append(successor)
                vertex, edges = successor, iter(successors[successor])
                low = number[successor] = len(open_vertices)
                break
            if seen < low:
                low = seen
        else:
            if not callers:
                return components
            if low == number[vertex]:
                component = open_vertices[low - 1 :]
                del open_vertices[low - 1 :]
                for member in component:
                    number[member] = finished
                components.append(component)
            vertex, caller_low, edges = callers.pop()
            if caller_low < low:
                low = caller_low


class Graph:
    """A problem with the strongly connected components of the classes that the roots reach."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        #: The nodes of finite cost in each class, lowest first.
        self.nodes: list[list[int]] = [[] for _ in range(problem.class_count)]
        successors: list[list[int]] = [[] for _ in range(problem.class_count)]
        owner, children = problem.node_class, problem.node_children
        for node, cost in enumerate(problem.node_cost):
            if cost < inf:
                self.nodes[owner[node]].append(node)
                successors[owner[node]] += children[node]
        #: Each component comes after those that it reads.
        self.components = strong_components(successors, problem.roots)
        #: -1 for a class that no root reaches.
        self.component_of = component_of = [-1] * problem.class_count
        self.position = position = [0] * problem.class_count
        for index, component in enumerate(self.components):
            for place, member in enumerate(component):
                component_of[member] = index
                position[member] = place

    @cached_property
    def reached(self) -> list[int]:
        """The nodes that the roots reach."""
        owned = zip(self.nodes, self.component_of, strict=True)
        return [node for nodes, index in owned if index >= 0 for node in nodes]

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each class, the reached nodes that read it, once for each read."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for node in self.reached:
            for child in self.problem.node_children[node]:
                readers[child].append(node)
        return readers

    def entries(self, classes: Sequence[int]) -> list[int]:
        """The nodes of `classes` with no child among them. A term that uses any class has one."""
        inside, children = set(classes), self.problem.node_children
        return [n for c in classes for n in self.nodes[c] if inside.isdisjoint(children[n])]

    def required(self) -> list[bool]:
        """For each component, whether every choice is seen to use it."""
        component_of, nodes, children = self.component_of, self.nodes, self.problem.node_children
        in_sight = (1 << _HORIZON) - 1
        # Bit d says that each entry of a component leads to the component d places before it.
        below: list[int] = []
        for index, component in enumerate(self.components):
            common = in_sight
            for member in component:
                for node in nodes[member]:
                    mask = 1
                    for child in children[node]:
                        distance = index - component_of[child]
                        if not distance:
                            break
                        if distance < _HORIZON:
                            mask |= below[-distance] << distance
                    else:
                        common &= mask
            below.append(common)
        required = [False] * len(below)
        for root in self.problem.roots:
            required[component_of[root]] = True
        ahead = 0
        for index in reversed(range(len(below))):
            if ahead & 1 or required[index]:
                required[index] = True
                ahead |= below[index]
            ahead >>= 1
        return required

    def required_entries(self) -> list[list[int]]:
        return [self.entries(component) for component in compress(self.components, self.required())]


def cost_of(problem: Problem, choice: Mapping[int, int]) -> float:
    return fsum(map(problem.node_cost.__getitem__, choice.values()))


def checked(problem: Problem, choice: Mapping[int, int]) -> Solution:
    """What the roots reach of anyone's choice, and its cost. Raises `ChoiceError`."""
    for eclass in range(problem.class_count):
        if eclass in choice:
            node = choice[eclass]
            if not (isinstance(node, Integral) and 0 <= node < len(problem.node_class)):
                raise ChoiceError(eclass, f"has {node!r}, which is not the number of a node")
            if (owner := problem.node_class[node]) != eclass:
                raise ChoiceError(eclass, f"has node {node}, which belongs to class {owner}")
    solution = solution_of(problem, choice, -inf)
    for eclass, node in solution.choice.items():
        if problem.node_cost[node] == inf:
            raise ChoiceError(eclass, f"has node {node}, whose cost is infinite")
    return solution


def solution_of(problem: Problem, choice: Mapping[int, int], lower_bound: float) -> Solution:
    """Check and price what the roots reach of a choice, listed children first.

    An infinite `lower_bound` says that the choice was proven optimal.
    """
    children = problem.node_children
    used: Choice = {}
    entered = set()
    stack = list(problem.roots)
    while stack:
        current = stack.pop()
        if current < 0:
            used[~current] = choice[~current]
        elif current not in used:
            if current in entered:
                raise ChoiceError(current, "is on a cycle: its node needs the class's own value")
            if current not in choice:
                raise ChoiceError(current, "is needed, but has no node")
            entered.add(current)
            stack.append(~current)
            stack += children[choice[current]]
    cost = cost_of(problem, used)
    return Solution(used, cost, min(cost, lower_bound), lower_bound >= cost)
