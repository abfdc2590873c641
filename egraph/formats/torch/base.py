"""What every program of FX graphs provides: ops for new nodes, and eager mode to run them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._library.utils import has_fake_kernel

from egraph.formats.torch import eager
from egraph.formats.torch.calls import op_name
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.meaning import CAST, allowed_dtypes, make_op
from egraph.formats.torch.new_ops import IN_ALL_FORMATS, has_plain_kernel, overloads, overloads_for
from egraph.formats.torch.table import float_kind, row_named
from egraph.formats.torch.tensors import FLOATS, INTEGERS, TORCH_DTYPES
from egraph.ir import KINDS, DType, Node, Op, Program, Role, Value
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
        if not operands or len(dtypes) > 1 or not dtypes <= TORCH_DTYPES.keys():
            return None
        # An op admits the dtype that it is read in, but not every layout kernel has these.
        if KINDS[kind].role is Role.LAYOUT and not dtypes <= FLOATS | INTEGERS | {DType.BOOL}:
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
        return eager.evaluate(self._dialect, node, operands)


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
    results = ("",) if kind.role is Role.COMPARISON else ("T",)
    allowed = frozenset().union(*(allowed_dtypes(kind, dtype) for dtype in dtypes))
    return make_op(name, kind, variables, results, allowed)
