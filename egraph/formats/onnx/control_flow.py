"""Runs If, Loop, Scan, SequenceMap and function calls, with castopt's own semantics inside."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Value
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_graph

#: On made-up inputs a loop may never end.
MAX_ITERATIONS = 100_000

#: Runs a body on its inputs. An element is an array, a list for a sequence, or None.
Run = Callable[[Graph, Sequence[Any]], list[Any]]


def evaluate_bodies(node: Node, operands: Sequence[Any], program: Program) -> list[Any] | None:
    """The results, or None if the node is no call and has no bodies of a known meaning."""
    given, captures = operands[: len(node.operands)], operands[len(node.operands) :]
    if callee := node.source and node.source.callee:
        left_out: list[Any] = [None] * (len(callee.inputs) - len(given))
        return evaluate_graph(callee, [*given, *left_out], (), program)
    # Scan had a batch axis until opset 9.
    runner = None if (node.op.name, node.op.version) == ("Scan", 8) else _RUNNERS.get(node.op.name)
    if not runner or not node.bodies:
        return None

    def run(body: Graph, inputs: Sequence[Any]) -> list[Any]:
        return evaluate_graph(body, inputs, captures, program)

    try:
        return runner(node, given, run)
    except (ValueError, IndexError) as error:
        raise NotEvaluableError(f"{node.op} is undefined on its operands: {error}") from error


def _if(node: Node, operands: Sequence[Any], run: Run) -> list[Any]:
    names = [entry.name for entry in node.source.resolved.attribute if entry.HasField("g")]
    return run(node.bodies[names.index("then_branch" if operands[0].item() else "else_branch")], ())


def _loop(node: Node, operands: Sequence[Any], run: Run) -> list[Any]:
    (body,) = node.bodies
    limit, condition = (*operands, None, None)[:2]
    carried = list(operands[2:])
    condition = np.array(True) if condition is None else condition
    iterations: list[list[Any]] = []
    while condition.item() and (limit is None or len(iterations) < limit.item()):
        if len(iterations) == MAX_ITERATIONS:
            raise NotEvaluableError(f"{node.op} runs more than {MAX_ITERATIONS:,} iterations")
        iteration = np.full(body.inputs[0].static_shape or (), len(iterations), np.int64)
        condition, *results = run(body, [iteration, condition, *carried])
        carried, scanned = results[: len(carried)], results[len(carried) :]
        iterations.append(scanned)
    return carried + _stacked(iterations, body.outputs[1 + len(carried) :])


def _scan(node: Node, operands: Sequence[Any], run: Run) -> list[Any]:
    (body,) = node.bodies
    given = {e.name: helper.get_attribute_value(e) for e in node.source.resolved.attribute}

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        """The axis and the step of each tensor that is scanned."""
        axes = given.get(f"scan_{side}_axes", [0] * count)
        steps = [-1 if back else 1 for back in given.get(f"scan_{side}_directions", [0] * count)]
        return list(zip(axes, steps, strict=True))

    count = given["num_scan_inputs"]
    carried = list(operands[:-count])
    inputs = zip(operands[-count:], layouts("input", count), strict=True)
    sequences = [np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in inputs]
    iterations = []
    for elements in zip(*sequences, strict=True):
        results = run(body, [*carried, *map(np.asarray, elements)])
        carried, scanned = results[: len(carried)], results[len(carried) :]
        iterations.append(scanned)
    stacks = _stacked(iterations, body.outputs[len(carried) :])
    outputs = zip(stacks, layouts("output", len(stacks)), strict=True)
    return carried + [np.moveaxis(x[::step], 0, axis) for x, (axis, step) in outputs]


def _sequence_map(node: Node, operands: Sequence[Any], run: Run) -> list[Any]:
    iterations = [
        run(node.bodies[0], [x[iteration] if isinstance(x, list) else x for x in operands])
        for iteration in range(len(operands[0]))
    ]
    return [[results[position] for results in iterations] for position in range(len(node.results))]


def _stacked(iterations: Sequence[Sequence[Any]], outputs: Sequence[Value]) -> list[Any]:
    if iterations:
        return [np.stack(elements) for elements in zip(*iterations, strict=True)]
    if any(value.dtype is DType.OPAQUE for value in outputs):
        raise NotEvaluableError("a loop ran no iteration, and the dtype of its results is unknown")
    return [np.empty((0, *(v.static_shape or ())), numpy_dtype(v.dtype)) for v in outputs]


_RUNNERS = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
