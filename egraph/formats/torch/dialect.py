"""The ops that a dialect of PyTorch has, and the call that it makes for a node."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import fx

from egraph.formats.torch.attributes import axis_arguments
from egraph.formats.torch.calls import bind, is_tensor, named_arguments, op_name, packet_name, val
from egraph.formats.torch.meaning import CAST, Call
from egraph.formats.torch.new_ops import IN_ALL_FORMATS, new_arguments, overloads
from egraph.formats.torch.table import row_named
from egraph.formats.torch.tensors import TORCH_DTYPES, dtype_of, shape_of
from egraph.ir import DType, Node

#: The target of a call, its positional arguments and its keywords.
Invocation = tuple[Any, tuple[Any, ...], dict[str, Any]]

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
    #: The ops that it has in the place of ATen's, or None where it has none.
    renamed: Mapping[str, str | None] = field(default_factory=dict)
    #: Whether the program runs on strided tensors, and is not on its way into a compiler.
    has_strides: bool = True

    @classmethod
    def of(cls, name: str, graph: fx.Graph) -> Self:
        """The dialect that an `ExportedProgram` goes by, for a program with this graph."""
        if name != "EDGE":
            return cls(torch.ops, is_core=name != "TRAINING")
        from executorch.exir.dialects._ops import ops

        skips_dim_order = any(packet_name(node) in ("_to_copy", "clone") for node in graph.nodes)
        return cls(ops.edge, True, _COPIES if skips_dim_order else _COPIES | _DIM_ORDER)

    @cached_property
    def targets(self) -> dict[str, Any]:
        """By kind, what a new cast, identity, reshape or transpose calls."""
        return {kind: self._target(kind, DType.F32) for kind in IN_ALL_FORMATS}

    def first(self, names: Sequence[str]) -> str | None:
        """Its name for the first of these ATen ops that it has."""
        for name in names:
            if not self.is_core or torch.Tag.core in operator.attrgetter(name)(torch.ops.aten).tags:
                return self.renamed.get(name, name)
        return None

    def emit(self, node: Node, operands: Sequence[Any]) -> Invocation:
        """The call for `node`, given what stands for each of its operands."""
        call: Call | None = node.source
        if call is None or _is_redefined(call, node):
            return self._new_call(node, operands)
        # The overload that took a Python number may not take the tensor that now stands for it.
        pairs = zip(call.operands, operands, strict=True)
        if any(isinstance(read.given, torch.Tensor) and is_tensor(new) for read, new in pairs):
            return self._new_call(node, operands)
        target, args, kwargs = _version(call, node, operands)
        # `reshape` is `view` wherever the strides allow one.
        is_view = target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        if is_view and node.op.data_variable and val(args[0]) is not val(call.node.args[0]):
            return self.targets["reshape"], (*args, *kwargs.values()), {}
        return target, args, kwargs

    def _new_call(self, node: Node, operands: Sequence[Any]) -> Invocation:
        kind = node.op.kind.name
        if kind in IN_ALL_FORMATS:
            target, operands = self.targets[kind], operands[:1]
        elif node.source:
            target = self._target(kind, node.reads()[-1].dtype)
        else:
            target = self._look_up(node.op.name)
        row = row_named(op_name(target))
        if row is None or kind == "float_kernel":
            return target, tuple(operands), dict(node.attributes.get("settings", ()))
        tensors = [list(operands)] if kind == "concat" else operands
        named = {slot.argument: tensor for slot, tensor in zip(row.slots, tensors, strict=False)}
        return target, *bind(target, (), {}, new_arguments(node) | named)

    def _target(self, kind: str, dtype: DType) -> Any:
        name = self.first(overloads(kind, dtype))
        assert name, f"this dialect has no {kind} of tensors"
        return self._look_up(name)

    def _look_up(self, name: str) -> Any:
        """The inverse of `op_name`."""
        return operator.attrgetter(name if name.count(".") > 1 else f"aten.{name}")(self.namespaces)


def _is_redefined(call: Call, node: Node) -> bool:
    """Whether a cast, reshape or transpose is no longer said by the arguments of its source."""
    if node.attributes.keys().isdisjoint(("mode", "shape", "perm")):
        return False
    operand, given = node.reads()[0], val(call.operands[0].given)
    dtypes = (operand.dtype, node.result.dtype)
    return (
        node.attributes != call.attributes
        or len(call.node.all_input_nodes) > 1
        or operand.shape != shape_of(given)
        or (node.op is CAST and dtypes != (dtype_of(given), dtype_of(val(call.node))))
    )


def _version(call: Call, node: Node, operands: Sequence[Any]) -> Invocation:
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
    args, kwargs = fx.map_arg((source.args, source.kwargs), lambda read: unlisted.get(read, read))
    return source.target, *bind(source.target, args, kwargs, changes)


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
