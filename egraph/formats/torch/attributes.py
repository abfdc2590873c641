"""The catalogue's attributes: read from a call's arguments, and written back into them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from egraph.formats.torch.calls import named_arguments, nodes_in, packet_name, val
from egraph.formats.torch.tensors import cast_mode, dtype_of, shape_of

Attributes = dict[str, Any]

#: The arguments that the attributes of a kind stand for.
_AXIS_ARGUMENTS = ("dim", "dims", "keepdim", "start", "end", "step", "pad", "repeats")
_ON_ONE_AXIS = ("concat", "split", "argmax", "argmin", "softmax", "log_softmax", "cumsum")


def read_attributes(node: fx.Node, kind: str, rank: int) -> tuple[Attributes, tuple[str, ...]]:
    """The attributes of a call on data of this rank, and the arguments that they stand for."""
    arguments = named_arguments(node)
    if kind == "fill":
        return _fill(node, arguments), ()
    if kind in ("cast", "reshape", "transpose"):
        attributes, covered = _whole_meaning(node, kind, rank), tuple(arguments)[1:]
    else:
        covered = tuple(name for name in _AXIS_ARGUMENTS if name in arguments)
        is_static = not nodes_in([arguments[name] for name in covered])
        attributes = _axes(node, kind, arguments, rank) if is_static and rank else {}
    return attributes, covered if attributes else ()


def axis_arguments(attributes: Mapping[str, Any], *, takes_one_axis: bool) -> dict[str, Any]:
    """The arguments that say `attributes`, under each name that a schema may have for them."""
    arguments = {}
    if "keepdims" in attributes:
        arguments["keepdim"] = attributes["keepdims"]
    if "axis" in attributes:
        arguments["dim"] = attributes["axis"]
    elif "starts" in attributes:
        names = {"dim": "axes", "start": "starts", "end": "ends", "step": "steps"}
        for argument, name in names.items():
            (arguments[argument],) = attributes[name]
    elif "axes" in attributes:
        axes = list(attributes["axes"])
        arguments["dim"] = arguments["dims"] = axes[0] if takes_one_axis else axes
    elif "pads" in attributes:
        arguments["pad"] = [amount for pair in reversed(attributes["pads"]) for amount in pair]
    elif "repeats" in attributes:
        arguments["repeats"] = arguments["dims"] = list(attributes["repeats"])
    return arguments


def _whole_meaning(node: fx.Node, kind: str, rank: int) -> Attributes:
    """Attributes that say all that a call means, so that it can be written afresh."""
    result, name = val(node), packet_name(node)
    if kind == "cast":
        return {"mode": cast_mode(dtype_of(result))}
    if kind == "reshape":
        sizes = tuple(size if isinstance(size, int) else -1 for size in shape_of(result) or ())
        if -1 in sizes and (sizes.count(-1) > 1 or 0 in sizes or free_unbacked_symbols(result)):
            return {}
        return {"shape": sizes}
    if name.startswith("tosa."):
        return {}
    # In a tensor whose strides count its axes, the result's strides are the permutation.
    probe = torch.empty_strided((2,) * rank, tuple(range(rank)), device="meta")
    view = getattr(torch.ops.aten, name.removesuffix("_copy"))
    return {"perm": view(probe, *node.args[1:], **node.kwargs).stride()}


def _fill(node: fx.Node, arguments: Attributes) -> Attributes:
    fill: Any = arguments.get("fill_value", arguments.get("s", int("ones" in packet_name(node))))
    return {} if isinstance(fill, fx.Node) else {"fill": rounded(fill, val(node).dtype).item()}


def rounded(number: float, dtype: torch.dtype) -> torch.Tensor:
    """What a Python number becomes in a kernel that takes it as an element."""
    exact = torch.float64 if isinstance(number, float) else None
    return torch.tensor(number, dtype=exact, device="cpu").to(dtype)


def _axes(node: fx.Node, kind: str, arguments: Attributes, rank: int) -> Attributes:
    dim = arguments.get("dim")
    keeps = {"keepdims": arguments["keepdim"]} if "keepdim" in arguments else {}
    # An empty list means every axis to `sum`, and none to `any`.
    if kind.startswith("reduce_") and dim != [] and not isinstance(val(node), tuple | list):
        axes = range(rank) if dim is None else [dim] if isinstance(dim, int) else dim
        return {"axes": tuple(sorted(axis % rank for axis in axes)), "keepdims": False, **keeps}
    match kind, arguments:
        case "slice", {"dim": axis, "start": start, "end": end, "step": step}:
            start, end = start or 0, torch.iinfo(torch.int64).max if end is None else end
            return {"axes": (axis % rank,), "starts": (start,), "ends": (end,), "steps": (step,)}
        case "pad", {"pad": given}:
            amounts = [*given, *[0] * (2 * rank - len(given))]
            return {"pads": tuple(zip(amounts[-2::-2], amounts[::-2], strict=True))}
        case "reverse", {"dims": axes} if axes:
            return {"axes": tuple(sorted(axis % rank for axis in axes))}
        case "tile", {"repeats": repeats} | {"dims": repeats} if len(repeats) == rank:
            return {"repeats": tuple(repeats)}
        # An empty vector may be joined to tensors of any rank.
        case "concat", {"tensors": parts} if any(val(part).dim() != rank for part in parts):
            return {}
    return {"axis": dim % rank, **keeps} if kind in _ON_ONE_AXIS and isinstance(dim, int) else {}
