"""Why no legal program exists: which ops are at fault, and the way out."""

from collections.abc import Sequence

from egraph.ir import NUMERIC, DType, Graph, Node, Role, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import has_effects, with_live_nodes
from egraph.numerics.chains import changed_value
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity
from egraph.passes.lossy import lossy_form, substituted
from egraph.saturation.lift import Lifted
from egraph.saturation.terms import Terms
from egraph.targets import Target, Verdict
from egraph.targets.departures import departs
from egraph.targets.support import cast_signature

_NAMES_SHOWN = 3
_GIVE_I64 = {"shape", "size", "argmax", "argmin", "nonzero"}


def culprits(
    graphs: Sequence[Graph], terms: Terms, target: Target, producible: Sequence[bool]
) -> list[Node]:
    """The illegal nodes that stand between the model and a legal program.

    Those with no legal variant at all come first, as the others may only suffer from them.
    """
    lifted = terms.lifted

    def is_blocked(value: Value) -> bool:
        return not producible[terms.class_of(value)]

    needed = set(filter(is_blocked, lifted.roots))
    suspects = []
    for graph in walk(graphs):
        for node in reversed(graph.nodes):
            is_needed = not needed.isdisjoint(node.results)
            if is_needed:
                needed.update(filter(is_blocked, node.reads()))
            if (is_needed or has_effects(node)) and node not in lifted.support.left_to_runtime:
                suspects.append(node)
    illegal = [n for n in reversed(suspects) if target.judge(n.op, n.signature) is Verdict.ILLEGAL]

    def is_hopeless(node: Node) -> bool:
        return has_effects(node) or not any(
            variant.fidelity is not Fidelity.NARROWER
            and lifted.support.permits(target, node.op, variant.signature)
            for variant in lifted.variants.of(node)
        )

    ops = [node for node in illegal if node.op.kind.role is not Role.CAST]
    first = [node for node in illegal if not any(map(is_blocked, node.reads()))]
    return [node for node in ops if is_hopeless(node)] or first or illegal


def sure_culprits(lifted: Lifted, target: Target) -> list[Node]:
    """Culprits that are plain before saturation: live float arithmetic with no legal form.

    Of the ops that compute, our rules can do without none but a quantize, a dequantize and a prelu.
    """
    return [
        node
        for graph in walk(lifted.graphs)
        for node in with_live_nodes(graph, graph.nodes).nodes
        if node in lifted.support.lacking
        and node.op.kind.role is Role.ARITHMETIC
        and node.op.kind.name not in (*QDQ_KINDS, "prelu")
        and node.result.dtype.is_float
        and target.judge(node.op, node.signature) is Verdict.ILLEGAL
        and not lifted.variants.of(node)
    ]


def unstorable_ends(graph: Graph, target: Target) -> list[str]:
    """A line for each input or output whose dtype the target cannot hold."""
    return [
        f"  {role} {value.name!r} is {value.dtype}, which the target cannot hold.\n"
        f"    Retype it, as in --io-dtype '{value.name}={_suggested(value.dtype, target)}'."
        for role, values in (("input", graph.inputs), ("output", graph.outputs))
        for value in values
        if not target.stores(value.dtype)
    ]


def unstorable_constants(graphs: Sequence[Graph], target: Target) -> list[str]:
    """A line for each op that reads a constant in a dtype that the target cannot hold."""
    readers = {
        (node.op, value.dtype): value
        for graph in walk(graphs)
        for node in graph.nodes
        for value in node.held_constants(target.unstorable)
    }
    return [
        f"  {op.name} reads constant {value.name!r} as {dtype}, which the target cannot hold."
        for (op, dtype), value in readers.items()
    ]


