"""What the ops on each side of a cast have against the dtype at its other end."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from egraph.ir import DType, Node, Role, Value, walk
from egraph.ir.edit import readers_of, retyped
from egraph.numerics.grid import Number
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, variants
from egraph.passes.folding import is_small
from egraph.passes.lossy import substituted
from egraph.report.reasons import Cause, Reason, Witness, changed_member, format_number
from egraph.selection.saturated import Selection
from egraph.targets import Verdict


class Rank(IntEnum):
    """Of the reasons that are true of a cast, the first in this order says the most."""

    LOSSY = auto()
    #: An op left the model's dtype, as the target lacks it.
    RETYPED = auto()
    ROUTE = auto()
    INTERFACE = auto()
    VALUE = auto()
    #: An op needs the dtype that the model gave it.
    AS_WRITTEN = auto()
    #: No proof was found that it could go.
    UNPROVEN = auto()
    COST = auto()


class Demand(NamedTuple):
    rank: Rank
    reason: Reason


def strongest(demands: Iterable[Demand | None]) -> Demand | None:
    return min(filter(None, demands), key=lambda demand: demand.rank, default=None)


def moved_by(node: Node) -> list[Value]:
    """The operands whose elements the node only passes on."""
    if node.op.kind.role is not Role.LAYOUT:
        return []
    return [value for at in node.data_positions() if (value := node.operands[at])]


class Demands:
    """Sees through layout ops, in one pass over the result for each pair of dtypes."""

    def __init__(self, result: Selection, sets: Mapping[Value, ValueSet]) -> None:
        space = result.space
        self._target, self._support, self._sets = result.target, space.terms.lifted.support, sets
        self._mode = space.program.cast_mode
        self._nodes = [node for graph in walk(result.graphs) for node in graph.nodes]
        self._moved = {node: moved for node in self._nodes if (moved := moved_by(node))}
        self._ends = _ends(result)
        self._readers = {
            v: nodes for g in walk(result.graphs) for v, nodes in readers_of(g).items()
        }
        self._written = {
            (id(node.source), node.op): node
            for graph in walk(space.program.graphs)
            for node in graph.nodes
            if node.source is not None
        }
        self._changes = {(step.node, step.op): step.change for step in space.prepared.lossy_steps}
        self._accepted = cache(result.target.accepted)
        self._on_reads, self._on_writes = cache(self._of_readers), cache(self._of_writers)

    def after(self, cast: Node) -> Demand | None:
        """The best reason why what reads the cast's result does not read its operand."""
        return self._on_reads(cast.reads()[0].dtype, cast.result.dtype).get(cast.result)

    def before(self, cast: Node) -> Demand | None:
        """Why an op that was retyped gives the cast's operand, and not its result."""
        operand = cast.reads()[0]
        return self._on_writes(operand.dtype, cast.result.dtype).get(operand)

    def lossy(self, node: Node) -> Demand | None:
        written = self._as_written(node) if self._changes and any(node.results) else None
        change = written and self._changes.get((written.name or written.result.name, node.op.name))
        if not change:
            return None
        text = f"{node.op.name} has no exact form on the target, so --allow-lossy runs it"
        return Demand(Rank.LOSSY, Reason(Cause.LOSSY, f"{text} with {change}.", node))

    def _of_readers(self, source: DType, dtype: DType) -> dict[Value, Demand | None]:
        fed: set[Value | None] = set()
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                if node.reads()[0].dtype is source and node.result.dtype is dtype:
                    fed.add(node.result)
            elif not fed.isdisjoint(self._moved.get(node, ())):
                fed.update(filter(None, node.results))
        found: dict[Value, Demand | None] = dict(self._ends)
        for node in reversed(self._nodes):
            if fed.isdisjoint(node.reads()):
                continue
            by_variable: dict[str, Demand | None] = {}
            for at, value in enumerate((*node.operands, *node.captures)):
                if not value or value not in fed:
                    continue
                variable = node.op.operand_variable(at)
                if variable not in by_variable:
                    passes_on = node in self._moved and variable == node.op.data_variable
                    beyond = [found.get(r) for r in node.results if r and passes_on]
                    own = self._of_reader(node, at, source, dtype)
                    by_variable[variable] = strongest([*beyond, own])
                found[value] = strongest([by_variable[variable], found.get(value)])
        return found

    def _of_writers(self, dtype: DType, wanted: DType) -> dict[Value, Demand | None]:
        found: dict[Value, Demand | None] = {}
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                continue
            written = self._as_written(node)
            earlier = strongest(map(found.get, self._moved.get(node, ())))
            by_variable: dict[str, Demand | None] = {}
            for at, value in enumerate(node.results):
                if not value or value.dtype is not dtype:
                    continue
                found[value] = earlier
                had = written and _dtype_at(written.results, at)
                # A layout op has no dtype of its own, so any that it lacks can be a reason.
                if had is not dtype and (had is wanted or node in self._moved):
                    variable = node.op.result_variable(at)
                    if variable not in by_variable:
                        own = self._of_retyped(node, variable, wanted, dtype)
                        by_variable[variable] = strongest([earlier, own])
                    found[value] = by_variable[variable]
        return found

    def _of_reader(self, node: Node, at: int, source: DType, dtype: DType) -> Demand | None:
        op, variable = node.op, node.op.operand_variable(at)
        if op.kind.role is Role.CAST:
            return self.lossy(node)
        if op.kind.role is Role.OPAQUE or not variable:
            text = f"castopt cannot retype this operand of {op.name}, which is {dtype}."
            return Demand(Rank.AS_WRITTEN, Reason(Cause.FIXED, text, node))
        if source is dtype:
            return None
        written = self._as_written(node)
        had = written and _dtype_at(written.operands, at)
        if had is not dtype:
            demand = self._of_retyped(node, variable, source, dtype)
            if had is source or (demand and demand.rank is not Rank.COST):
                return demand
        reason = self._refusal(node, variable, source, dtype)
        # No kernel would help an op whose result changes, so that comes first.
        if not (reason and reason.cause is Cause.FIXED) and not self._has_variant(node, at, source):
            reason = self._precision(node, variable, source, dtype) or reason
            if reason is None:
                text = f"{op.name} is not proven to give the same from {source} as from {dtype}."
                return Demand(Rank.UNPROVEN, Reason(Cause.FIXED, text, node))
        return Demand(Rank.AS_WRITTEN, reason) if reason else _by_cost(node, source, dtype)

    def _of_retyped(self, node: Node, variable: str, other: DType, dtype: DType) -> Demand | None:
        if lossy := self.lossy(node):
            return lossy
        refusal = self._refusal(node, variable, other, dtype)
        return Demand(Rank.RETYPED, refusal) if refusal else _by_cost(node, other, dtype)

    def _has_variant(self, node: Node, at: int, other: DType) -> bool:
        """Whether the op could read `other` here, with no change that its readers would see."""
        if not other.is_numeric:
            return False
        is_narrowed = node.result not in self._ends and all(
            reader.op.kind.role is Role.CAST and reader.result.dtype is other
            for reader in self._readers.get(node.result, ())
        )
        return any(
            signature.operands[at] is other and (is_narrowed or fidelity is not Fidelity.NARROWER)
            for signature, fidelity in variants(node, self._sets, [other], is_lacking=False)
        )

    def _refusal(self, node: Node, variable: str, other: DType, dtype: DType) -> Reason | None:
        """Why the op cannot have `other` for this variable, alone or with its like."""
        op, target = node.op, self._target
        alone = retyped(node.op, node.signature, lambda name, d: other if name == variable else d)
        together = substituted(node, {dtype: other})
        if any(self._support.permits(target, op, signature) for signature in (alone, together)):
            return None
        if not op.admits(alone):
            return Reason(Cause.FIXED, f"{op.name} is not defined on {other} here.", node)
        is_plain = {*alone.operands, *alone.results} <= {other, None}
        use = f"{op.name} in {other}" if is_plain else f"{op.name} on {alone}"
        if target.judge(op, alone) is Verdict.ILLEGAL:
            accepted = ", ".join(self._accepted(op))
            text = f"The target has no {use}{accepted and f'; it accepts {accepted}'}."
        else:
            text = f"The target does not say that it has {use}."
        return Reason(Cause.KERNEL, text, node, alone)

    def _precision(self, node: Node, variable: str, other: DType, dtype: DType) -> Reason | None:
        """A result or an operand of the op that `other` would change."""
        op = node.op
        sides = [("an operand", op.operand_variable, node.operands)]
        if op.kind.role is Role.ARITHMETIC:
            sides.insert(0, ("a result", op.result_variable, node.results))
        for role, variable_at, values in sides:
            for at, value in enumerate(values):
                if value and variable_at(at) == variable and (lost := self._lost(value, other)):
                    member, changed = lost
                    text = (
                        f"{op.name} works in {dtype}. In {other}, {role} "
                        f"such as {format_number(member)} would become {format_number(changed)}."
                    )
                    witness = Witness(member, member, changed)
                    return Reason(Cause.PRECISION, text, node, witness=witness)
        return None

    def _lost(self, value: Value, other: DType) -> tuple[Number, Number] | None:
        # A large constant may not have been read, and then its set says nothing.
        values = None if value.load and not is_small(value) else self._sets.get(value)
        if not values or not other.is_numeric or values.fits(other):
            return None
        return changed_member(values, value.dtype, other, self._mode)

    def _as_written(self, node: Node) -> Node | None:
        return self._written.get((id(node.source), node.op))


def _by_cost(node: Node, other: DType, dtype: DType) -> Demand | None:
    if node.op.kind.role is Role.LAYOUT:
        return None
    text = (
        f"The target has {node.op.name} in {other} as well as {dtype}, "
        "but no cheaper program was found with it."
    )
    return Demand(Rank.COST, Reason(Cause.COST, text, node))


def _dtype_at(values: Sequence[Value | None], at: int) -> DType | None:
    return value.dtype if at < len(values) and (value := values[at]) else None


def _ends(result: Selection) -> dict[Value, Demand]:
    """The values whose dtypes others rely on."""
    texts: dict[Value, str] = {}
    for graph in walk(result.graphs):
        texts |= {value: f"--keep holds {value.name!r} in {value.dtype}." for value in graph.kept}
        role = "Output" if graph is result.graphs[0] else "The body or function result"
        texts |= {value: f"{role} {value.name!r} is {value.dtype}." for value in graph.outputs}
    return {v: Demand(Rank.INTERFACE, Reason(Cause.INTERFACE, text)) for v, text in texts.items()}
