"""Why each cast of a result stays."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from egraph.costs.pricing import Pricer
from egraph.ir import DType, Node, Role, Shape, Value
from egraph.numerics.chains import chain_is_direct, changed_value, keeps
from egraph.passes.levels import Numerics
from egraph.report.demands import Demands
from egraph.report.formatting import format_number
from egraph.report.reasons import Cause, Rank, Reason, Witness, changed_member, strongest
from egraph.report.roundings import dropping_levels
from egraph.selection.saturated import Selection
from egraph.targets.support import cast_signature

_NO_NEED = "No op beside it needs it, but no cheaper program was found."


@dataclass(frozen=True, slots=True)
class Explanation:
    """One cast of a result, and why it is there."""

    #: The name of what it gives.
    value: str
    shape: Shape | None
    source: DType
    target: DType
    #: Read and written, at the sizes that were given or guessed.
    bytes: int
    #: Under the cost model that chose the result.
    cost: float
    #: Whether the runtime computes it once, when it loads the model.
    at_load: bool
    reason: Reason
    #: The first looser level that drops the rounding which this cast makes or widens again.
    dropped_at: Numerics | None
    node: Node = field(repr=False)

    def __str__(self) -> str:
        when = " at load" if self.at_load else ""
        way_out = f" --numerics {self.dropped_at} drops the rounding." if self.dropped_at else ""
        return f"{self.value!r}, {self.source} to {self.target}{when}: {self.reason}{way_out}"


def explain(result: Selection) -> list[Explanation]:
    """Every cast of the result, the costliest first."""
    views = result.space.enodes[result.target].nodes(result.graphs)
    casts = [(node, view) for node, view in views if node.op.kind.role is Role.CAST]
    if not casts:
        return []
    reasoner, levels, price = _Reasoner(result), dropping_levels(result), Pricer(result.cost_model)
    explanations = [
        Explanation(
            value=cast.result.name,
            shape=cast.result.shape,
            source=cast.reads()[0].dtype,
            target=cast.result.dtype,
            bytes=view.bytes,
            cost=price(view, cast),
            at_load=view.is_constant,
            reason=reasoner.reason(cast),
            # A rounding of a constant may look dropped only because it was folded.
            dropped_at=None if view.operands[0].is_constant else levels.get(cast),
            node=cast,
        )
        for cast, view in casts
    ]
    return sorted(explanations, key=lambda each: (-each.cost, -each.bytes))


class _Reasoner(Demands):
    """Weighs what the ops demand against what a cast does, alone and with the next."""

    def __init__(self, result: Selection) -> None:
        super().__init__(result)
        self._of_inputs = {
            v: Reason(Rank.INTERFACE, Cause.INTERFACE, f"--io-dtype made {v.name!r} {v.dtype}.")
            for v in result.space.prepared.retyped.values()
        }
        self._in_chains: dict[Node, list[Reason]] = defaultdict(list)
        last_casts: dict[Value, Node] = {}
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                last_casts[node.result] = node
                if first := last_casts.get(node.reads()[0]):
                    self._add_chain(first, node)
            elif len(moved := self._moved.get(node, [])) == 1 and moved[0] in last_casts:
                last_casts.update((value, last_casts[moved[0]]) for value in node.results if value)

    def reason(self, cast: Node) -> Reason:
        operand, result = cast.reads()[0], cast.result
        before = self._on_writes(operand.dtype, result.dtype).get(operand)
        change = self._change(cast)
        reason = strongest(
            [
                self._lossy(cast),
                *self._in_chains[cast],
                self._of_inputs.get(operand),
                self._on_reads(operand.dtype, result.dtype).get(result),
                # After an op that ran wide, what matters is the rounding.
                None if change and before and before.rank is not Rank.LOSSY else before,
                change,
            ]
        ) or Reason(Rank.COST, Cause.COST, _NO_NEED)
        if reason.rank is Rank.LOSSY and change:
            return replace(reason, text=f"{reason} {change}", witness=change.witness)
        if reason.rank in (Rank.INTERFACE, Rank.VALUE) and before:
            text = f"{before} {reason}"
            return replace(reason, text=text, node=before.node, missing=before.missing)
        return reason

    def _change(self, cast: Node) -> Reason | None:
        """What the cast does to values, if it does anything."""
        operand, target = cast.reads()[0], cast.result.dtype
        if not (operand.dtype.is_numeric and target.is_numeric):
            text = f"castopt does not reason about casts from {operand.dtype} to {target}."
            return Reason(Rank.VALUE, Cause.FIXED, text)
        conversion = self._sets[operand], operand.dtype, target, cast.attributes["mode"]
        if keeps(*conversion):
            return None
        step = f"The {'rounding' if target.is_float else 'conversion'} to {target}"
        if not (found := changed_member(*conversion)):
            text = f"{step} is not proven to keep every value."
            return Reason(Rank.VALUE, Cause.VALUE, text)
        member, changed = found
        text = f"{step} changes values: {format_number(member)} becomes {format_number(changed)}."
        return Reason(Rank.VALUE, Cause.VALUE, text, witness=Witness(member, changed, member))

    def _add_chain(self, first: Node, second: Node) -> None:
        """Note why two casts in a row are not one."""
        operand = first.reads()[0]
        source, middle, target = path = operand.dtype, first.result.dtype, second.result.dtype
        if len(set(path)) < len(path) or not all(dtype.is_numeric for dtype in path):
            return
        values, modes = self._sets[operand], (first.attributes["mode"], second.attributes["mode"])
        direct = cast_signature(source, target)
        if chain_is_direct(values, *path, *modes):
            if not self._support.permits(self._target, second.op, direct):
                text = f"The target lists no cast from {source} to {target}, so it goes by"
                reason = Reason(Rank.ROUTE, Cause.ROUTE, f"{text} {middle}.", second, direct)
                self._in_chains[first].append(reason)
                self._in_chains[second].append(reason)
        elif keeps(values, source, middle, modes[0]):
            text = f"One cast from {source} to {target} is not proven to give what these two do."
            witness = None
            if found := changed_value(values, source, path[1:], modes[1]):
                member, at_once, by_two = found
                witness = Witness(member, by_two, at_once)
                text = (
                    f"One cast from {source} to {target} would make {format_number(member)} "
                    f"{format_number(at_once)}, where these two give {format_number(by_two)}."
                )
            reason = Reason(Rank.AS_WRITTEN, Cause.VALUE, text, second, witness=witness)
            self._in_chains[first].append(reason)