def describe(nodes: Sequence[Node], terms: Terms, target: Target, *, was_lossy: bool) -> list[str]:
    """For each op and its dtypes: where it is, what the target takes, and what would change."""
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault((node.op, node.signature), []).append(node)
    lines, fixed = [], _fixed_sources(nodes, terms, target)
    for group in groups.values():
        node = group[0]
        names = ", ".join(
            repr(n.name or n.result.name) for n in group[:_NAMES_SHOWN] if any(n.results)
        )
        more = f" and {len(group) - _NAMES_SHOWN} more" if len(group) > _NAMES_SHOWN else ""
        lines.append(f"  {node.op.name} on {node.signature}: {names}{more}")
        lines += [f"    {line}" for line in _reasons(node, terms, target)]
        if source := fixed.get(node):
            name, dtype = source.op.name, source.result.dtype
            lines.append(f"    It reads {name}, whose result can only be {dtype}.")
    ways = ["choose a target that has the op"]
    narrowable = (node for node in nodes if node not in fixed)
    if any(value.dtype.is_integer for node in narrowable for value in node.reads()):
        ways.insert(0, "bound the inputs with --range, so that a narrower dtype is proven enough")
    program, support = terms.lifted.program, terms.lifted.support
    if not was_lossy and any(lossy_form(program, node, support, target) for node in nodes):
        ways.insert(-1, "accept a change of values with --allow-lossy")
    ways.insert(-1, "retype an input or output with --io-dtype")
    return [*lines, f"To go on, {'; '.join(ways[:-1])}; or {ways[-1]}."]


def _reasons(node: Node, terms: Terms, target: Target) -> list[str]:
    lines = [target.alternatives(node.op, node.signature)]
    operand = next(iter([node.operands[at] for at in node.data_positions()] or node.reads()), None)
    if operand and operand.dtype.is_numeric and (harm := _harm(node, operand, terms, target)):
        lines.append(harm)
    return lines


def _fixed_sources(nodes: Sequence[Node], terms: Terms, target: Target) -> dict[Node, Node]:
    """The op before each cast, if the format fixes its result in a dtype that the target lacks."""
    fixed = {
        value: node
        for graph in walk(terms.lifted.graphs)
        for node in graph.nodes
        if node.op.dialect != "tosa" and node.op.kind.name in _GIVE_I64
        for value in node.results
        if value and not target.stores(value.dtype)
    }
    casts = (node for node in nodes if node.op.kind.role is Role.CAST)
    return {cast: source for cast in casts if (source := fixed.get(cast.reads()[0]))}


def _harm(node: Node, operand: Value, terms: Terms, target: Target) -> str | None:
    """What the nearest thing to a legal form would change."""
    program, support, dtype = terms.lifted.program, terms.lifted.support, operand.dtype
    is_cast = node.op.kind.role is Role.CAST
    end = node.result.dtype if is_cast else dtype

    def is_way(middle: DType) -> bool:
        steps = [cast_signature(dtype, middle), cast_signature(middle, end)]
        signatures = steps if is_cast else [substituted(node, {dtype: middle})]
        return middle is not dtype and all(support.permits(target, node.op, s) for s in signatures)

    def distance(other: DType) -> tuple[bool, int]:
        return other.is_float != dtype.is_float, -ValueSet.of(other).digits

    middle = min(filter(is_way, NUMERIC), key=distance, default=None)
    if middle is None:
        return None
    if found := changed_value(terms.lifted.sets[operand], dtype, [middle, end], program.cast_mode):
        number, direct, routed = found
        wanted = "" if end is dtype else f", not {direct}"
        return f"By way of {middle}, the value {number} would become {routed}{wanted}."
    other = substituted(node, {dtype: middle})
    if departs([target], node, other, terms.lifted.sets, "dtype"):
        return f"Its kernel for {middle} departs from the specification on values that it may meet."
    if node.op.kind.role is Role.ARITHMETIC:
        return f"In {middle} its result could {'round' if dtype.is_float else 'overflow'} sooner."
    return None


def _suggested(dtype: DType, target: Target) -> DType:
    floats, integers = (DType.F32, DType.F16), (DType.I32, DType.I16, DType.I8)
    near = (*floats, *integers) if dtype.is_float else (*integers, *floats)
    return next(filter(target.stores, near), near[0])
