"""An extraction problem, its solution, and the ways in which a search can end without one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic


@dataclass(frozen=True, slots=True)
class Problem:
    """An e-graph as parallel sequences over its nodes. Classes are numbered from 0."""

    class_count: int
    node_class: Sequence[int]
    node_children: Sequence[tuple[int, ...]]
    #: A node of infinite cost is never chosen.
    node_cost: Sequence[float]
    roots: Sequence[int]


@dataclass(frozen=True, slots=True)
class Solution:
    #: A node for each class that the roots reach through the choice. It has no cycle.
    choice: Mapping[int, int]
    #: The sum over the chosen nodes, each counted once, unless there is an `objective`.
    cost: float
    lower_bound: float = -inf
    #: True only when no cheaper choice exists, by proof.
    optimal: bool = False
    #: The name of what `cost` measures, if that is not the sum.
    objective: str = ""


class InfeasibleError(Exception):
    """Some root has no acyclic term of finite cost."""

    def __init__(self, message: str = "a root has no acyclic term of finite cost") -> None:
        super().__init__(message)


class ChoiceError(ValueError):
    """A choice that is no term, with a class at which it fails."""

    def __init__(self, eclass: int, fault: str) -> None:
        super().__init__(eclass, fault)
        self.eclass, self.fault = eclass, fault

    def __str__(self) -> str:
        return f"class {self.eclass} {self.fault}"


def check_deadline(deadline: float) -> None:
    """Give up the work in hand if `time.monotonic` has passed the deadline."""
    if monotonic() > deadline:
        raise TimeoutError
