"""Two greedy legalizers. These are our own reimplementations, on castopt's readers and targets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from egraph import formats, targets
from egraph.ir import DType, Graph, Node, Program, Role, Value

NARROW = (DType.F16, DType.BF16)


def wrap(source: Path, output: Path, target: str, *, shorten: bool = False) -> None:
    """Run each narrow float op that the target lacks in f32, between casts.

    With `shorten`, as in CANN's AutoCast, a value is widened once, and a widened op reads another's
    f32 result. That drops the rounding between the two.
    """
    program, table = formats.read(source), targets.load(target)
    graphs = [
        _without_dead_casts(graph, list(_wrapped(graph, program, table, shorten)))
        for graph in program.graphs
    ]
    program.save(graphs, output)


def _wrapped(
    graph: Graph, program: Program, target: targets.Target, shorten: bool
) -> Iterator[Node]:
    def cast(operand: Value, result: Value) -> Node:
        op = program.op("cast")
        assert op is not None
        return Node(op, [operand], [result], {"mode": program.cast_mode})

    wide: dict[Value | None, Value] = {}
    for node in graph.nodes:
        if not _needs_widening(node, target):
            yield node
            continue
        if not shorten:
            wide.clear()
        for operand in _narrow(node.operands):
            if operand not in wide:
                wide[operand] = _widened(operand)
                yield cast(operand, wide[operand])
        wide.update({result: _widened(result) for result in _narrow(node.results)})
        yield replace(
            node,
            operands=[wide.get(operand, operand) for operand in node.operands],
            results=[wide.get(result, result) for result in node.results],
        )
        yield from (cast(wide[result], result) for result in _narrow(node.results))


def _needs_widening(node: Node, target: targets.Target) -> bool:
    op, signature = node.op, node.signature
    return op.kind.role not in (Role.CAST, Role.OPAQUE) and (
        target.judge(op, signature) is targets.Verdict.ILLEGAL
        or target.runtime_widens(op, signature)
    )


def _narrow(values: Sequence[Value | None]) -> list[Value]:
    return [value for value in values if value and value.dtype in NARROW]


def _widened(value: Value) -> Value:
    return Value(f"{value.name}_f32", DType.F32, value.shape)


def _without_dead_casts(graph: Graph, nodes: list[Node]) -> Graph:
    read = {*graph.outputs, *(value for node in nodes for value in node.reads())}
    return replace(graph, nodes=[node for node in nodes if node.source or node.result in read])
