"""What one call means: its op, its operands and its attributes.

An op's role promises that it gives the same result in other dtypes. A call for which eager mode
does not keep that promise is held to its dtypes, or is opaque.
"""

from collections.abc import Set
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx

from egraph.formats.torch.attributes import read_attributes, rounded
from egraph.formats.torch.calls import is_tensor, named_arguments, nodes_in, op_name, val
from egraph.formats.torch.strides import same_order
from egraph.formats.torch.table import Row, Slot, float_kind, row_of
from egraph.formats.torch.tensors import FLOATS, INTEGERS, NARROW, TORCH_DTYPES, dtype_of
from egraph.ir import KINDS, DType, Kind, Op, Role, Trait
from egraph.ir.catalogue import QDQ_KINDS

_EVERY_DTYPE = frozenset(TORCH_DTYPES)
COMMON = FLOATS | INTEGERS | {DType.BOOL}
_CONVERSIONS = {f"quantized_decomposed.{kind}_per_tensor.default": kind for kind in QDQ_KINDS}
_INDICES = frozenset({DType.I32, DType.I64})


class Operand(NamedTuple):
    #: The argument's name, or "" for a node inside an argument that the table does not list.
    argument: str
    #: A node; a Python number, as the 0-d tensor that the kernel makes of it; or None.
    given: fx.Node | torch.Tensor | None
    variable: str = ""


@dataclass(frozen=True, eq=False)
class Call:
    """The `source` of a node."""

    node: fx.Node
    op: Op
    operands: list[Operand]
    attributes: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""


@cache
def make_op(
    name: str,
    kind: Kind,
    operands: tuple[str, ...] = ("",),
    results: tuple[str, ...] = ("",),
    data: frozenset[DType] = _EVERY_DTYPE,
) -> Op:
    allowed = {"T": data, "U": _EVERY_DTYPE, "I": _INDICES}
    return Op("aten", name, kind, 0, operands, results, allowed)


CAST = make_op("_to_copy.default", KINDS["cast"], ("U",), ("T",))


def opaque(node: fx.Node) -> Call:
    operands = [Operand("", read) for read in node.all_input_nodes if read.op != "get_attr"]
    return Call(node, make_op(op_name(node.target), KINDS["opaque"]), operands)


def understand(node: fx.Node, *, with_attributes: bool = True) -> Call:
    """The meaning of a call whose type promotion is explicit.

    Without attributes, it can change its dtypes and nothing else.
    """
    row, arguments = row_of(node), named_arguments(node)
    if row is None and _is_around_moves(node):
        return _conversion(node, arguments)
    tensors = list(map(val, data_tensors(row, arguments))) if row else []
    # A fake tensor with the dtype that the call works in.
    data = tensors[0] if tensors else val(node)
    dtype = dtype_of(data)
    if row is None or not dtype.is_numeric or _is_unruly(node, row, arguments, tensors):
        return opaque(node)
    kind, slots = _kind(node, row.kind, dtype, arguments), row.slots
    is_scaled = kind.name in ("add", "sub", "scatter_add") and arguments.get("alpha", 1) != 1
    if is_scaled:
        slots += (Slot("alpha", "T", None),)
    elif kind.name == "rearrange" and row.kind.name == "pad":
        slots = slots[:1]
    if dtype.is_float:
        kind = float_kind(kind, is_scaled=is_scaled)

    operands = [operand for slot in slots for operand in _operands(slot, arguments, kind, data)]
    listed = {operand.argument for operand in operands if operand.given is not None}
    has_symbols = any(o.given is not None and not is_tensor(o.given) for o in operands)
    attributes, covered = (
        read_attributes(node, kind.name, data.dim()) if with_attributes else ({}, ())
    )
    rest = {name: given for name, given in arguments.items() if name not in (*listed, *covered)}
    operands += [Operand("", read) for read in nodes_in(rest)]
    if kind.role is Role.CAST:
        return Call(node, CAST, operands, attributes)

    # Numbers stay in the call if they are no elements of the data's dtype.
    has_numbers = any(rest.get(slot.argument) is not None for slot in slots)
    if has_numbers or has_symbols or is_scaled or _departs_from_kind(kind, dtype, arguments):
        attributes["nonstandard"] = True
    others = {dtype_of(val(operand.given)) for operand in operands if not operand.variable}
    allowed = allowed_dtypes(kind, dtype, others)
    if dtype in NARROW and (has_numbers or has_symbols) and scales_unrounded(kind, data):
        allowed -= {DType.F64}
    elif has_numbers or (has_symbols and dtype not in _INDICES | {DType.F32}):
        allowed = frozenset({dtype})
    if _rounds_twice(kind, dtype, arguments) or dtype not in allowed:
        allowed = frozenset({dtype})
    variables = tuple(operand.variable for operand in operands) or ("",)
    op = make_op(op_name(node.target), kind, variables, result_variables(kind, val(node)), allowed)
    fingerprint = repr(fx.map_arg(rest, lambda _: "operand")) if rest else ""
    return Call(node, op, operands, attributes, fingerprint)


