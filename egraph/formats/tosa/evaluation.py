"""Runs the TOSA ops that the neutral evaluator cannot, as the specification defines them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from egraph.formats.tosa import kernels, windows
from egraph.formats.tosa.kernels import Call
from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Role, Value
from egraph.ir.dtypes import TOSA_CAST
from egraph.ir.graph import Array
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.evaluator import evaluate_graph, evaluate_node

_KERNELS = kernels.KERNELS | windows.KERNELS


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
        if node.op.name in _KERNELS and not _is_plain(node):
            return _run_kernel(node, operands)
        return _run_promoted(node, operands, program)
    except (ValueError, LookupError, ArithmeticError) as error:
        raise NotEvaluableError(f"{node.op} is undefined on its operands: {error}") from error


def _is_plain(node: Node) -> bool:
    """Whether the op has a kernel here only for uses that depart from its plain meaning."""
    return node.op.name in kernels.DEPARTURES and not node.attributes.get("nonstandard")


def _working_dtype(dtypes: Sequence[DType]) -> DType:
    if DType.F64 in dtypes:
        return DType.F64
    return DType.F32 if any(dtype.is_float for dtype in dtypes) else DType.I64


def _run_kernel(node: Node, operands: Sequence[Array | None]) -> list[Array]:
    working = _working_dtype([value.dtype for value in node.reads()] + [node.result.dtype])
    wide = [
        array.astype(numpy_dtype(working if value.dtype.is_float else DType.I64))
        if value and array is not None
        else None
        for value, array in zip(node.operands, operands, strict=True)
    ]
    results = _KERNELS[node.op.name](Call(node, wide))
    return [
        convert(array, _dtype_of(array), node.result.dtype, TOSA_CAST)
        for array in map(np.asarray, results if isinstance(results, tuple) else [results])
    ]


def _dtype_of(array: Array) -> DType:
    return DType.parse(array.dtype.name)


def _run_promoted(node: Node, operands: Sequence[Array | None], program: Program) -> list[Array]:
    """An ill-formed op, whose operands differ in dtype, runs in one that holds them all."""
    compares = node.op.kind.role is Role.COMPARISON
    dtypes = [value.dtype for value in (*node.reads(), *([] if compares else [node.result]))]
    if len(set(dtypes)) == 1 or node.op.kind.role not in (Role.ARITHMETIC, Role.COMPARISON):
        raise NotEvaluableError(f"castopt has no kernel for {node.op} on {node.signature}.")
    working = _working_dtype(dtypes)
    result = Value("", node.result.dtype if compares else working, node.result.shape)
    values = [value and replace(value, dtype=working) for value in node.operands]
    wide = [None if x is None else x.astype(numpy_dtype(working)) for x in operands]
    arrays = evaluate_node(replace(node, operands=values, results=[result]), wide, program)
    return [convert(x, result.dtype, node.result.dtype, TOSA_CAST) for x in arrays if x is not None]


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
