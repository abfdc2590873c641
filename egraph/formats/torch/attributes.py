"""The catalogue's attributes: read from a call's arguments, and written back into them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from egraph.formats.torch.calls import named_arguments, nodes_in, packet_name, val
from egraph.formats.torch.tensors import cast_mode, dtype_of, shape_of
from egraph.ir import KINDS

Attributes = dict[str, Any]

#: The arguments that the attributes of a kind stand for.
_AXIS_ARGUMENTS = ("dim", "dims", "keepdim", "start", "end", "step", "pad", "repeats")


def read_attributes(node: fx.Node, kind: str, rank: int) -> tuple[Attributes, tuple[str, ...]]:
    """The attributes of a call on data of this rank, and the arguments that they stand for."""
    arguments = named_arguments(node)
    if kind in _WHOLE:
        attributes = _WHOLE[kind](node, arguments, rank)
        return attributes, tuple(arguments)[1:] if attributes else ()
    if kind == "fill":
        return _fill(node, arguments), ()
    covered = tuple(name for name in _AXIS_ARGUMENTS if name in arguments)
    is_static = not nodes_in([arguments[name] for name in covered])
    attributes = (
        _BY_AXIS[kind](node, arguments, rank) if kind in _BY_AXIS and is_static and rank else {}
    )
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


def _cast(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    return {"mode": cast_mode(dtype_of(val(node)))}


def _reshape(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    sizes = tuple(size if isinstance(size, int) else -1 for size in shape_of(val(node)) or ())
    if -1 in sizes and (sizes.count(-1) > 1 or 0 in sizes or free_unbacked_symbols(val(node))):
        return {}
    return {"shape": sizes}


def _transpose(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    if packet_name(node).startswith("tosa."):
        return {}
    # In a tensor whose strides count its axes, the result's strides are the permutation.
    probe = torch.empty_strided((2,) * rank, tuple(range(rank)), device="meta")
    view = getattr(torch.ops.aten, packet_name(node).removesuffix("_copy"))
    return {"perm": view(probe, *node.args[1:], **node.kwargs).stride()}


def _fill(node: fx.Node, arguments: Attributes) -> Attributes:
    fill: Any = arguments.get("fill_value", arguments.get("s", int("ones" in packet_name(node))))
    return {} if isinstance(fill, fx.Node) else {"fill": rounded(fill, val(node).dtype).item()}


def rounded(number: float, dtype: torch.dtype) -> torch.Tensor:
    """What a Python number becomes in a kernel that takes it as an element."""
    exact = torch.float64 if isinstance(number, float) else None
    return torch.tensor(number, dtype=exact, device="cpu").to(dtype)


def _axis(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    if not isinstance(arguments.get("dim"), int):
        return {}
    keeps = {"keepdims": arguments["keepdim"]} if "keepdim" in arguments else {}
    return {"axis": arguments["dim"] % rank, **keeps}


def _concat(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    # An empty vector may be joined to tensors of any rank.
    has_one_rank = all(val(part).dim() == rank for part in arguments.get("tensors", ()))
    return _axis(node, arguments, rank) if has_one_rank else {}


def _reduction(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    dims = arguments.get("dim")
    # An empty list means every axis to `sum`, and none to `any`.
    if isinstance(val(node), tuple | list) or dims == []:
        return {}
    axes = range(rank) if dims is None else [dims] if isinstance(dims, int) else dims
    return {
        "axes": tuple(sorted(axis % rank for axis in axes)),
        "keepdims": arguments.get("keepdim", False),
    }


def _slice(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    if "step" not in arguments:
        return {}
    start, end = arguments["start"], arguments["end"]
    return {
        "axes": (arguments["dim"] % rank,),
        "starts": (start or 0,),
        "ends": (torch.iinfo(torch.int64).max if end is None else end,),
        "steps": (arguments["step"],),
    }


def _pad(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    if "pad" not in arguments:
        return {}
    amounts = [*arguments["pad"], *[0] * (2 * rank - len(arguments["pad"]))]
    return {"pads": tuple(zip(amounts[-2::-2], amounts[::-2], strict=True))}


def _reverse(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    axes = sorted(axis % rank for axis in arguments.get("dims", ()))
    return {"axes": tuple(axes)} if axes else {}


def _tile(node: fx.Node, arguments: Attributes, rank: int) -> Attributes:
    repeats: Any = arguments.get("repeats", arguments.get("dims", ()))
    return {"repeats": tuple(repeats)} if len(repeats) == rank else {}


_Reader = Callable[[fx.Node, Attributes, int], Attributes]

#: Kinds whose attributes say all that a call means, so that it can be written afresh.
_WHOLE: dict[str, _Reader] = {"cast": _cast, "reshape": _reshape, "transpose": _transpose}
_BY_AXIS: dict[str, _Reader] = {
    "concat": _concat,
    "slice": _slice,
    "pad": _pad,
    "reverse": _reverse,
    "tile": _tile,
    **dict.fromkeys(["split", "argmax", "argmin", "softmax", "log_softmax", "cumsum"], _axis),
    **{kind: _reduction for kind in KINDS if kind.startswith("reduce_")},
}
