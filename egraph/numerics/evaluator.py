"""Runs graphs on NumPy arrays. It knows no rewrite rule, so it can judge them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from egraph.ir import Graph, Node, NotEvaluableError, Program, Value
from egraph.ir.graph import Array
from egraph.numerics import kernels
from egraph.numerics.arrays import in_row_order
from egraph.numerics.kernels.settled import require_settled
from egraph.numerics.memo import loaded

Step: TypeAlias = "Callable[[Node, Sequence[Array | None], Program], Sequence[Array | None]]"

# Formats run bodies through `evaluate_graph`, so an argument would not reach them.
_step: ContextVar[Step] = ContextVar("step")


def evaluate_node(
    node: Node, operands: Sequence[Array | None], program: Program, *, settled: bool = False
) -> Sequence[Array | None]:
    """The results of `node`. If it has bodies, `operands` ends with its captures.

    Raises `NotEvaluableError` if the node cannot be run or a result is undefined. With `settled`,
    it also does so unless every correct runtime gives the same bits.
    """
    if settled:
        require_settled(node, operands)
    with np.errstate(all="ignore"):
        try:
            results = kernels.run(node, operands, settled=settled)
        except (ValueError, IndexError, OverflowError) as error:
            raise NotEvaluableError(f"{node.op} is undefined on its operands: {error}") from error
        if results is None:
            return program.evaluate(node, [_in_row_order(operand) for operand in operands])
    return results


def evaluate_graph(
    graph: Graph, inputs: Sequence[Array], captures: Sequence[Array], program: Program
) -> list[Array]:
    """The outputs of `graph`, which is one of `program`'s or a body inside one."""
    wanted = set(graph.outputs)
    found = {
        value: array for value, array in trace(graph, inputs, captures, program) if value in wanted
    }
    return [found[value] for value in graph.outputs]


def trace(
    graph: Graph, inputs: Sequence[Array], captures: Sequence[Array], program: Program
) -> Iterator[tuple[Value, Array]]:
    """Each input, each result and each constant output, as it becomes known.

    Holds no array past its last reader.
    """
    live = dict(zip((*graph.inputs, *graph.captures), (*inputs, *captures), strict=True))
    yield from list(live.items())
    step = _step.get(evaluate_node)
    last_reader = {value: node for node in graph.nodes for value in node.reads()}

    for node in graph.nodes:
        reads = node.reads()
        for value in reads:
            if value.load and value not in live:
                live[value] = loaded(value)
        operands = [live[value] if value else None for value in (*node.operands, *node.captures)]
        # An ONNX sequence is a list and an empty optional is None. Both pass like any array.
        results: Sequence[Any] = step(node, operands, program)
        for value in reads:
            if last_reader[value] is node:
                live.pop(value, None)
        for result, array in zip(node.results, results, strict=False):
            if result:
                yield result, array
                if result in last_reader:
                    live[result] = array

    yield from ((value, value.load()) for value in graph.outputs if value.load)


@contextmanager
def stepping(step: Step) -> Iterator[None]:
    """Within the block, graphs and their bodies run `step` in the place of `evaluate_node`."""
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


def _in_row_order(operand: Array | None) -> Array | None:
    return in_row_order(operand, operand.dtype) if isinstance(operand, np.ndarray) else operand
