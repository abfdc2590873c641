"""The numerics levels. Which roundings go is settled here, so the e-graph holds only equalities.

A rounding goes for every op that computes on the value, seen through layout ops, or for none.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType, Graph, Node, Program, Role, Signature, Trait, Value
from egraph.ir.edit import (
    between_casts,
    in_dtype,
    new_cast,
    readers_of,
    rewrite_graphs,
    with_live_nodes,
)
from egraph.ir.sizes import Sizes
from egraph.numerics.variants import HALF_FLOATS, half_floats, widened
from egraph.passes.regions import Regions
from egraph.targets.support import Support, cast_signature

_COMPUTING = (Role.ARITHMETIC, Role.SELECTION, Role.COMPARISON)


class Numerics(StrEnum):
    RUNTIME = "runtime"
    EXACT = "exact"
    EXCESS_PRECISION = "excess-precision"
    RELAXED = "relaxed"

    @property
    def drops_roundings(self) -> bool:
        return self in (Numerics.EXCESS_PRECISION, Numerics.RELAXED)

    @property
    def stricter(self) -> list["Numerics"]:
        """The levels whose results this one also allows, the loosest first."""
        if self is Numerics.RELAXED:
            # Only this one allows what a runtime does: it skips the model's own casts too.
            return [Numerics.EXCESS_PRECISION, Numerics.EXACT, Numerics.RUNTIME]
        return [Numerics.EXACT] if self.drops_roundings else []

    @staticmethod
    def parse(text: str) -> "Numerics":
        try:
            return Numerics(text.strip().lower().replace("_", "-"))
        except ValueError:
            raise InputError(
                f"unknown numerics level {text!r}.{did_you_mean(text, map(str, Numerics))} "
                f"The levels are {', '.join(Numerics)}."
            ) from None


def drop_roundings(
    program: Program, graphs: Sequence[Graph], level: Numerics, support: Support, sizes: Sizes
) -> tuple[list[Graph], int]:
    """The new graphs, and how many roundings they have lost."""
    counts = []

    def rewrite(graph: Graph) -> Graph:
        is_main = graph.outputs is graphs[0].outputs
        dropper = _RoundingDropper(program, graph, level, support, is_main=is_main)
        rewritten, count = dropper.rewrite(sizes)
        counts.append(count)
        return rewritten

    return rewrite_graphs(graphs, rewrite), sum(counts)


class _RoundingDropper:
    """Drops the roundings of one graph that an inexact level allows."""

    def __init__(
        self, program: Program, graph: Graph, level: Numerics, support: Support, *, is_main: bool
    ) -> None:
        self._program, self._graph, self._level, self._support = program, graph, level, support
        self._readers = readers_of(graph)
        # The caller of a body or function may compute on its outputs.
        self._must_round = {*graph.kept, *(() if is_main else graph.outputs)}
        #: The f32 signature of each node that has one which every target runs.
        self._wide = {node: wide for node in graph.nodes if (wide := self._wide_signature(node))}
        self._moving = {node for node in self._wide if node.op.kind.role not in _COMPUTING}
        self._runs_wide = {n for n in self._wide if n in support.lacking and n not in self._moving}

    def rewrite(self, sizes: Sizes) -> tuple[Graph, int]:
        """The new graph, and how many roundings it has lost."""
        flexible = [
            node
            for node in self._wide
            if node not in self._moving
            and node not in self._runs_wide
            and Trait.CONTRACTION not in node.op.kind.traits
        ]
        wide_casts = set(filter(self._may_go, self._graph.nodes))
        regions = Regions(self._graph, flexible, self._moving, self._runs_wide, wide_casts)
        self._runs_wide |= regions.cheaper_wide(sizes)
        droppable = self._droppable()
        unrounded: dict[Value, Value] = {}
        nodes: list[Node] = []
        dropped = 0
        for node in self._graph.nodes:
            reads_unrounded = any(value in unrounded for value in node.operands)
            can_drop = not droppable.isdisjoint(node.results)
            if node in self._wide and (reads_unrounded or (can_drop and node in self._runs_wide)):
                dropped += can_drop and node not in self._moving
                run, version = between_casts(self._program, node, self._wide[node], unrounded)
                nodes += run
                pairs = zip(node.results, version.results, strict=True)
                unrounded |= {r: wide for r, wide in pairs if r and wide and r in droppable}
            elif node.op.kind.role is Role.CAST:
                operand = node.reads()[0]
                source = unrounded.get(operand, operand)
                nodes.append(replace(node, operands=[source, *node.operands[1:]]))
                if can_drop and self._may_go(node):
                    dropped += 1
                    unrounded[node.result] = in_dtype(node.result, DType.F32)
                    nodes.append(new_cast(self._program, source, unrounded[node.result], node))
            else:
                nodes.append(node)
        return (with_live_nodes(self._graph, nodes) if dropped else self._graph), dropped

    def _wide_signature(self, node: Node) -> Signature | None:
        role, own = node.op.kind.role, node.signature
        if role is Role.CAST:
            # A cast that changes nothing only passes its operand on.
            is_idle = own.operands[0] in HALF_FLOATS and own.operands[0] is own.results[0]
            return Signature((DType.F32, *own.operands[1:]), (DType.F32,)) if is_idle else None
        dtypes = {*own.operands, *own.results}
        if role not in (*_COMPUTING, Role.LAYOUT) or dtypes.isdisjoint(HALF_FLOATS):
            return None
        wide = widened(node)
        is_whole = {*wide.operands, *wide.results}.isdisjoint(HALF_FLOATS)
        return wide if is_whole and self._support.all_permit(node.op, wide) else None

    def _may_go(self, node: Node) -> bool:
        """Whether this is a cast of the model's that the level may drop."""
        if self._level is not Numerics.RELAXED or node.op.kind.role is not Role.CAST:
            return False
        operand = node.reads()[0]
        is_wide = operand.dtype in (DType.F32, DType.F64) and operand.load is None
        return is_wide and node.result.dtype in HALF_FLOATS

    def _casts_from_wide(self, cast: Node) -> bool:
        """Whether the cast could read f32 and be no less legal."""
        dtype = cast.result.dtype
        if dtype is DType.F32 or cast in self._support.lacking:
            return True
        return self._support.all_permit(cast.op, cast_signature(DType.F32, dtype))

    def _droppable(self) -> set[Value]:
        """The half floats that no op would see rounded."""
        droppable: set[Value] = set()

        def takes_unrounded(reader: Node) -> bool:
            if reader in self._moving:
                return droppable.issuperset(half_floats(reader.results))
            if reader.op.kind.role is Role.CAST:
                return self._casts_from_wide(reader)
            return reader in self._runs_wide or reader.op.kind.role is Role.SHAPE

        for node in reversed(self._graph.nodes):
            droppable.update(
                value
                for value in half_floats(node.results)
                if value not in self._must_round
                and all(map(takes_unrounded, self._readers.get(value, ())))
            )
        return droppable
