"""The numerics levels. Which roundings go is settled here, so the e-graph holds only equalities.

A rounding goes for every op that computes on the value, seen through layout ops, or for none.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType, Graph, Node, Program, Role, Signature, Trait, Value
from egraph.ir.edit import between_casts, in_dtype, new_cast, rewrite_graphs, with_live_nodes
from egraph.ir.sizes import Sizes
from egraph.numerics.variants import HALF_FLOATS, half_floats, widened
from egraph.passes.regions import cheaper_wide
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
    dropped = 0

    def rewrite(graph: Graph) -> Graph:
        nonlocal dropped
        # The f32 signature of each node that has one which every target runs.
        wide = {node: found for node in graph.nodes if (found := _wide_signature(node, support))}
        moving = {node for node in wide if node.op.kind.role not in _COMPUTING}
        runs_wide = {node for node in wide if node in support.lacking} - moving
        narrow = (node for node in wide if node not in moving and node not in runs_wide)
        flexible = [node for node in narrow if Trait.CONTRACTION not in node.op.kind.traits]
        may_go = set(filter(_rounds_to_half, graph.nodes if level is Numerics.RELAXED else ()))
        runs_wide |= cheaper_wide(graph, flexible, moving, runs_wide, may_go, sizes)
        # The caller of a body or function may compute on its outputs.
        must_round = {*graph.kept, *(() if graph.outputs is graphs[0].outputs else graph.outputs)}
        droppable = _droppable(graph, moving, runs_wide, must_round, support)

        # Each such value gets an f32 twin, which its readers take in its place.
        unrounded: dict[Value, Value] = {}
        nodes: list[Node] = []
        before = dropped
        for node in graph.nodes:
            reads_unrounded = any(value in unrounded for value in node.operands)
            can_drop = not droppable.isdisjoint(node.results)
            if node in wide and (reads_unrounded or (can_drop and node in runs_wide)):
                dropped += can_drop and node not in moving
                run, version = between_casts(program, node, wide[node], unrounded)
                nodes += run
                pairs = zip(node.results, version.results, strict=True)
                unrounded |= {old: new for old, new in pairs if old and new and old in droppable}
            elif node.op.kind.role is Role.CAST:
                operand = node.reads()[0]
                source = unrounded.get(operand, operand)
                nodes.append(replace(node, operands=[source, *node.operands[1:]]))
                if can_drop and node in may_go:
                    dropped += 1
                    unrounded[node.result] = in_dtype(node.result, DType.F32)
                    nodes.append(new_cast(program, source, unrounded[node.result], node))
            else:
                nodes.append(node)
        return with_live_nodes(graph, nodes) if dropped > before else graph

    return rewrite_graphs(graphs, rewrite), dropped


def _wide_signature(node: Node, support: Support) -> Signature | None:
    role, own = node.op.kind.role, node.signature
    if role is Role.CAST:
        # A cast that changes nothing only passes its operand on.
        is_idle = own.operands[0] in HALF_FLOATS and own.operands[0] is own.results[0]
        return Signature((DType.F32, *own.operands[1:]), (DType.F32,)) if is_idle else None
    if role not in (*_COMPUTING, Role.LAYOUT) or not half_floats([*node.operands, *node.results]):
        return None
    wide = widened(node)
    is_whole = {*wide.operands, *wide.results}.isdisjoint(HALF_FLOATS)
    return wide if is_whole and support.all_permit(node.op, wide) else None


def _rounds_to_half(node: Node) -> bool:
    """Whether this is a cast of the model's that `relaxed` may drop."""
    if node.op.kind.role is not Role.CAST or (operand := node.reads()[0]).load:
        return False
    return operand.dtype in (DType.F32, DType.F64) and node.result.dtype in HALF_FLOATS


def _droppable(
    graph: Graph, moving: set[Node], runs_wide: set[Node], must_round: set[Value], support: Support
) -> set[Value]:
    """The half floats that no op would see rounded."""
    rounded = set(must_round)
    for node in reversed(graph.nodes):
        if node in moving:
            takes_unrounded = rounded.isdisjoint(half_floats(node.results))
        elif node.op.kind.role is Role.CAST:
            # It must be no less legal for reading f32.
            from_wide = cast_signature(DType.F32, node.result.dtype)
            is_free = node.result.dtype is DType.F32 or node in support.lacking
            takes_unrounded = is_free or support.all_permit(node.op, from_wide)
        else:
            takes_unrounded = node in runs_wide or node.op.kind.role is Role.SHAPE
        if not takes_unrounded:
            rounded.update(node.reads())
    return {value for node in graph.nodes for value in half_floats(node.results)} - rounded
