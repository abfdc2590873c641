"""Why each cast of a result stays."""

from dataclasses import dataclass, field, replace

from egraph.costs.pricing import Pricer
from egraph.ir import DType, Node, Role, Shape, Value, walk
from egraph.numerics.analysis import analyse
from egraph.numerics.chains import chain_is_direct, changed_value, keeps
from egraph.passes.folding import is_small
from egraph.passes.levels import Numerics
from egraph.report.demands import Demand, Demands, Rank, moved_by, strongest
from egraph.report.reasons import Cause, Reason, Witness, changed_member, format_number
from egraph.report.roundings import dropping_levels
from egraph.selection.saturated import Selection
from egraph.targets.support import cast_signature

_NO_NEED = Reason(Cause.COST, "No op beside it needs it, but no cheaper program was found.")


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
            cost=price(view),
            at_load=view.is_constant,
            reason=reasoner.reason(cast),
            # A rounding of a constant may look dropped only because it was folded.
            dropped_at=None if view.operands[0].is_constant else levels.get(cast),
            node=cast,
        )
        for cast, view in casts
    ]
    return sorted(explanations, key=lambda each: (-each.cost, -each.bytes))


class _Reasoner:
    def __init__(self, result: Selection) -> None:
        space, lifted = result.space, result.space.terms.lifted
        constants = {value: values for value, values in lifted.sets.items() if value.load}
        self._sets = analyse(result.graphs, constants | space.prepared.ranges, is_small)
        self._target, self._support = result.target, lifted.support
        self._demands = Demands(result, self._sets)
        self._retyped = set(space.prepared.retyped.values())
        self._in_chains: dict[Node, Demand | None] = {}
        last_casts: dict[Value, Node] = {}
        for node in (node for graph in walk(result.graphs) for node in graph.nodes):
            if node.op.kind.role is Role.CAST:
                last_casts[node.result] = node
                if first := last_casts.get(node.reads()[0]):
                    self._add_chain(first, node)
            elif len(moved := moved_by(node)) == 1 and moved[0] in last_casts:
                last_casts.update((value, last_casts[moved[0]]) for value in node.results if value)

    def reason(self, cast: Node) -> Reason:
        before, change = self._demands.before(cast), self._change(cast)
        demand = strongest(
            [
                self._demands.lossy(cast),
                self._in_chains.get(cast),
                self._of_input(cast),
                self._demands.after(cast),
                # After an op that ran wide, what matters is the rounding.
                None if change and before and before.rank is not Rank.LOSSY else before,
                change,
            ]
        )
        if demand is None:
            return _NO_NEED
        reason = demand.reason
        if demand.rank is Rank.LOSSY and change:
            text = f"{reason} {change.reason}"
            return replace(reason, text=text, witness=change.reason.witness)
        if demand.rank in (Rank.INTERFACE, Rank.VALUE) and before:
            wide = before.reason
            return replace(reason, text=f"{wide} {reason}", node=wide.node, missing=wide.missing)
        return reason

    def _of_input(self, cast: Node) -> Demand | None:
        operand = cast.reads()[0]
        if operand not in self._retyped:
            return None
        text = f"--io-dtype made {operand.name!r} {operand.dtype}."
        return Demand(Rank.INTERFACE, Reason(Cause.INTERFACE, text))

    def _change(self, cast: Node) -> Demand | None:
        """What the cast does to values, if it does anything."""
        operand, target = cast.reads()[0], cast.result.dtype
        if not (operand.dtype.is_numeric and target.is_numeric):
            text = f"castopt does not reason about casts from {operand.dtype} to {target}."
            return Demand(Rank.VALUE, Reason(Cause.FIXED, text))
        conversion = self._sets[operand], operand.dtype, target, cast.attributes["mode"]
        if keeps(*conversion):
            return None
        step = f"The {'rounding' if target.is_float else 'conversion'} to {target}"
        if not (found := changed_member(*conversion)):
            text = f"{step} is not proven to keep every value."
            return Demand(Rank.VALUE, Reason(Cause.VALUE, text))
        member, changed = found
        text = f"{step} changes values: {format_number(member)} becomes {format_number(changed)}."
        witness = Witness(member, changed, member)
        return Demand(Rank.VALUE, Reason(Cause.VALUE, text, witness=witness))

    def _add_chain(self, first: Node, second: Node) -> None:
        """Note why two casts in a row are not one."""
        operand = first.reads()[0]
        source, middle, target = path = operand.dtype, first.result.dtype, second.result.dtype
        if len(set(path)) < len(path) or not all(dtype.is_numeric for dtype in path):
            return
        values, modes = self._sets[operand], (first.attributes["mode"], second.attributes["mode"])
        direct = cast_signature(source, target)
        if chain_is_direct(values, *path, *modes):
            if self._support.permits(self._target, second.op, direct):
                return
            text = f"The target lists no cast from {source} to {target}, so it goes by {middle}."
            casts = [first, second]
            demand = Demand(Rank.ROUTE, Reason(Cause.ROUTE, text, second, direct))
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
            casts = [first]
            demand = Demand(Rank.AS_WRITTEN, Reason(Cause.VALUE, text, second, witness=witness))
        else:
            return
        for cast in casts:
            self._in_chains[cast] = strongest([self._in_chains.get(cast), demand])
