"""Runs single nodes in eager mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx

from egraph.formats.torch.aliasing import READS_STRIDES, written
from egraph.formats.torch.calls import attribute, overload, packet_name, val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.reader import has_several_results
from egraph.formats.torch.tensors import NARROW, TORCH_DTYPES, dtype_of, to_array, to_tensor
from egraph.ir import DType, Node, NotEvaluableError, Role, Value
from egraph.ir.graph import Array


def evaluate(dialect: Dialect, node: Node, arrays: Sequence[Array | None]) -> list[Array | None]:
    if node.source and (obstacle := _obstacle(node.source.node, node)):
        raise NotEvaluableError(f"{node.op} {obstacle}.")
    operands = [_operand(node, position, array) for position, array in enumerate(arrays)]
    target, args, kwargs = dialect.emit(_widened(node), operands)
    args, kwargs = fx.map_arg((args, kwargs), attribute)
    try:
        with torch.no_grad():
            results = target(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
        raise NotEvaluableError(f"{node.op} fails in eager mode: {error}") from error
    if not (node.source and has_several_results(node.source.node)):
        results = [results]
    pairs = zip(node.results, results, strict=True)
    return [_array(value, result) if value else None for value, result in pairs]


def _obstacle(source: fx.Node, node: Node) -> str | None:
    op = overload(source.target)
    if written(source):
        return "writes to memory"
    if packet_name(source).startswith(READS_STRIDES):
        return "depends on strides"
    if node.op.kind.role is Role.OPAQUE and op and torch.Tag.nondeterministic_seeded in op.tags:
        return "draws random numbers"
    if op is None and source.target.__module__.startswith(("torch.amp", "torch._functorch")):
        return "changes how later calls run"
    return None


def _runs_wide(node: Node) -> bool:
    return (
        node.op.kind.role is Role.ARITHMETIC
        and node.result.dtype in NARROW
        and DType.F32 in node.op.allowed["T"]
    )


def _widened(node: Node) -> Node:
    if not _runs_wide(node):
        return node
    return replace(node, results=[replace(node.result, dtype=DType.F32), *node.results[1:]])


def _operand(node: Node, position: int, array: Array | None) -> Any:
    value = node.operands[position]
    if value is None or array is None:
        return None
    is_number = node.source and isinstance(node.source.operands[position].given, torch.Tensor)
    if value.dtype is DType.OPAQUE:
        return array.item()
    tensor = to_tensor(array, value.dtype)
    if is_number and tensor.numel() == 1:
        return tensor.item()
    if _runs_wide(node) and node.op.operand_variable(position) == "T":
        return tensor.float()
    given = val(node.source.operands[position].given) if node.source else tensor
    return tensor if is_number else tensor.to(given.device)


def _array(value: Value, result: Any) -> Array:
    if dtype_of(result) is not DType.OPAQUE:
        return to_array(result.to(TORCH_DTYPES.get(value.dtype, result.dtype)))
    boxed = np.empty((), object)
    boxed[()] = result
    return boxed
