"""The ops that a runtime runs in f32 between casts of its own, as ONNX Runtime does for f16."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from egraph.ir import DType, Graph, Node, Program, Role, Value
from egraph.ir.edit import between_casts, readers_of, rewrite_graphs, with_live_nodes
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import widened
from egraph.targets import Target, Verdict


def around_widened(graph: Graph, wide: Collection[Node], targets: Sequence[Target]) -> set[Node]:
    """The ops that the runtime widens, and those that decide which roundings it then skips.

    That turns on its own fusions and on each op's neighbours, so no rewrite can keep its answer.
    An op beside a kept value is not among them, as that value must be rounded.
    """
    narrow = {dtype for target in targets for dtype in target.widens}
    kept = {value for value in graph.kept if value.dtype in narrow}
    nodes = set(wide)
    producers: dict[Value, Node] = {}
    # What no rounding to a narrow dtype would change, and what the runtime may leave unrounded.
    exact: set[Value] = set()
    unrounded: set[Value] = set()

    def is_exact(value: Value) -> bool:
        if value in exact or value in unrounded or not value.dtype.is_numeric:
            return value in exact
        return all(map(ValueSet.of(value.dtype).fits, narrow))

    for node in graph.nodes:
        reads, results = node.reads(), [value for value in node.results if value]
        producers.update(dict.fromkeys(results, node))
        data = _moved(node, narrow)
        if node not in wide and data and all(map(is_exact, data)):
            exact.update(results)
        else:
            unrounded.update(value for value in results if value.dtype in narrow)
        if not unrounded.isdisjoint([*reads, *results]):
            nodes.add(node)
    # An op with a kernel is widened too, but only if every op before it is.
    reads = [value for node in nodes.difference(wide) for value in node.reads()]
    nodes.update(producers[value] for value in reads if value in exact and value.dtype in narrow)
    # It must also read some op, so the one that gives a lookup its indices stays.
    for value in [value for node in wide for value in node.reads() if value in exact]:
        lookup = producers[value]
        indexing = [producers[v] for v in lookup.reads() if v.dtype.is_integer and v in producers]
        if indexing:
            nodes.update([lookup, *indexing])
    return {node for node in nodes if kept.isdisjoint([*node.reads(), *node.results])}


def _moved(node: Node, narrow: Collection[DType]) -> list[Value]:
    """The operands whose elements the node passes on, if a narrow dtype holds them."""
    if node.op.kind.role is Role.CAST:
        operand, dtype = node.reads()[0], node.result.dtype
        return [operand] if dtype in narrow or ValueSet.of(operand.dtype).fits(dtype) else []
    positions = node.data_positions() if node.op.kind.role is Role.LAYOUT else ()
    return [value for at in positions if (value := node.operands[at])]


def as_runtime_runs(program: Program, graphs: Sequence[Graph], target: Target) -> list[Graph]:
    """An estimate: each op that has no kernel in f32, and no rounding between two of them."""
    if not target.widens:
        return list(graphs)

    def rewrite(graph: Graph) -> Graph:
        wide = {node for node in graph.nodes if target.runtime_widens(node.op, node.signature)}
        if not wide:
            return graph
        wide |= _isolated(graph, wide, target)
        unrounded: dict[Value, Value] = {}
        nodes: list[Node] = []
        for node in graph.nodes:
            if node in wide:
                run, version = between_casts(program, node, widened(node), unrounded)
                nodes += run
                before, after = (node.operands, node.results), (version.operands, version.results)
                pairs = zip([*before[0], *before[1]], [*after[0], *after[1]], strict=True)
                unrounded |= {old: new for old, new in pairs if old and new and new is not old}
                continue
            if node.op.kind.role is Role.CAST:
                operand = node.reads()[0]
                if operand.dtype is DType.F32 and node.result.dtype in target.widens:
                    unrounded[node.result] = operand
                elif operand in unrounded and node.result.dtype is DType.F32:
                    node = replace(node, op=program.op("identity") or node.op)
                    node.operands = [unrounded[operand]]
            nodes.append(node)
        return with_live_nodes(graph, nodes)

    return rewrite_graphs(graphs, rewrite)


def _isolated(graph: Graph, wide: set[Node], target: Target) -> set[Node]:
    """The ops that have a kernel, but that the runtime widens as all their neighbours are wide."""
    readers = readers_of(graph)
    producers = {value: node for node in graph.nodes for value in node.results}
    isolated = set()
    for node in graph.nodes:
        if node in wide or node.op.kind.role in (Role.CAST, Role.OPAQUE):
            continue
        before = [producers[v] for v in node.reads() if v.dtype in target.widens and v in producers]
        results = [value for value in node.results if value and value.dtype in target.widens]
        after = [reader for value in results for reader in readers.get(value, ())]
        is_enclosed = before and after and wide.issuperset([*before, *after])
        if is_enclosed and target.judge(node.op, widened(node)) is Verdict.LEGAL:
            isolated.add(node)
    return isolated
