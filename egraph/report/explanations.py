"""Why each cast, transpose and fallback of a result stays."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, tee

from egraph.costs.models import ENode
from egraph.costs.pricing import Pricer
from egraph.ir import DType, Node, Role, Shape, Value
from egraph.numerics.chains import chain_is_direct, changed_value, keeps
from egraph.numerics.variants import half_floats
from egraph.passes.levels import Numerics
from egraph.report.demands import Demands
from egraph.report.fallbacks import stays_on_host
from egraph.report.formatting import format_number
from egraph.report.labels import op_label
from egraph.report.looser import looser_results
from egraph.report.reasons import Cause, Rank, Reason, Witness, changed_member, strongest
from egraph.report.roundings import dropping_levels
from egraph.report.transposes import Obstacles, reason_of, transposes_of
from egraph.selection.saturated import Selection
from egraph.targets.support import cast_signature

_NO_NEED = "No op beside it needs it, but no cheaper program was found."


@dataclass(frozen=True, slots=True)
class Explanation:
    """One cast, transpose or fallback of a result, and why it is there."""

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
    #: The first later level that removes it, or for a cast the rounding that it makes or undoes.
    dropped_at: Numerics | None
    node: Node = field(repr=False)
    #: `cast`, `transpose` or `fallback`.
    kind: str = "cast"

    def __str__(self) -> str:
        use = f"{self.node.op.name} ({self.node.signature})"
        what, gain = {
            "cast": (f"{self.source} to {self.target}", "drops the rounding"),
            "transpose": (op_label(self.node, ""), "removes it, or merges it with another"),
            "fallback": (f"{use} on the host", "takes it off the host"),
        }[self.kind]
        when = " at load" if self.at_load else ""
        way_out = f" --numerics {self.dropped_at} {gain}." if self.dropped_at else ""
        return f"{self.value!r}, {what}{when}: {self.reason}{way_out}"


#: A node, its kind, why it stays, and the first level at which it does not.
_Found = tuple[Node, str, Reason, Numerics | None]


def explain(result: Selection) -> list[Explanation]:
    """Every cast, transpose and fallback of the result, the costliest first."""
    enodes, price = result.space.enodes[result.target], Pricer(result.cost_model)
    views = dict(enodes.nodes(result.graphs))
    copies: dict[Node, float] = defaultdict(float)
    for reader, copy in enodes.copies(result.graphs) if result.target.host else ():
        copies[reader] += price(copy)
    # Optimizing again is slow, so it waits until it is needed, and is done once.
    looser = tee(looser_results(result))
    found = *_casts(result, views), *_transposes(result, looser[0]), *_fallbacks(result, looser[1])
    explanations = [
        Explanation(
            value=node.result.name,
            shape=node.result.shape,
            source=next(iter(node.reads()), node.result).dtype,
            target=node.result.dtype,
            bytes=views[node].bytes,
            cost=price(views[node], node) + (copies[node] if kind == "fallback" else 0),
            at_load=views[node].is_constant,
            reason=reason,
            dropped_at=level,
            node=node,
            kind=kind,
        )
        for node, kind, reason, level in found
    ]
    return sorted(explanations, key=lambda each: (-each.cost, -each.bytes))


def _casts(result: Selection, views: Mapping[Node, ENode]) -> Iterator[_Found]:
    if casts := [node for node in views if node.op.kind.role is Role.CAST]:
        reasoner, levels = _Reasoner(result), dropping_levels(result)
        for cast in casts:
            # A rounding of a constant may look dropped only because it was folded.
            level = None if views[cast].operands[0].is_constant else levels.get(cast)
            yield cast, "cast", reasoner.reason(cast), level


def _transposes(result: Selection, looser: Iterator[Selection]) -> Iterator[_Found]:
    obstacles = Obstacles(result)
    around = {node: obstacles.around(node) for node in transposes_of(result.graphs)}
    level, gone = None, Counter[int]()
    for other in looser if any(o.may_yield for s in around.values() for o in chain(*s)) else ():
        if len(transposes_of(other.graphs)) < len(around):
            level = other.numerics
            gone = obstacles.transposes_near() - Obstacles(other).transposes_near()
        # All levels that drop roundings treat layouts alike.
        if level or other.numerics.drops_roundings:
            break
    for node, sides in around.items():
        passed = {o for o in chain(*sides) if o.may_yield and o.node and id(o.node.source) in gone}
        # An op that a looser level would pass for no gain is not what keeps the transpose.
        reason = reason_of(
            *(
                sorted(side, key=lambda o: (o not in passed, o.may_yield or o.cause is Cause.ORDER))
                for side in sides
            )
        )
        yield node, "transpose", reason, level if passed else None


def _fallbacks(result: Selection, looser: Iterator[Selection]) -> Iterator[_Found]:
    stays, pinned = list(stays_on_host(result)), result.space.terms.lifted.pinned
    pending = {
        id(node.source)
        for stay in stays
        for node in stay.written
        if node in pinned or half_floats([*node.operands, *node.results])
    }
    levels: dict[int, Numerics] = {}
    while pending and (other := next(looser, None)):
        left = {id(node.source) for stay in stays_on_host(other) for node in stay.written}
        levels |= dict.fromkeys(pending - left, other.numerics)
        pending &= left
    for group, why, _ in stays:
        for node in filter(lambda node: any(node.results), group.nodes):
            reason = Reason(Rank.RETYPED, Cause.HOST, why, node, node.signature)
            yield node, "fallback", reason, levels.get(id(node.source))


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
