"""What a kernel needs from a node before it can stand for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from egraph.ir import Node
from egraph.ir.graph import Array


@dataclass(frozen=True, slots=True)
class Kernel:
    #: Takes the node, then its operands. It may still decline, by giving None.
    function: Callable[..., Any]
    #: How many leading operands must be there.
    arity: int = 1
    #: The attributes that must be there.
    needs: tuple[str, ...] = ()
    #: Whether it also takes the operands after those, as None where one is left out.
    takes_rest: bool = False

    def operands(
        self, node: Node, operands: Sequence[Array | None]
    ) -> Sequence[Array | None] | None:
        """The operands to pass, or None if the node lacks an operand or an attribute."""
        if sum(operand is not None for operand in operands[: self.arity]) < self.arity:
            return None
        if not all(name in node.attributes for name in self.needs):
            return None
        return operands if self.takes_rest else operands[: self.arity]


@dataclass(frozen=True, slots=True)
class BoundKernel:
    """A kernel for one node, equal to that for any other node that computes the same."""

    function: Callable[..., Any]
    #: All that `function` reads from the node.
    settings: Hashable
    node: Node = field(compare=False)

    def __call__(self, *operands: Array | None) -> Any:
        return self.function(self.node, *operands)


def plain(function: Callable[..., Any], arity: int = 1, *needs: str) -> Kernel:
    """The kernel of a function that takes the operands, then the attributes called `needs`."""

    def apply(node: Node, *operands: Array) -> Any:
        return function(*operands, *(node.attributes[name] for name in needs))

    return Kernel(apply, arity, needs)
