"""What every program of FX graphs provides: ops for new nodes, and eager mode to run them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._library.utils import has_fake_kernel

from egraph.formats.torch.aliasing import READS_STRIDES, written
from egraph.formats.torch.calls import attribute, op_name, overload, packet_name, val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.meaning import CAST, COMMON, allowed_dtypes, make_op, result_variables
from egraph.formats.torch.new_ops import IN_ALL_FORMATS, has_plain_kernel, overloads, overloads_for
from egraph.formats.torch.reader import has_several_results
from egraph.formats.torch.table import float_kind, row_named
from egraph.formats.torch.tensors import FLOATS, NARROW, TORCH_DTYPES, dtype_of, to_array, to_tensor
from egraph.ir import KINDS, DType, Node, NotEvaluableError, Op, Program, Role, Value
from egraph.ir.edit import in_dtype
from egraph.ir.graph import Array


class FxProgram(Program):
    _dialect: Dialect

    def op(self, kind: str) -> Op | None:
        """Where integers and floats need different overloads, this is the one for integers."""
        if kind == "cast":
            return CAST
        dtypes = [d for d in (DType.I32, DType.F32, DType.BOOL) if has_plain_kernel(kind, d)]
        names = {dtype: self._dialect.first(overloads(kind, dtype)) for dtype in dtypes}
        name = names[dtypes[0]]
        return _new_op(name, kind, [d for d in dtypes if names[d] == name], 1) if name else None

    def op_for(
        self, kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
    ) -> Op | None:
        if kind in IN_ALL_FORMATS:
            return self.op(kind)
        dtypes = {value.dtype for value in (operands[1:] if kind == "select" else operands)}
        if KINDS[kind].role is not Role.COMPARISON:
            dtypes.add(result.dtype)
        # An op admits the dtype that it is read in, but not every layout kernel has them all.
        known = COMMON if KINDS[kind].role is Role.LAYOUT else TORCH_DTYPES
        if not operands or len(dtypes) > 1 or not dtypes.issubset(known):
            return None
        name = self._dialect.first(overloads_for(kind, operands, result, attributes))
        return _new_op(name, kind, list(dtypes), len(operands)) if name else None

    def custom_op(self, name: str) -> Op | None:
        domain, _, kernel = name.rpartition(".")
        op = getattr(getattr(getattr(torch.ops, domain), kernel, None), "default", None)
        # A program cannot hold a call that does not run on fake tensors.
        if not op or op._schema.is_mutable or not has_fake_kernel(op):
            return None
        return make_op(op_name(op), KINDS["float_kernel"], ("T",), ("T",), FLOATS)

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        source = node.source.node if node.source else None
        if source and (obstacle := _obstacle(source, node)):
            raise NotEvaluableError(f"{node.op} {obstacle}.")
        tensors = [_operand(node, position, array) for position, array in enumerate(operands)]
        version = node
        if _runs_wide(node):
            version = replace(node, results=[in_dtype(node.result, DType.F32), *node.results[1:]])
        target, args, kwargs = self._dialect.emit(version, tensors)
        try:
            with torch.no_grad():
                results = target(*fx.map_arg(args, attribute), **fx.map_arg(kwargs, attribute))
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            raise NotEvaluableError(f"{node.op} fails in eager mode: {error}") from error
        if not (source and has_several_results(source)):
            results = [results]
        pairs = zip(node.results, results, strict=True)
        return [_array(value, result) if value else None for value, result in pairs]


def _new_op(name: str, kind_name: str, dtypes: Sequence[DType], count: int) -> Op | None:
    """The op that the reader gives a call of `name` on `count` tensors, if it takes so many."""
    kind, row = KINDS[kind_name], row_named(name)
    variables = tuple(slot.variable for slot in row.slots) if row else ("T",) * count
    if kind_name == "concat":
        variables *= count
    if count > len(variables):
        return None
    if any(dtype.is_float for dtype in dtypes):
        kind = float_kind(kind, is_scaled=False)
    allowed = frozenset().union(*(allowed_dtypes(kind, dtype) for dtype in dtypes))
    return make_op(name, kind, variables, result_variables(kind), allowed)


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


def _operand(node: Node, position: int, array: Array | None) -> Any:
    value = node.operands[position]
    if value is None or array is None:
        return None
    if value.dtype is DType.OPAQUE:
        return array.item()
    tensor = to_tensor(array, value.dtype)
    given = node.source.operands[position].given if node.source else None
    if isinstance(given, torch.Tensor) and tensor.numel() == 1:
        return tensor.item()
    if _runs_wide(node) and node.op.operand_variable(position) == "T":
        return tensor.float()
    return tensor.to(val(given).device) if isinstance(given, fx.Node) else tensor


def _array(value: Value, result: Any) -> Array:
    if dtype_of(result) is not DType.OPAQUE:
        return to_array(result.to(TORCH_DTYPES.get(value.dtype, result.dtype)))
    boxed = np.empty((), object)
    boxed[()] = result
    return boxed
