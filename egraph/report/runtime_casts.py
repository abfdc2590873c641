"""An estimate of the casts that a runtime inserts by itself, as ONNX Runtime does for f16."""

from collections.abc import Sequence
from dataclasses import replace

from egraph.ir import DType, Graph, Node, Program, Role, Value
from egraph.ir.edit import between_casts, readers_of, rewrite_graphs, with_live_nodes
from egraph.numerics.variants import widened
from egraph.targets import Target, Verdict


def as_runtime_runs(program: Program, graphs: Sequence[Graph], target: Target) -> list[Graph]:
    """The graphs with each op that has no kernel in f32, and no rounding between two of them."""

    def rewrite(graph: Graph) -> Graph:
        wide = {node for node in graph.nodes if target.runtime_widens(node.op, node.signature)}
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
