"""How each dialect spells the ops that castopt adds, and the versions that it makes of others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from egraph.formats.torch.attributes import spell_attributes
from egraph.formats.torch.calls import (
    is_tensor,
    named_arguments,
    op_name,
    packet_name,
    val,
    with_arguments,
)
from egraph.formats.torch.meaning import CAST, Call, make_op
from egraph.formats.torch.tensors import FLOATS, INTEGERS, TORCH_DTYPES, dtype_of, shape_of
from egraph.ir import KINDS, DType, Node, Op, Role

Spelled = tuple[Any, tuple[Any, ...], dict[str, Any]]

_PLAIN = {
    "cast": "aten._to_copy.default",
    "identity": "aten.clone.default",
    "reshape": "aten.reshape.default",
    "transpose": "aten.permute.default",
    "select": "aten.where.self",
    "equal": "aten.eq.Tensor",
    "not_equal": "aten.ne.Tensor",
    "less": "aten.lt.Tensor",
    "less_equal": "aten.le.Tensor",
    "greater": "aten.gt.Tensor",
    "greater_equal": "aten.ge.Tensor",
    "logical_not": "aten.logical_not.default",
    "add": "aten.add.Tensor",
    "sub": "aten.sub.Tensor",
    "mul": "aten.mul.Tensor",
    "div": "aten.div.Tensor_mode",
}
_CORE = _PLAIN | {"reshape": "aten.view.default"}
_EDGE = _PLAIN | {"reshape": "aten.view_copy.default", "transpose": "aten.permute_copy.default"}
_DIM_ORDER = {
    "cast": "dim_order_ops._to_dim_order_copy.default",
    "identity": "dim_order_ops._clone_dim_order.default",
}


@dataclass(frozen=True)
class Dialect:
    #: By kind, the op that a new node calls.
    targets: dict[str, Any] = field(default_factory=dict)
    #: Whether the program runs on strided tensors, and is not on its way into a compiler.
    has_strides: bool = True

    @staticmethod
    def of(name: str, graph: fx.Graph) -> Dialect:
        """The dialect that an `ExportedProgram` goes by, for a program with this graph."""
        if name != "EDGE":
            return Dialect(_look_up(torch.ops, _PLAIN if name == "TRAINING" else _CORE))
        from executorch.exir.dialects._ops import ops

        skips_dim_order = any(packet_name(node) in ("_to_copy", "clone") for node in graph.nodes)
        return Dialect(_look_up(ops.edge, _EDGE if skips_dim_order else _EDGE | _DIM_ORDER))

    def op(self, name: str) -> Op | None:
        if name not in self.targets:
            return None
        kind = KINDS[name]
        if kind.role is Role.CAST:
            return CAST
        operands = ("", "T", "T") if name == "select" else ("T",)
        results = ("",) if kind.role is Role.COMPARISON else ("T",)
        numbers = INTEGERS if name == "div" else FLOATS | INTEGERS
        data = frozenset(TORCH_DTYPES) if kind.role is Role.LAYOUT else numbers | {DType.BOOL}
        return make_op(op_name(self.targets[name]), kind, operands, results, data)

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
        target = self.targets[kind]
        if kind == "cast":
            return target, (operands[0],), {"dtype": TORCH_DTYPES[node.result.dtype]}
        if kind in ("reshape", "transpose"):
            sizes = node.attributes["shape" if kind == "reshape" else "perm"]
            return target, (operands[0], list(sizes)), {}
        takes_mode = op_name(target) == "div.Tensor_mode"
        return target, tuple(operands), {"rounding_mode": "trunc"} if takes_mode else {}


def _look_up(namespaces: Any, names: dict[str, str]) -> dict[str, Any]:
    return {kind: operator.attrgetter(name)(namespaces) for kind, name in names.items()}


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
        changes |= spell_attributes(source, node.attributes)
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
