"""Why no legal program exists: which ops are at fault, and the way out."""

from collections.abc import Mapping, Sequence

from egraph.errors import some
from egraph.ir import NUMERIC, DType, Graph, Node, Role, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import has_effects, with_live_nodes
from egraph.numerics.chains import changed_value
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity
from egraph.passes.lossy import substituted
from egraph.saturation.lift import Lifted
from egraph.saturation.terms import Terms
from egraph.selection.hints import Hints, suggested_dtype
from egraph.targets import Target, Verdict
from egraph.targets.departures import departs
from egraph.targets.support import cast_signature

_GIVE_I64 = {"shape", "size", "argmax", "argmin", "nonzero"}
_FORMATS = {"onnx": "ONNX", "aten": "PyTorch"}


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
    fixed = {} if target.stores(DType.I64) else _fixed_to_i64([graph])

    def way(value: Value) -> str:
        if value in fixed or not value.dtype.is_numeric:
            return fixed.get(value, "No cast leads to a dtype that it can.")
        return f"Retype it, as in --io-dtype '{value.name}={suggested_dtype(value.dtype, target)}'."

    return [
        f"  {role} {value.name!r} is {value.dtype}, which the target cannot hold.\n    {way(value)}"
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
    lines, fixed = [], {} if target.stores(DType.I64) else _fixed_to_i64(terms.lifted.graphs)
    for group in groups.values():
        node = group[0]
        names = some([n.name or n.result.name for n in group if any(n.results)])
        lines.append(f"  {node.op.name} on {node.signature}: {names}")
        lines += [f"    {line}" for line in _reasons(node, terms, target)]
        lines += [f"    {line}" for line in _demands(node, fixed)]
    # No option changes what the format demands.
    is_stuck = any(_demands(node, fixed) for node in nodes)
    ways = [] if is_stuck else [*Hints(nodes, terms.lifted, target).ways(was_lossy=was_lossy)]
    last = "choose a target that holds i64" if is_stuck else "choose a target that has the op"
    return [*lines, f"To go on, {'; '.join(ways)}; or {last}." if ways else f"To go on, {last}."]


def _reasons(node: Node, terms: Terms, target: Target) -> list[str]:
    lines = [target.alternatives(node.op, node.signature)]
    operand = next(iter([node.operands[at] for at in node.data_positions()] or node.reads()), None)
    if operand and operand.dtype.is_numeric and (harm := _harm(node, operand, terms, target)):
        lines.append(harm)
    return lines


def _fixed_to_i64(graphs: Sequence[Graph]) -> dict[Value, str]:
    """Each computed value that the format itself demands in i64, with a sentence that says so."""
    fixed = {}
    for node in (node for graph in walk(graphs) for node in graph.nodes):
        op, owner = node.op, _FORMATS.get(node.op.dialect)
        for at, value in enumerate(node.operands):
            if value and value.dtype is DType.I64 and not value.load and op.is_setting(at):
                fixed[value] = f"{owner} itself demands i64 for operand {at} of {op.name}."
        for at, value in enumerate(node.results if owner else ()):
            is_index = op.kind.name in _GIVE_I64 or (at and op.kind.name in ("top_k", "max_pool"))
            if value and value.dtype is DType.I64 and is_index:
                fixed[value] = f"{owner} itself demands i64 for the result of {op.name}."
    return fixed


def _demands(node: Node, fixed: Mapping[Value, str]) -> list[str]:
    return [*dict.fromkeys(fixed[v] for v in (*node.reads(), *node.results) if v and v in fixed)]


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
