"""Why no legal program exists: which ops are at fault, and the way out."""

from collections.abc import Sequence

from egraph.ir import NUMERIC, DType, Graph, Node, Role, Signature, Value, walk
from egraph.ir.edit import has_effects
from egraph.numerics.chains import changed_value
from egraph.numerics.lossy import lossy_form
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity
from egraph.saturation.terms import Terms
from egraph.targets import Target, Verdict
from egraph.targets.menu import cast_signature

_NAMES_SHOWN = 3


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
            if is_needed or has_effects(node):
                suspects.append(node)
    illegal = [n for n in reversed(suspects) if target.judge(n.op, n.signature) is Verdict.ILLEGAL]

    def is_hopeless(node: Node) -> bool:
        return has_effects(node) or not any(
            variant.fidelity is not Fidelity.NARROWER
            and lifted.menu.permits(target, node.op, variant.signature)
            for variant in lifted.offers.of(node)
        )

    ops = [node for node in illegal if node.op.kind.role is not Role.CAST]
    first = [node for node in illegal if not any(map(is_blocked, node.reads()))]
    return [node for node in ops if is_hopeless(node)] or first or illegal


def unstorable_ends(graph: Graph, target: Target) -> list[str]:
    """A line for each input or output whose dtype the target cannot hold."""
    return [
        f"  {role} {value.name!r} is {value.dtype}, which the target cannot hold.\n"
        f"    Retype it, as in --io-dtype '{value.name}={_suggested(value.dtype, target)}'."
        for role, values in (("input", graph.inputs), ("output", graph.outputs))
        for value in values
        if not target.stores(value.dtype)
    ]


def describe(nodes: Sequence[Node], terms: Terms, target: Target, *, was_lossy: bool) -> list[str]:
    """For each op and its dtypes: where it is, what the target takes, and what would change."""
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault((node.op, node.signature), []).append(node)
    lines = []
    for group in groups.values():
        node = group[0]
        names = ", ".join(
            repr(n.name or n.result.name) for n in group[:_NAMES_SHOWN] if any(n.results)
        )
        more = f" and {len(group) - _NAMES_SHOWN} more" if len(group) > _NAMES_SHOWN else ""
        lines.append(f"  {node.op.name} on {node.signature}: {names}{more}")
        lines += [f"    {line}" for line in _reasons(node, terms, target)]
    ways = ["choose a target that has the op"]
    if any(value.dtype.is_integer for node in nodes for value in node.reads()):
        ways.insert(0, "bound the inputs with --range, so that a narrower dtype is proven enough")
    if not was_lossy and any(lossy_form(terms.lifted.program, n, terms.lifted.menu) for n in nodes):
        ways.insert(-1, "accept a change of values with --allow-lossy")
    ways.insert(-1, "retype an input or output with --io-dtype")
    return [*lines, f"To go on, {'; '.join(ways[:-1])}; or {ways[-1]}."]


def _reasons(node: Node, terms: Terms, target: Target) -> list[str]:
    accepted = target.accepted(node.op)
    operand = next(iter([node.operands[at] for at in node.data_positions()] or node.reads()), None)
    if node.op.kind.role is Role.CAST and operand:
        accepted = [text for text in accepted if text.startswith(f"{operand.dtype} ")]
    lines = [
        f"The target accepts: {', '.join(accepted)}." if accepted else "The target has no such op."
    ]
    values = terms.lifted.sets.get(operand) if operand else None
    if operand and values and (witness := _witness(node, operand.dtype, values, terms, target)):
        lines.append(witness)
    return lines


def _witness(
    node: Node, dtype: DType, values: ValueSet, terms: Terms, target: Target
) -> str | None:
    """A value that the nearest thing to a legal form would change."""
    program, menu = terms.lifted.program, terms.lifted.menu
    cast = program.op("cast")
    assert cast
    by_precision = sorted(
        NUMERIC, key=lambda d: (d.is_float != dtype.is_float, -ValueSet.of(d).digits)
    )
    end = node.result.dtype if node.op.kind.role is Role.CAST else dtype
    for middle in by_precision:
        if node.op.kind.role is Role.CAST:
            steps = cast_signature(dtype, middle), cast_signature(middle, end)
            is_way = all(menu.permits(target, cast, step) for step in steps)
        else:
            own = node.signature
            operands, results = (
                tuple(middle if d is dtype else d for d in side) for side in own[:2]
            )
            is_way = target.judge(node.op, Signature(operands, results)) is Verdict.LEGAL
        if is_way and (found := changed_value(values, dtype, [middle, end], program.cast_mode)):
            number, direct, routed = found
            wanted = "" if end is dtype else f", not {direct}"
            return f"By way of {middle}, the value {number} would become {routed}{wanted}."
    return None


def _suggested(dtype: DType, target: Target) -> DType:
    floats, integers = (DType.F32, DType.F16), (DType.I32, DType.I16, DType.I8)
    near = (*floats, *integers) if dtype.is_float else (*integers, *floats)
    return next(filter(target.stores, near), near[0])
