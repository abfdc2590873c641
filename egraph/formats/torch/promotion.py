"""Writes out the casts that PyTorch's type promotion implies."""

from typing import Any

import torch
from torch import fx

from egraph.formats.torch.calls import (
    REWRITTEN,
    add_call,
    is_tensor,
    named_arguments,
    origin,
    swap_names,
    val,
    with_arguments,
)
from egraph.formats.torch.meaning import data_tensors, scales_unrounded
from egraph.formats.torch.table import Row, row_of
from egraph.formats.torch.tensors import NARROW, dtype_of, shape_of
from egraph.ir import Role

_SYMBOLS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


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
        dtype = _common_dtype(node, row, arguments)
        # Given a narrower `dtype=`, some kernels round their operand first and some do not.
        if arguments.get("dtype") and _narrows(val(tensors[0]), val(node)):
            continue
        if _is_scaled_by_tensor(node, row, arguments):
            _cast_operands(node, {"self": dtype}, cast)
            round_result(node, cast)
            dtype = torch.float32
            node.meta["val"] = val(node).to(dtype)
        data = [slot.argument for slot in row.slots if slot.variable == "T"]
        _cast_operands(node, dict.fromkeys(data, dtype), cast)


def round_result(node: fx.Node, cast: Any) -> None:
    """Put a cast to the dtype of its `val` between a call and its readers, and give it the name."""
    readers = list(node.users)
    with node.graph.inserting_after(node):
        narrowed = node.graph.call_function(cast, (node,), {"dtype": val(node).dtype})
    narrowed.meta = origin(node) | {"val": val(node), REWRITTEN: True}
    for reader in readers:
        reader.replace_input_with(node, narrowed)
    swap_names(node, narrowed)


def _broadcast_slopes(node: fx.Node) -> None:
    """`prelu` lays its slopes along axis 1, where the catalogue's operands broadcast."""
    data, slopes = named_arguments(node).values()
    rank = val(data).dim()
    shape = [-1 if axis == 1 else 1 for axis in range(rank)]
    with node.graph.inserting_before(node):
        aligned = add_call(node, torch.ops.aten.view.default, slopes, shape)
    node.target, node.args, node.kwargs = torch.ops.aten._prelu_kernel.default, (data, aligned), {}


def _narrows(operand: torch.Tensor, result: torch.Tensor) -> bool:
    source, target = dtype_of(operand), dtype_of(result)
    return source.is_float and source is not target and target.bits <= source.bits


def _common_dtype(node: fx.Node, row: Row, arguments: dict[str, Any]) -> torch.dtype:
    if row.kind.role is not Role.COMPARISON:
        dtype: torch.dtype = val(node).dtype
        return dtype
    sides: list[Any] = [val(arguments[slot.argument]) for slot in row.slots]
    examples: list[Any] = [_SYMBOLS.get(type(side), side) for side in sides]
    return torch.result_type(*examples)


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


def _cast_operands(node: fx.Node, dtypes: dict[str, torch.dtype], cast: Any) -> None:
    arguments = named_arguments(node)
    for name, dtype in dtypes.items():

        def convert(read: fx.Node, dtype: torch.dtype = dtype) -> fx.Node:
            if not is_tensor(read) or val(read).dtype == dtype:
                return read
            node.meta[REWRITTEN] = True
            with node.graph.inserting_before(node):
                return add_call(node, cast, read, dtype=dtype)

        given = arguments.get(name)
        if (converted := fx.map_arg(given, convert)) != given:
            node.args, node.kwargs = with_arguments(node, {name: converted})