def _is_around_moves(node: fx.Node) -> bool:
    """Whether it is an end of a dequantize, pads or transposes, and a quantize.

    Any other stays opaque, and so do these between two more. ExecuTorch's backends find their
    integer kernels by such a series, and Arm's refuses an i8 pad that is not part of one.
    """

    def kind_of(each: fx.Node) -> str:
        row = row_of(each)
        return row.kind.name if row else _CONVERSIONS.get(op_name(each.target), "")

    if op_name(node.target) not in _CONVERSIONS or len(node.all_input_nodes) != 1:
        return False
    is_first, chain = kind_of(node) == "dequantize", [node]
    while len(chain) == 1 or kind_of(chain[-1]) in ("pad", "transpose"):
        neighbours = list(chain[-1].users) if is_first else chain[-1].all_input_nodes
        if len(neighbours) != 1 or not (is_first or len(neighbours[0].users) == 1):
            return False
        chain += neighbours
    first, last = (node, chain[-1]) if is_first else (chain[-1], node)
    if (kind_of(first), kind_of(last)) != ("dequantize", "quantize") or len(chain) == 2:
        return False
    outside = map(kind_of, first.all_input_nodes), map(kind_of, last.users)
    return not ("quantize" in outside[0] and "dequantize" in outside[1])


def _conversion(node: fx.Node, arguments: dict[str, Any]) -> Call:
    """It multiplies by the scale's inverse and clamps to a range, so it is not ONNX's."""
    name = op_name(node.target)
    operands = [
        Operand("input", arguments.pop("input")),
        Operand("scale", rounded(arguments.pop("scale"), torch.float64)),
        Operand("zero_point", rounded(arguments.pop("zero_point"), torch.int64)),
    ]
    op = make_op(name, KINDS[_CONVERSIONS[name]])
    return Call(node, op, operands, {"nonstandard": True}, repr(arguments))


def scales_unrounded(kind: Kind, data: torch.Tensor) -> bool:
    """Whether a narrow float kernel takes a single number on its right in f32, not rounded."""
    if kind.name in ("add", "sub"):
        return data.device.type != "cpu"
    return kind.name in ("mul", "div", "floor_div")


def _is_unruly(node: fx.Node, row: Row, arguments: dict[str, Any], data: list[Any]) -> bool:
    """Whether the call draws random numbers, or does more than its kind says."""
    results = val(node) if isinstance(val(node), tuple | list) else [val(node)]
    if val(node) is None or not results or "unbacked_bindings" in node.meta or "out" in arguments:
        return True
    if arguments.get("train") or arguments.get("dropout_p") or arguments.get("pin_memory"):
        return True
    if any(dtype_of(val(read)) is DType.OPAQUE for read in node.all_input_nodes if is_tensor(read)):
        return True
    if row.kind.name == "normalize":
        # The statistics that follow the result have dtypes that depend on the device.
        return len(results) > 1 and any(user.args[1:] != (0,) for user in node.users)
    if row.kind.role is Role.SHAPE or not row.slots:
        return False
    if not data:
        return row.kind.name != "range" or results[0].is_floating_point()
    if row.kind.role is Role.CAST:
        keeps_layout = dtype_of(results[0]).is_numeric and _keeps_order(node, data[0], arguments)
        return data[0].device != results[0].device or not keeps_layout
    if row.promotes and any(tensor.dtype != data[0].dtype for tensor in data):
        return True
    return row.kind.role is not Role.COMPARISON and data[0].dtype != results[0].dtype


def _keeps_order(node: fx.Node, operand: torch.Tensor, arguments: dict[str, Any]) -> bool:
    asked = arguments.get("dim_order") or arguments.get("memory_format")
    return asked in (None, torch.preserve_format) or same_order(operand, val(node))


def data_tensors(row: Row, arguments: dict[str, Any]) -> list[fx.Node]:
    data = [arguments.get(slot.argument) for slot in row.slots if slot.variable == "T"]
    return [node for node in nodes_in(data) if is_tensor(node)]


