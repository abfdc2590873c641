"""Reading and changing the calls of an FX graph, whichever dialect they are in."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

#: A key of `meta`: the call was changed, and its `val` has the strides of the call as written.
REWRITTEN = "castopt_rewritten"
#: The keys of `meta` that say where a node came from, and nothing about what it computes.
_ORIGIN = (
    *("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn"),
    *("from_node", "seq_nr", "custom", "debug_handle"),
)


def overload(target: Any) -> OpOverload | None:
    """The operator behind a call's target. The Edge dialect wraps each in an object of its own."""
    inner = target if isinstance(target, OpOverload) else getattr(target, "_op", None)
    return inner if isinstance(inner, OpOverload) else None


def op_name(target: Any) -> str:
    """`add.Tensor`, `tosa.PAD.default`, `cond`."""
    op = overload(target)
    return str(op).removeprefix("aten.") if op else getattr(target, "__name__", str(target))


def packet_name(node: fx.Node) -> str:
    """The name that the overloads of a call's op share, or "" if the node is no call."""
    if node.op != "call_function":
        return ""
    name = op_name(node.target)
    return name.rpartition(".")[0] or name


def val(argument: Any) -> Any:
    """The fake tensor or symbol that a node stands for. Any other argument stands for itself."""
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def is_tensor(argument: Any) -> bool:
    return isinstance(val(argument), torch.Tensor)


def nodes_in(argument: Any) -> list[fx.Node]:
    """Every node inside an argument, in order and with repeats."""
    found: list[fx.Node] = []
    fx.map_arg(argument, found.append)
    return found


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """A call's arguments by their names in its schema, with defaults filled in."""
    op = overload(node.target)
    return {
        formal.name: node.args[position]
        if position < len(node.args)
        else node.kwargs.get(formal.name, formal.default_value)
        for position, formal in enumerate(op._schema.arguments if op else ())
    }


def bind(target: Any, args: Any, kwargs: Any, changes: Mapping[str, Any]) -> tuple[Any, Any]:
    """A call's arguments after `changes`, less any change that its schema has no place for."""
    args, kwargs, op = list(args), dict(kwargs), overload(target)
    for position, formal in enumerate(op._schema.arguments if op and changes else ()):
        if formal.name not in changes:
            continue
        if position < len(args):
            args[position] = changes[formal.name]
        elif position == len(args) and not formal.kwarg_only and formal.name not in kwargs:
            args.append(changes[formal.name])
        else:
            kwargs[formal.name] = changes[formal.name]
    return tuple(args), kwargs


def run_fake(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The `val` of a call. Use it inside `faking`."""
    return target(*fx.map_arg(tuple(args), val), **fx.map_arg(dict(kwargs), val))


def origin(node: fx.Node) -> dict[str, Any]:
    """The metadata that a new node takes from the node that it serves."""
    return {key: node.meta[key] for key in _ORIGIN if key in node.meta}


def add_call(graph: fx.Graph, served: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new call at the insertion point of `graph`. Use it inside `faking`."""
    node = graph.call_function(target, args, kwargs)
    node.meta = origin(served) | {"val": run_fake(target, args, kwargs)}
    return node


def cast_for(reader: fx.Node, operand: fx.Node, dtype: torch.dtype, cast: Any) -> fx.Node:
    """`operand` in `dtype`, for a `reader` that converted it by itself until now."""
    if not is_tensor(operand) or val(operand).dtype == dtype:
        return operand
    reader.meta[REWRITTEN] = True
    with reader.graph.inserting_before(reader):
        return add_call(reader.graph, reader, cast, operand, dtype=dtype)


def swap_names(first: fx.Node, second: fx.Node) -> None:
    first.name, second.name = second.name, first.name


def attribute(node: fx.Node) -> Any:
    """What a `get_attr` node fetches."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def submodules(node: fx.Node) -> Iterator[tuple[fx.Node, fx.GraphModule]]:
    """The graphs that a higher-order call takes, each with the node that fetches it."""
    for argument in node.all_input_nodes:
        if argument.op == "get_attr" and isinstance(module := attribute(argument), fx.GraphModule):
            yield argument, module


def copy_module(module: fx.GraphModule) -> fx.GraphModule:
    """A copy that can be changed freely, with the same names, tensors and fake tensors."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    attributes = {}
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = node.name
        if node.op == "get_attr":
            held = attribute(node)
            attributes[node.target] = (
                copy_module(held) if isinstance(held, fx.GraphModule) else held
            )
    copy = fx.GraphModule(attributes, graph)
    copy.meta.update(module.meta)
    return copy
