"""The ops of a result that a device leaves to its host, and why each stays there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from egraph.ir import Node, walk
from egraph.ir.edit import readers_of
from egraph.numerics.variants import Fidelity
from egraph.selection.hints import Hints
from egraph.selection.saturated import Selection
from egraph.targets import legality
from egraph.targets.placement import place


@dataclass(frozen=True)
class Fallback:
    """The nodes that use one op in the same dtypes."""

    op: str
    signature: str
    count: int
    examples: tuple[str, ...]
    to_host: int
    to_device: int
    cause: str

    def __str__(self) -> str:
        names = f"{self.examples[0]!r}{f' and {self.count - 1:,} more' * (self.count > 1)}"
        copies = f"Copies: {self.to_host:,} to the host, {self.to_device:,} from it."
        return f"On the host: {self.op} on {self.signature}, {names}. {copies} {self.cause}"


class Stay(NamedTuple):
    group: legality.Fallback
    why: str
    #: The model's own nodes behind the group's.
    written: list[Node]


def fallbacks_of(result: Selection) -> tuple[list[Fallback], list[str]]:
    """Those with the most copies to the host first, and any advice on `--range`."""
    found, stalling = [], []
    for group, why, written in stays_on_host(result):
        stalling += written * bool(group.to_host)
        uses = group.op.name, str(group.signature), group.count, group.examples
        found.append(Fallback(*uses, group.to_host, group.to_device, why))
    bound = stalling and Hints(stalling, result.space.terms.lifted, result.target).range()
    return found, [f"For fewer copies to the host, {bound}."] if bound else []


def stays_on_host(result: Selection) -> Iterator[Stay]:
    if not result.target.host:
        return
    lifted = result.space.terms.lifted
    readers = {v: nodes for graph in walk(result.graphs) for v, nodes in readers_of(graph).items()}
    by_source = {id(n.source): n for graph in walk(lifted.graphs) for n in graph.nodes if n.source}

    def written(node: Node) -> list[Node]:
        """The model's own node, or else those that this new one feeds."""
        if id(node.source) in by_source:
            return [by_source[id(node.source)]]
        return [own for reader in readers.get(node.result, ()) for own in written(reader)]

    for group in legality.fallbacks(place(result.graphs, result.target), result.target):
        nodes = [own for node in group.nodes for own in written(node)]
        variants = (variant for node in nodes for variant in lifted.variants.of(node))
        if not lifted.pinned.isdisjoint(nodes):
            why = "It is left as it is, since a change could alter what the runtime computes."
        elif not group.to_host or any(v.fidelity is not Fidelity.NARROWER for v in variants):
            why = "No form on the device was found that costs less."
        else:
            why = "No form on the device is proven to give the same values."
        yield Stay(group, f"{group.cause} {why}", nodes)
