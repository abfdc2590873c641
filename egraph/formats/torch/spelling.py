"""How each dialect spells the ops that castopt adds, and the versions that it makes of others."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import fx
from torch._library.utils import has_fake_kernel
from torch._ops import OpOverload

from egraph.formats.torch.attributes import axis_arguments
from egraph.formats.torch.calls import (
    bind,
    is_tensor,
    named_arguments,
    op_name,
    overload,
    packet_name,
    val,
    with_arguments,
)
from egraph.formats.torch.meaning import CAST, Call, allowed_dtypes, make_op
from egraph.formats.torch.new_ops import has_plain_kernel, new_arguments, overloads, overloads_for
from egraph.formats.torch.table import float_kind, row_named
from egraph.formats.torch.tensors import FLOATS, TORCH_DTYPES, dtype_of, shape_of
from egraph.ir import KINDS, DType, Node, Op, Role, Value

Spelled = tuple[Any, tuple[Any, ...], dict[str, Any]]

_IN_ALL_FORMATS = ("cast", "identity", "reshape", "transpose")
_DIM_ORDER = {
    "_to_copy.default": "dim_order_ops._to_dim_order_copy.default",
    "clone.default": "dim_order_ops._clone_dim_order.default",
}
_COPIES = {
    "view.default": "view_copy.default",
    "permute.default": "permute_copy.default",
    "slice.Tensor": "slice_copy.Tensor",
}


@dataclass(frozen=True, eq=False)
class Dialect:
    #: Where its ops are looked up.
    namespaces: Any
    #: Whether it has only the ops of Core ATen.
    is_core: bool
    #: The ops that it has in the place of ATen's.
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: Whether the program runs on strided tensors, and is not on its way into a compiler.
    has_strides: bool = True

    @staticmethod
    def of(name: str, graph: fx.Graph) -> Dialect:
        """The dialect that an `ExportedProgram` goes by, for a program with this graph."""
        if name != "EDGE":
            return Dialect(torch.ops, is_core=name != "TRAINING")
        from executorch.exir.dialects._ops import ops

        skips_dim_order = any(packet_name(node) in ("_to_copy", "clone") for node in graph.nodes)
        return Dialect(ops.edge, True, _COPIES if skips_dim_order else _COPIES | _DIM_ORDER)

    def look_up(self, name: str) -> Any:
        """The op that `op_name` gives this name."""
        return operator.attrgetter(name if name.count(".") > 1 else f"aten.{name}")(self.namespaces)

    @cached_property
    def targets(self) -> dict[str, Any]:
        """What a call of each kind that all formats have calls."""
        names = {kind: self._first(overloads(kind, DType.F32)) for kind in _IN_ALL_FORMATS}
        return {kind: self.look_up(name) for kind, name in names.items() if name}

    def op(self, kind: str) -> Op | None:
        """The op for the most general use of a kind, on integers where that matters."""
        if kind == "cast":
            return CAST
        dtypes = [d for d in (DType.I32, DType.F32, DType.BOOL) if has_plain_kernel(kind, d)]
        names = {dtype: self._first(overloads(kind, dtype)) for dtype in dtypes}
        name = names[dtypes[0]]
        return _new_op(name, kind, [d for d in dtypes if names[d] == name], 1) if name else None

    def op_for(
        self, kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
    ) -> Op | None:
        if kind in _IN_ALL_FORMATS or not operands:
            return self.op(kind) if operands else None
        data = [value.dtype for value in operands[kind == "select" :]]
        if KINDS[kind].role is not Role.COMPARISON:
            data.append(result.dtype)
        name = self._first(overloads_for(kind, operands, result, attributes))
        if not name or len(set(data)) > 1 or data[0] not in TORCH_DTYPES:
            return None
        row = row_named(name)
        if row and len(operands) > len(row.slots) and kind != "concat":
            return None
        return _new_op(name, kind, data[:1], len(operands))

    def custom_op(self, name: str) -> Op | None:
        domain, _, kernel = name.rpartition(".")
        op = getattr(getattr(getattr(torch.ops, domain), kernel, None), "default", None)
        # A program cannot hold a call that does not run on fake tensors.
        if not op or op._schema.is_mutable or not has_fake_kernel(op):
            return None
        return make_op(op_name(op), KINDS["float_kernel"], ("T",), ("T",), FLOATS)

    def _first(self, names: Sequence[str]) -> str | None:
        for name in names:
            if not self.is_core or torch.Tag.core in operator.attrgetter(name)(torch.ops.aten).tags:
                return self.renamed.get(name, name)
        return None

    def spell(self, node: Node, operands: Sequence[Any]) -> Spelled:
        """The call for `node`, given what stands for each of its operands."""
        if node.source is None or _is_respelled(node) or _replaces_a_number(node.source, operands):
            return self._afresh(node, operands)
        target, args, kwargs = _version(node.source, node, operands)
        # `reshape` is `view` wherever the strides allow one.
        if op_name(target) in ("view.default", "_unsafe_view.default") and node.op.data_variable:
            is_as_read = val(args[0]) is val(node.source.node.args[0])
            if isinstance(target, OpOverload) and not is_as_read:
                return self.targets["reshape"], (*args, *kwargs.values()), {}
        return target, args, kwargs

    def _afresh(self, node: Node, operands: Sequence[Any]) -> Spelled:
        kind = node.op.kind.name
        if kind in _IN_ALL_FORMATS:
            target, operands = self.targets[kind], operands[:1]
        else:
            op = self.op(kind) if node.source else node.op
            assert op, f"{node.op} has no overload for tensors"
            target = self.look_up(op.name)
        if kind == "float_kernel":
            return target, tuple(operands), dict(node.attributes.get("settings", ()))
        schema = overload(target)._schema  # type: ignore[union-attr]
        row = row_named(op_name(target))
        names = [slot.argument for slot in row.slots] if row else [a.name for a in schema.arguments]
        tensors = [list(operands)] if kind == "concat" else operands
        arguments = new_arguments(node) | dict(zip(names, tensors, strict=False))
        return target, *bind(target, (), {}, arguments)


def _new_op(name: str, kind_name: str, dtypes: Sequence[DType], count: int) -> Op:
    """The op that the reader gives a call of `name` on `count` tensors of such dtypes."""
    kind, row = KINDS[kind_name], row_named(name)
    variables = tuple(slot.variable for slot in row.slots) if row else ("T",)
    if kind_name == "concat":
        variables *= count
    if any(dtype.is_float for dtype in dtypes):
        kind = float_kind(kind, is_scaled=False)
    results = ("",) if kind.role is Role.COMPARISON else ("T",)
    allowed = frozenset().union(*(allowed_dtypes(kind, dtype) for dtype in dtypes))
    return make_op(name, kind, variables, results, allowed)


def _is_respelled(node: Node) -> bool:
    """Whether a cast, reshape or transpose is no longer said by the arguments of its source."""
    call: Call = node.source
    if node.attributes.keys().isdisjoint(("mode", "shape", "perm")):
        return False
    operand, given = node.operands[0], val(call.operands[0].given)
    assert operand is not None
    dtypes = (operand.dtype, node.result.dtype)
    return (
        node.attributes != call.attributes
        or len(call.node.all_input_nodes) > 1
        or operand.shape != shape_of(given)
        or (node.op is CAST and dtypes != (dtype_of(given), dtype_of(val(call.node))))
    )


def _replaces_a_number(call: Call, operands: Sequence[Any]) -> bool:
    """Whether a tensor stands where the call had a Python number, which its overload may need."""
    pairs = zip(call.operands, operands, strict=True)
    return any(isinstance(read.given, torch.Tensor) and is_tensor(new) for read, new in pairs)


def _version(call: Call, node: Node, operands: Sequence[Any]) -> Spelled:
    source = call.node
    arguments = named_arguments(source)
    listed: dict[str, list[Any]] = {}
    unlisted = {}
    for read, operand in zip(call.operands, operands, strict=True):
        if read.argument:
            listed.setdefault(read.argument, []).append(operand)
        else:
            unlisted[read.given] = operand
    changes = {
        name: items if isinstance(arguments.get(name), list | tuple) else items[0]
        for name, items in listed.items()
        if items != [None]
    }
    if node.attributes != call.attributes:
        takes_one_axis = isinstance(arguments.get("dim"), int)
        changes |= axis_arguments(node.attributes, takes_one_axis=takes_one_axis)
    if node.op.result_variable(0) and "dtype" in arguments:
        changes |= _dtype_arguments(call, node, arguments["dtype"])
    # The listed operands go in last: they belong to another graph, or are tensors.
    marks = with_arguments(source, {name: _Final(given) for name, given in changes.items()})

    def resolve(argument: Any) -> Any:
        if isinstance(argument, _Final):
            return argument.given
        return unlisted.get(argument, argument) if isinstance(argument, fx.Node) else argument

    args, kwargs = fx.node.map_aggregate(marks, resolve)
    return source.target, tuple(args), dict(kwargs)


@dataclass(frozen=True)
class _Final:
    given: Any


def _dtype_arguments(call: Call, node: Node, written: torch.dtype | None) -> dict[str, Any]:
    dtype = node.result.dtype
    if dtype is dtype_of(val(call.node)):
        return {}
    if "fill" in node.attributes:
        fill = node.attributes["fill"]
        return {"dtype": TORCH_DTYPES[dtype], "fill_value": fill, "s": fill}
    # Unless it is told, a sum of integers is an i64, and a new tensor has the default dtype.
    follows_operand = written is None and dtype.is_float and node.op.kind.name != "fill"
    return {} if follows_operand else {"dtype": TORCH_DTYPES[dtype]}