def _kind(node: fx.Node, kind: Kind, dtype: DType, arguments: dict[str, Any]) -> Kind:
    if kind.name.startswith("bitwise") and dtype is DType.BOOL:
        return KINDS[kind.name.replace("bitwise", "logical")]
    if arguments.get("rounding_mode") == "floor":
        return KINDS["floor_div"]
    # Only a constant pad can take any axis, and a copy to another memory format is there to stay.
    if kind.name == "pad" and arguments.get("mode", "constant") != "constant":
        return KINDS["rearrange"]
    if kind.name == "identity" and not _keeps_order(node, val(node.all_input_nodes[0]), arguments):
        return KINDS["rearrange"]
    return kind


def _operands(slot: Slot, arguments: dict[str, Any], kind: Kind, data: Any) -> list[Operand]:
    given = arguments.get(slot.argument)
    if given is None:
        given = slot.implied
    operands = []
    for item in given if isinstance(given, list | tuple) else [given]:
        variable = slot.variable
        if isinstance(item, fx.Node):
            if variable == "T" and dtype_of(val(item)) is not dtype_of(data):
                variable = ""
        elif item is not None:
            is_scale = slot.argument in ("other", "alpha") and scales_unrounded(kind, data)
            item = _element(item, data.dtype, must_be_exact=is_scale and dtype_of(data) in NARROW)
        operands.append(Operand(slot.argument, item, variable))
    return operands


def _element(number: Any, dtype: torch.dtype, *, must_be_exact: bool) -> torch.Tensor | None:
    """The number as an element of `dtype`, if that is how the kernel takes it."""
    if isinstance(number, complex) or (isinstance(number, int) and number.bit_length() > 63):
        return None
    element = rounded(number, dtype)
    # Some kernels wrap an integer that is out of range, and some compare it as it is.
    if must_be_exact or not (dtype.is_floating_point or dtype is torch.bool):
        return element if element.item() == number else None
    return element


def _departs_from_kind(kind: Kind, dtype: DType, arguments: dict[str, Any]) -> bool:
    # A symbolic size is no tensor, and PyTorch has its own results for NaN and signs for zero.
    if kind.role is Role.SHAPE or (kind.name in ("sign", "mod", "floor_div") and dtype.is_float):
        return True
    if kind.name in ("reduce_max", "reduce_min") and isinstance(arguments.get("dim"), int):
        return True
    return dtype.is_float and arguments.get("rounding_mode") is not None


def _rounds_twice(kind: Kind, dtype: DType, arguments: dict[str, Any]) -> bool:
    """A float quotient is rounded to its dtype before it is rounded to a whole number."""
    is_whole = kind.name == "floor_div" or arguments.get("rounding_mode") is not None
    by_number = dtype in NARROW and not is_tensor(arguments.get("other"))
    return is_whole and dtype.is_float and not by_number


def allowed_dtypes(kind: Kind, dtype: DType, others: Set[DType] = frozenset()) -> frozenset[DType]:
    """The dtypes in which eager mode runs the op, with the same meaning.

    `others` are those of the operands that are not its data.
    """
    if kind.role is Role.SHAPE or kind.name in ("reshape", "transpose", "identity"):
        return _EVERY_DTYPE
    if kind.role is Role.LAYOUT:
        return COMMON | {dtype} if kind.name != "rearrange" else FLOATS | INTEGERS | {dtype}
    if kind.name == "fill" or (kind.role is Role.COMPARISON and Trait.ELEMENTWISE in kind.traits):
        return COMMON
    if kind.role in (Role.SELECTION, Role.COMPARISON) and kind.name != "max_pool":
        return FLOATS | INTEGERS
    if kind.role is Role.FIXED and dtype is DType.BOOL:
        return frozenset({dtype})
    # Beside f32 weights or an f32 mask, kernels take narrow floats and f32 alone.
    if not others.isdisjoint(FLOATS):
        return frozenset({dtype, DType.F32} if others & FLOATS == {DType.F32} else {dtype})
    return FLOATS if dtype.is_float else INTEGERS


def result_variables(kind: Kind, results: object = None) -> tuple[str, ...]:
    if kind.role in (Role.COMPARISON, Role.SHAPE):
        return ("",)
    has_extras = isinstance(results, tuple | list) and kind.role is not Role.LAYOUT
    return ("T", "") if has_extras else ("T",)
