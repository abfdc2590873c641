"""The ATen calls for nodes that castopt makes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from egraph.formats.torch.attributes import axis_arguments, rounded
from egraph.formats.torch.table import FIRST_NAMES
from egraph.formats.torch.tensors import TORCH_DTYPES
from egraph.ir import KINDS, DType, Node, Role, Trait, Value

IN_ALL_FORMATS = ("cast", "identity", "reshape", "transpose")
#: Where a kind's call is not the `Tensor` or else the `default` overload of its first name in the
#: table. Of several, the first that the dialect has is taken.
_OVERLOADS = {
    "cast": "_to_copy.default",
    "reshape": "reshape.default view.default",
    "select": "where.self",
    "pow": "pow.Tensor_Tensor",
    "reduce_sum": "sum.dim_IntList",
    "reduce_mean": "mean.dim",
    "reduce_prod": "prod.dim_int",
    "reduce_all": "all.dims",
    "reduce_any": "any.dims",
    "softmax": "softmax.int _softmax.default",
    "log_softmax": "log_softmax.int _log_softmax.default",
}
#: With the elementwise kinds, these are all that the catalogue's attributes fully describe.
_NOT_ELEMENTWISE = (
    *("reshape", "transpose", "concat", "slice", "pad", "reverse", "tile", "matmul", "gemm"),
    *("reduce_", "argm", "softmax", "log_softmax", "cumsum"),
)
#: The catalogue says neither which function these are, nor with what slope.
_OPEN = ("float_function", "leaky_relu")


def overloads(kind: str, dtype: DType) -> list[str]:
    """The ops that do the work of `kind` on `dtype`, in their most general use."""
    is_described = Trait.ELEMENTWISE in KINDS[kind].traits or kind.startswith(_NOT_ELEMENTWISE)
    if kind not in FIRST_NAMES or kind in _OPEN or not is_described:
        return []
    if kind in ("div", "floor_div") and not dtype.is_float:
        return ["div.Tensor_mode"]
    if kind in _OVERLOADS:
        return _OVERLOADS[kind].split()
    name = FIRST_NAMES[kind].partition(".")[0]
    return [f"{name}.{'Tensor' if hasattr(getattr(torch.ops.aten, name), 'Tensor') else 'default'}"]


def overloads_for(
    kind: str, operands: Sequence[Value], result: Value, given: Mapping[str, Any]
) -> list[str]:
    """The ops that have the plain meaning of `kind` in this use."""
    shapes = [value.shape or () for value in operands]
    ranks = [len(shape) for shape in shapes]
    dtype = operands[-1].dtype
    if "nonstandard" in given or not has_plain_kernel(kind, dtype):
        return []
    match kind:
        case "clamp" if len(operands) == 1:
            return ["clamp.default"] if "low" in given or "high" in given else []
        case "matmul" if ranks == [2, 2]:
            return ["matmul.default", "mm.default"]
        case "matmul" if ranks == [3, 3] and shapes[0][0] == shapes[1][0]:
            return ["matmul.default", "bmm.default"]
        case "gemm" if given["transpose_b"]:
            return [] if given["transpose_a"] else ["linear.default"]
        case "gemm":
            return [] if given["transpose_a"] or len(operands) != 3 else ["addmm.default"]
        case "pad":
            fits = len(operands) == 1 and given.get("mode", "constant") == "constant"
        case "slice":
            fits = len(given["axes"]) == 1 and given["steps"][0] > 0
        case "reduce_prod":
            fits = len(given["axes"]) == 1
        case "argmax" | "argmin":
            fits = result.dtype is DType.I64
        case _:
            # An empty list means every axis.
            fits = not kind.startswith("reduce_") or bool(given["axes"])
    return overloads(kind, dtype) if fits else []


def has_plain_kernel(name: str, dtype: DType) -> bool:
    kind = KINDS[name]
    if "shift" in name or name.startswith("bitwise"):
        return dtype.is_integer
    if kind.role is Role.FIXED:
        return dtype is DType.BOOL
    if dtype.is_float:
        # PyTorch has its own results for NaN and signs for zero.
        return name not in ("sign", "mod", "floor_div")
    return kind.role is not Role.ARITHMETIC or (Trait.INTEGRAL in kind.traits and name != "prelu")


def new_arguments(node: Node) -> dict[str, Any]:
    """What a new call may take besides its operands, by the names that schemas use."""
    given, dtype, kind = node.attributes, node.result.dtype, node.op.kind
    arguments = axis_arguments(given, takes_one_axis=kind.name == "reduce_prod")
    if kind.name in ("reshape", "transpose"):
        sizes = list(given["shape" if kind.name == "reshape" else "perm"])
        arguments |= dict.fromkeys(("shape", "size", "dims"), sizes)
    for argument, name in (("min", "low"), ("max", "high"), ("value", "fill")):
        if name in given:
            arguments[argument] = _element(given[name], dtype)
    # Unless it is told, a sum of integers is an i64.
    if kind.role is Role.CAST or (kind.role is Role.ARITHMETIC and dtype.is_integer):
        arguments["dtype"] = TORCH_DTYPES[dtype]
    rounding = "floor" if kind.name == "floor_div" else "trunc"
    return arguments | {"rounding_mode": rounding, "half_to_float": False}


def _element(number: float, dtype: DType) -> Any:
    """The nearest number that `dtype` has. A kernel refuses one that is out of its range."""
    if not dtype.is_integer:
        return rounded(number, TORCH_DTYPES[dtype]).item()
    limits = torch.iinfo(TORCH_DTYPES[dtype])
    return round(min(max(number, limits.min), limits.max))
