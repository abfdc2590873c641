"""Runs the TOSA ops that the neutral evaluator cannot, as the specification defines them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from egraph.formats.tosa.kernels import DEPARTURES, KERNELS, Call
from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Role
from egraph.ir.dtypes import TOSA_CAST
from egraph.ir.graph import Array
from egraph.numerics.arrays import in_row_order
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.evaluator import evaluate_graph, evaluate_node
from egraph.numerics.kernels.kernel import BoundKernel
from egraph.numerics.memo import remembered


def evaluate(node: Node, operands: Sequence[Array | None], program: Program) -> list[Array]:
    if literal := node.attributes.get("literal"):
        return [literal()]
    values = [value for value in (*node.operands, *node.results) if value]
    arrays = [array for array in operands if array is not None]
    try:
        if node.op.kind.role is Role.OPAQUE:
            return _control_flow(node, arrays, program)
        if not all(value.dtype.is_numeric for value in values):
            raise NotEvaluableError(f"{node.op} has quantized, block-scaled or shape values.")
        return _run_wide(node, operands, program)
    except (ValueError, LookupError, ArithmeticError) as error:
        raise NotEvaluableError(f"{node.op} is undefined on its operands: {error}") from error


def _run_wide(node: Node, operands: Sequence[Array | None], program: Program) -> list[Array]:
    """Runs an op in a dtype that holds all of its own, and converts its results."""
    name, role = node.op.name, node.op.kind.role
    compares = role is Role.COMPARISON
    dtypes = {value.dtype for value in (*node.reads(), *([] if compares else [node.result]))}
    floats = DType.F64 if DType.F64 in dtypes else DType.F32
    if name in KERNELS and (name not in DEPARTURES or "nonstandard" in node.attributes):
        wide = [floats if x and x.dtype.is_float else DType.I64 for x in node.operands]
        kernel = BoundKernel(
            _call, (name, repr(node.attributes), node.fingerprint, node.signature), node
        )
        found = remembered(kernel, *map(_widened, operands, wide))
        results: Sequence[Any] = [found.real, found.imag] if np.iscomplexobj(found) else [found]
    elif len(dtypes) > 1 and role in (Role.ARITHMETIC, Role.COMPARISON):
        # The op is ill-formed: its operands differ in dtype.
        dtype = floats if any(dtype.is_float for dtype in dtypes) else DType.I64
        values = [value and replace(value, dtype=dtype) for value in node.operands]
        result = node.result if compares else replace(node.result, dtype=dtype)
        promoted = replace(node, operands=values, results=[result])
        results = evaluate_node(promoted, [_widened(x, dtype) for x in operands], program)
    else:
        raise NotEvaluableError(f"castopt has no kernel for {node.op} on {node.signature}.")
    return [
        convert(array, DType.parse(array.dtype.name), node.result.dtype, TOSA_CAST)
        for array in map(np.asarray, results)
    ]


def _call(node: Node, *operands: Array | None) -> Any:
    return KERNELS[node.op.name](Call(node, operands))


def _widened(array: Array | None, dtype: DType) -> Array | None:
    return None if array is None else in_row_order(array, numpy_dtype(dtype))


def _control_flow(node: Node, arrays: Sequence[Array], program: Program) -> list[Array]:
    operands, captures = list(arrays[: len(node.operands)]), arrays[len(node.operands) :]

    def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        return evaluate_graph(graph, inputs, captures, program)

    if node.op.name == "cond_if":
        branch = node.bodies[0 if operands[0].item() else 1]
        return run(branch, operands[1:] if branch.inputs else ())
    if node.op.name == "while_loop":
        condition, body = node.bodies
        while run(condition, operands)[0].item():
            operands = run(body, operands)
        return operands
    for graph in program.graphs:
        if graph.name == node.attributes.get("callee"):
            return run(graph, operands)
    raise NotEvaluableError(f"castopt has no kernel for {node.op.name}.")
