"""Writes out the casts that PyTorch's type promotion implies."""

from typing import Any

import torch
from torch import fx

from egraph.formats.torch.calls import (
    REWRITTEN,
    add_call,
    bind,
    cast_for,
    is_tensor,
    named_arguments,
    origin,
    swap_names,
    val,
)
from egraph.formats.torch.meaning import data_tensors, scales_unrounded
from egraph.formats.torch.table import Row, row_of
from egraph.formats.torch.tensors import NARROW, dtype_of, shape_of
from egraph.ir import Role

_SYMBOLS: dict[type, Any] = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def promote(graph: fx.Graph, cast: Any) -> None:
    """Give each call's data operands the dtype that it computes in, by calls to `cast`."""
    for node in list(graph.nodes):
        if node.target is torch.ops.aten.prelu.default:
            _broadcast_slopes(node)
        row = row_of(node)
        if not row or not row.promotes or not dtype_of(val(node)).is_numeric:
            continue
        arguments = named_arguments(node)
        tensors = data_tensors(row, arguments)
        if not tensors or not all(dtype_of(val(tensor)).is_numeric for tensor in tensors):
            continue
        # Given a narrower `dtype=`, some kernels round their operand first and some do not.
        old, new = dtype_of(val(tensors[0])), dtype_of(val(node))
        if arguments.get("dtype") and old.is_float and old is not new and new.bits <= old.bits:
            continue
        dtype = val(node).dtype
        if row.kind.role is Role.COMPARISON:
            sides: list[Any] = [val(arguments[slot.argument]) for slot in row.slots]
            dtype = torch.result_type(*[_SYMBOLS.get(type(side), side) for side in sides])
        if _is_scaled_by_tensor(node, row, arguments):
            _cast_operands(node, ["self"], dtype, cast)
            dtype = torch.float32
            round_result(node, val(node).to(dtype), cast)
        data = [slot.argument for slot in row.slots if slot.variable == "T"]
        _cast_operands(node, data, dtype, cast)


def round_result(node: fx.Node, wide: torch.Tensor, cast: Any) -> None:
    """Make `wide` the `val` of a call. A cast to its old dtype takes its readers and its name."""
    with node.graph.inserting_after(node):
        narrowed = node.graph.call_function(cast, (node,), {"dtype": val(node).dtype})
    narrowed.meta = origin(node) | {"val": val(node), REWRITTEN: True}
    node.meta["val"] = wide
    node.replace_all_uses_with(narrowed, lambda reader: reader is not narrowed)
    swap_names(node, narrowed)


def _broadcast_slopes(node: fx.Node) -> None:
    """`prelu` lays its slopes along axis 1, where the catalogue's operands broadcast."""
    data, slopes = named_arguments(node).values()
    shape = [-1 if axis == 1 else 1 for axis in range(val(data).dim())]
    with node.graph.inserting_before(node):
        aligned = add_call(node.graph, node, torch.ops.aten.view.default, slopes, shape)
    node.target, node.args, node.kwargs = torch.ops.aten._prelu_kernel.default, (data, aligned), {}


def _is_scaled_by_tensor(node: fx.Node, row: Row, arguments: dict[str, Any]) -> bool:
    """Whether the right operand is a single element that the kernel takes in f32."""
    other = val(arguments.get("other"))
    return (
        dtype_of(val(node)) in NARROW
        and scales_unrounded(row.kind, val(node))
        and is_tensor(other)
        and other.dtype != val(node).dtype
        and other.device.type == "cpu"
        and all(size == 1 for size in shape_of(other) or ())
    )


def _cast_operands(node: fx.Node, names: list[str], dtype: torch.dtype, cast: Any) -> None:
    given = {name: item for name, item in named_arguments(node).items() if name in names}
    converted = fx.map_arg(given, lambda read: cast_for(node, read, dtype, cast))
    changes = {name: converted[name] for name in given if converted[name] != given[name]}
    node.args, node.kwargs = bind(node.target, node.args, node.kwargs, changes)
