"""An extraction problem, its solution, and the two ways in which a search can end without one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    #: The sum over the chosen nodes, each counted once.
    cost: float
    lower_bound: float
    #: True only when no cheaper choice exists, by proof.
    optimal: bool


class InfeasibleError(Exception):
    """Some root has no acyclic term of finite cost."""

    def __init__(self, message: str = "a root has no acyclic term of finite cost") -> None:
        super().__init__(message)


def check_deadline(deadline: float) -> None:
    """Give up the work in hand if `time.monotonic` has passed the deadline."""
    if monotonic() > deadline:
        raise TimeoutError
