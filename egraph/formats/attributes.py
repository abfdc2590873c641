"""A node's attributes and name as plain Python values, for those who write cost models."""

from collections.abc import Hashable
from typing import Any

from egraph.ir import CastMode, DType, Node


def name_of(node: Node) -> str:
    """The name of the model's node that this is a version of, or "" for a new one."""
    if node.name or node.source is None or node.op.dialect != "onnx":
        return node.name
    return next(filter(None, node.source.proto.output), "")


def attributes_of(node: Node) -> dict[str, Any]:
    """The catalogue's attributes, and those of the format that the catalogue has no name for."""
    read = {"onnx": _of_onnx, "tosa": _of_tosa, "aten": _of_aten}[node.op.dialect]
    found = read(node) if node.source is not None and node.fingerprint else {}
    found |= {**node.attributes, **dict(node.attributes.get("settings", ()))}
    hidden = ("literal", "nonstandard", "parameter", "settings")
    return {
        name: _plain(value)
        for name, value in found.items()
        if name not in hidden and not isinstance(value, CastMode)
    }


def _of_onnx(node: Node) -> dict[str, Any]:
    from onnx import AttributeProto, helper

    # Tensors and graphs can be large, and a node with a body or a callee has no list of them.
    entries = map(AttributeProto.FromString, _members(node.fingerprint, bytes))
    return {
        entry.name: helper.get_attribute_value(entry)
        for entry in entries
        if AttributeProto.AttributeType.Name(entry.type).startswith(("FLOAT", "INT", "STRING"))
    }


def _of_tosa(node: Node) -> dict[str, Any]:
    from egraph.formats.tosa.meaning import integers, keyword

    options = (pair for pair in _members(node.fingerprint, tuple) if len(pair) == 2)
    return {
        name: integers(text) if text.startswith(("array<", "[")) else keyword(text)
        for name, text in options
        if isinstance(name, str) and name.isidentifier()
    }


def _of_aten(node: Node) -> dict[str, Any]:
    from egraph.formats.torch.calls import named_arguments, nodes_in

    arguments = named_arguments(node.source.node)
    # A rule may have moved the axes, which the catalogue's attributes then have.
    stale = ("dim", "dims") if {"axis", "axes"} & node.attributes.keys() else ()
    return {
        name: given
        for name, given in arguments.items()
        if given is not None and name not in stale and not nodes_in([given])
    }


def _members(fingerprint: Hashable, kind: type) -> list[Any]:
    members = fingerprint if isinstance(fingerprint, tuple) else ()
    return [member for member in members if isinstance(member, kind)]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.label if isinstance(value, DType) else value
