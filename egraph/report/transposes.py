"""What keeps a transpose from moving on until it cancels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from egraph.ir import Graph, Node, Role, Value
from egraph.ir.edit import converts_per_tensor, readers_of
from egraph.ir.geometry import Permutation, invert
from egraph.report.demands import joined
from egraph.report.reasons import Cause, Rank, Reason
from egraph.rules.permuting import permuted, reduced_first
from egraph.selection.saturated import Selection

#: A transpose is followed past this many ops each way, which keeps the work linear.
_REACH = 64


class Obstacle(NamedTuple):
    cause: Cause
    #: A clause about it. Empty for an op that lets the transpose pass.
    text: str
    node: Node | None = None
    #: Whether a looser numerics level may let the transpose pass.
    may_yield: bool = False


class Obstacles:
    """Those before and after each transpose of a result, the nearest first."""

    def __init__(self, result: Selection) -> None:
        lifted, graph = result.space.terms.lifted, joined(result.graphs)
        self._writers = {value: node for node in graph.nodes for value in node.results}
        self._readers, self._ends = readers_of(graph), {*graph.outputs, *graph.kept}
        self._may_reorder = lifted.may_reorder_sums
        left = (*lifted.support.left_to_runtime, *lifted.support.fixed_layout)
        self._left = {id(node.source) for node in left if node.source}
        self._departing = (
            {
                id(node.source)
                for node, (constructor, number) in lifted.heads.items()
                if constructor.startswith("Apply")
                and "layout" in lifted.numbering.items[number].fixed
            }
            - self._left
            - {id(None)}
        )
        self._graphs = result.graphs

    def around(self, transpose: Node) -> tuple[list[Obstacle], list[Obstacle]]:
        before, after = ([o for o in side if o.text] for side in self._met(transpose))
        return before, after

    def transposes_near(self) -> Counter[int]:
        """How many transposes can reach each of the model's ops, by the identity of its source."""
        return Counter(
            source
            for transpose in transposes_of(self._graphs)
            for source in {
                id(o.node.source) for side in self._met(transpose) for o in side if o.node
            }
        )

    def _met(self, transpose: Node) -> list[list[Obstacle]]:
        axes = transpose.attributes["perm"]
        walks = self._before(transpose.reads()[0], axes), self._after(transpose.result, axes)
        return [list(islice(walk, _REACH)) for walk in walks]

    def _before(self, start: Value, axes: Permutation) -> Iterator[Obstacle]:
        for value, order in (reached := [(start, axes)]):
            if (node := self._writers.get(value)) is None:
                if not value.load:
                    yield Obstacle(Cause.INTERFACE, f"{value.name!r} comes in this layout")
            elif node.op.kind.name == "transpose":
                yield self._passed(node, is_exact=True)
            elif converts_per_tensor(node):
                reached.append((node.reads()[0], order))
            elif found := permuted(node, order, may_reorder_sums=True):
                yield self._passed(node, permuted(node, order, may_reorder_sums=False))
                moves = zip(node.reads(), found.arrangements, strict=True)
                steps = [(v, how.permutation) for v, how in moves if how and not how.aligned]
                reached += [step for step in steps if step not in reached]
            else:
                yield Obstacle(Cause.LAYOUT, f"{node.op.name} gives only this layout", node)

    def _after(self, start: Value, axes: Permutation) -> Iterator[Obstacle]:
        for value in (reached := [start]):
            if value in self._ends:
                yield Obstacle(Cause.INTERFACE, f"{value.name!r} must leave in this layout")
            for node in self._readers.get(value, ()):
                if reduced_first(node, axes, may_reorder_sums=True):
                    yield self._passed(node, reduced_first(node, axes, may_reorder_sums=False))
                elif node.op.kind.name == "transpose":
                    yield self._passed(node, is_exact=True)
                elif converts_per_tensor(node):
                    reached.append(node.result)
                elif permuted(node, invert(axes), may_reorder_sums=True):
                    yield self._passed(node, permuted(node, invert(axes), may_reorder_sums=False))
                    reached += [v for v in node.results if v and v not in reached]
                elif node.op.kind.role is not Role.SHAPE:
                    yield Obstacle(Cause.LAYOUT, f"{node.op.name} takes only this layout", node)

    def _passed(self, node: Node, is_exact: object) -> Obstacle:
        if id(node.source) in self._departing:
            text = f"the target's {node.op.name} could give other bits in another layout"
            return Obstacle(Cause.FIXED, text, node)
        if not is_exact:
            text = f"{node.op.name} would add its floats in another order, which changes last bits"
            return Obstacle(Cause.ORDER, text, node, may_yield=not self._may_reorder)
        if id(node.source) in self._left:
            text = f"{node.op.name} is left as it is, or the runtime could compute other values"
            return Obstacle(Cause.FIXED, text, node, may_yield=True)
        return Obstacle(Cause.COST, "", node)


def transposes_of(graphs: Sequence[Graph]) -> list[Node]:
    nodes = joined(graphs).nodes
    return [n for n in nodes if n.op.kind.name == "transpose" and "perm" in n.attributes]


def reason_of(before: Sequence[Obstacle], after: Sequence[Obstacle]) -> Reason:
    """From the first obstacle on each side. One at an op says more than one at the interface."""
    sides = {"Before": before, "After": after}
    firsts = {side: obstacles[0] for side, obstacles in sides.items() if obstacles}
    text = " ".join(f"{side} it, {obstacle.text}." for side, obstacle in firsts.items())
    if len(firsts) < len(sides):
        return Reason(Rank.COST, Cause.COST, f"{text} No cheaper place was found for it.".strip())
    main = max(reversed(firsts.values()), key=lambda each: (each.may_yield, bool(each.node)))
    return Reason(Rank.AS_WRITTEN, main.cause, text, main.node)
