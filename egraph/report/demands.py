"""What the ops on each side of a cast have against the dtype at its other end."""

from collections.abc import Sequence
from functools import cache

from egraph.ir import DType, Graph, Node, Role, Value, walk
from egraph.ir.edit import readers_of, retyped
from egraph.numerics.analysis import analyse
from egraph.numerics.variants import Fidelity, variants
from egraph.passes.folding import is_small
from egraph.passes.lossy import substituted
from egraph.report.formatting import format_number
from egraph.report.reasons import Cause, Rank, Reason, Witness, changed_member, strongest
from egraph.selection.saturated import Selection
from egraph.targets import Verdict


def joined(graphs: Sequence[Graph]) -> Graph:
    """The graphs and all their bodies as one. They share no value, so none gains a reader."""
    parts = list(walk(graphs))
    nodes = [node for part in parts for node in part.nodes]
    outputs = [value for part in parts for value in part.outputs]
    return Graph((), nodes, outputs, kept=[value for part in parts for value in part.kept])


def moved_by(node: Node) -> list[Value]:
    """The operands whose elements the node only passes on."""
    if node.op.kind.role is not Role.LAYOUT:
        return []
    return [value for at in node.data_positions() if (value := node.operands[at])]


class Demands:
    """Sees through layout ops, in one pass over the result for each pair of dtypes."""

    def __init__(self, result: Selection) -> None:
        space, lifted = result.space, result.space.terms.lifted
        constants = {value: values for value, values in lifted.sets.items() if value.load}
        self._sets = analyse(result.graphs, constants | space.prepared.ranges, is_small)
        self._target, self._support = result.target, lifted.support
        self._mode = space.program.cast_mode
        graph = joined(result.graphs)
        self._nodes, self._readers = graph.nodes, readers_of(graph)
        self._moved = {node: moved for node in graph.nodes if (moved := moved_by(node))}
        texts = {v: f"--keep holds {v.name!r} in {v.dtype}." for v in graph.kept}
        texts |= {v: f"The body or function result {v.name!r} is {v.dtype}." for v in graph.outputs}
        texts |= {v: f"Output {v.name!r} is {v.dtype}." for v in result.graphs[0].outputs}
        #: The values whose dtypes others rely on.
        self._ends = {v: Reason(Rank.INTERFACE, Cause.INTERFACE, text) for v, text in texts.items()}
        written = joined(space.program.graphs).nodes
        self._written = {(id(n.source), n.op): n for n in written if n.source is not None}
        self._changes = {(step.node, step.op): step.change for step in space.prepared.lossy_steps}
        self._accepted = cache(result.target.accepted)
        self._on_reads, self._on_writes = cache(self._of_readers), cache(self._of_writers)

    def _lossy(self, node: Node) -> Reason | None:
        written = self._as_written(node) if self._changes and any(node.results) else None
        change = written and self._changes.get((written.name or written.result.name, node.op.name))
        if not change:
            return None
        text = f"{node.op.name} has no exact form on the target, so --allow-lossy runs it"
        return Reason(Rank.LOSSY, Cause.LOSSY, f"{text} with {change}.", node)

    def _of_readers(self, source: DType, dtype: DType) -> dict[Value, Reason | None]:
        """For each value cast from `source`, why what reads it does not read that dtype."""
        fed: set[Value | None] = set()
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                if node.reads()[0].dtype is source and node.result.dtype is dtype:
                    fed.add(node.result)
            elif not fed.isdisjoint(self._moved.get(node, ())):
                fed.update(filter(None, node.results))
        found: dict[Value, Reason | None] = dict(self._ends)
        for node in reversed(self._nodes):
            if fed.isdisjoint(node.reads()):
                continue
            by_variable: dict[str, Reason | None] = {}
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

    def _of_writers(self, dtype: DType, wanted: DType) -> dict[Value, Reason | None]:
        """For each value that a retyped op gives in `dtype`, why it does not give `wanted`."""
        found: dict[Value, Reason | None] = {}
        of_retyped = cache(self._of_retyped)  # A split can have thousands of results.
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                continue
            written = self._as_written(node)
            earlier = strongest(map(found.get, self._moved.get(node, ())))
            for at, value in enumerate(node.results):
                if value and value.dtype is dtype:
                    had, own = written and _dtype_at(written.results, at), None
                    # A layout op has no dtype of its own, so any that it lacks can be a reason.
                    if had is not dtype and (had is wanted or node in self._moved):
                        own = of_retyped(node, node.op.result_variable(at), wanted, dtype)
                    found[value] = strongest([earlier, own])
        return found

    def _of_reader(self, node: Node, at: int, source: DType, dtype: DType) -> Reason | None:
        op, variable = node.op, node.op.operand_variable(at)
        if op.kind.role is Role.CAST:
            return self._lossy(node)
        if op.kind.role is Role.OPAQUE or not variable:
            text = f"castopt cannot retype this operand of {op.name}, which is {dtype}."
            return Reason(Rank.AS_WRITTEN, Cause.FIXED, text, node)
        if source is dtype:
            return None
        written = self._as_written(node)
        had = written and _dtype_at(written.operands, at)
        if had is not dtype:
            reason = self._of_retyped(node, variable, source, dtype)
            if had is source or (reason and reason.rank is not Rank.COST):
                return reason
        reason = self._refusal(Rank.AS_WRITTEN, node, variable, source, dtype)
        if (reason and reason.cause is Cause.FIXED) or self._has_variant(node, at, source):
            return reason or _by_cost(node, source, dtype)
        # No kernel would help an op whose result changes, so that comes first.
        text = f"{op.name} is not proven to give the same from {source} as from {dtype}."
        unproven = Reason(Rank.UNPROVEN, Cause.FIXED, text, node)
        return self._precision(node, variable, source, dtype) or reason or unproven

    def _of_retyped(self, node: Node, variable: str, other: DType, dtype: DType) -> Reason | None:
        reason = self._lossy(node) or self._refusal(Rank.RETYPED, node, variable, other, dtype)
        return reason or _by_cost(node, other, dtype)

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

    def _refusal(
        self, rank: Rank, node: Node, variable: str, other: DType, dtype: DType
    ) -> Reason | None:
        """Why the op cannot have `other` for this variable, alone or with its like."""
        op, target = node.op, self._target
        alone = retyped(node.op, node.signature, lambda name, d: other if name == variable else d)
        together = substituted(node, {dtype: other})
        if any(self._support.permits(target, op, signature) for signature in (alone, together)):
            return None
        if not op.admits(alone):
            return Reason(rank, Cause.FIXED, f"{op.name} is not defined on {other} here.", node)
        is_plain = {*alone.operands, *alone.results} <= {other, None}
        use = f"{op.name} in {other}" if is_plain else f"{op.name} on {alone}"
        if target.judge(op, alone) is Verdict.ILLEGAL:
            accepted = ", ".join(self._accepted(op))
            text = f"The target has no {use}{accepted and f'; it accepts {accepted}'}."
        else:
            text = f"The target does not say that it has {use}."
        return Reason(rank, Cause.KERNEL, text, node, alone)

    def _precision(self, node: Node, variable: str, other: DType, dtype: DType) -> Reason | None:
        """A result or an operand of the op that `other` would change."""
        op = node.op
        results = node.results if op.kind.role is Role.ARITHMETIC else ()
        slots = [("a result", op.result_variable(at), v) for at, v in enumerate(results)]
        slots += [("an operand", op.operand_variable(at), v) for at, v in enumerate(node.operands)]
        for role, name, value in slots:
            # A large constant may not have been read, and then its set says nothing.
            if name != variable or not value or (value.load and not is_small(value)):
                continue
            values = self._sets.get(value)
            if not values or not other.is_numeric or values.fits(other):
                continue
            if lost := changed_member(values, value.dtype, other, self._mode):
                member, changed = lost
                text = (
                    f"{op.name} works in {dtype}. In {other}, {role} "
                    f"such as {format_number(member)} would become {format_number(changed)}."
                )
                witness = Witness(member, member, changed)
                return Reason(Rank.AS_WRITTEN, Cause.PRECISION, text, node, witness=witness)
        return None

    def _as_written(self, node: Node) -> Node | None:
        return self._written.get((id(node.source), node.op))


def _by_cost(node: Node, other: DType, dtype: DType) -> Reason | None:
    if node.op.kind.role is Role.LAYOUT:
        return None
    text = (
        f"The target has {node.op.name} in {other} as well as {dtype}, "
        "but no cheaper program was found with it."
    )
    return Reason(Rank.COST, Cause.COST, text, node)


def _dtype_at(values: Sequence[Value | None], at: int) -> DType | None:
    return value.dtype if at < len(values) and (value := values[at]) else None
