"""Opens autocast regions, and writes out the casts that they imply.

Which ops autocast converts depends on the device and on the release, so PyTorch is asked: a call
is run on fake tensors with autocast on, and then off with each set of casts that might explain it.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from operator import getitem
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.wrap import wrap_with_autocast
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from egraph.formats.torch.calls import (
    add_call,
    attribute,
    cast_for,
    is_tensor,
    origin,
    overload,
    submodules,
    swap_names,
    val,
)

#: The dtype of each type of device on which autocast is on.
Settings = Mapping[str, torch.dtype]

_CONVERTED = (torch.float16, torch.bfloat16, torch.float32)
_COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)


def open_regions(module: fx.GraphModule, settings: Settings) -> None:
    """Change `module` so that it does without autocast what it did under `settings`."""
    for node in list(module.graph.nodes):
        if node.target is wrap_with_autocast:
            device, dtype, enabled, _, fetch, *_ = node.args
            inner = {name: kept for name, kept in settings.items() if name != device}
            if enabled:
                inner[device] = dtype or torch.get_autocast_dtype(device)
            open_regions(attribute(fetch), inner)
            _inline(module, node)
        elif node.op == "call_function":
            for _, body in submodules(node):
                open_regions(body, settings)
            if settings and overload(node.target):
                _make_explicit(module, node, settings)


def _inline(module: fx.GraphModule, region: fx.Node) -> None:
    graph = module.graph
    fetch: Any = region.args[4]
    body = attribute(fetch).graph
    copies: dict[fx.Node, Any] = dict(
        zip(body.find_nodes(op="placeholder"), region.args[5:], strict=True)
    )
    with graph.inserting_before(region):
        copies |= {node: _fetch(module, attribute(node)) for node in body.find_nodes(op="get_attr")}
        results: Any = graph.graph_copy(body, copies)
    unnamed = {copies[node] for node in body.nodes if node.op == "call_function"}
    for user in list(region.users):
        result = results[user.args[1]]
        user.replace_all_uses_with(result)
        # The signature knows the result by the name that it had outside.
        if result in unnamed:
            unnamed.remove(result)
            swap_names(result, user)
        graph.erase_node(user)
    graph.erase_node(region)
    if not fetch.users:
        graph.erase_node(fetch)


def _fetch(module: fx.GraphModule, held: Any) -> fx.Node:
    """Give `module` a new attribute, and the node that fetches it."""
    name = next(f"submod_{n}" for n in count() if not hasattr(module, f"submod_{n}"))
    setattr(module, name, held)
    return module.graph.create_node("get_attr", name)


class _Kernels(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes each kernel that computes, with the dtypes that it is given."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Any, list[torch.dtype]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "prim" and not func.is_view and func not in _COPIES:
            tensors = filter(is_tensor, tree_leaves((args, kwargs)))
            self.calls.append((func, [tensor.dtype for tensor in tensors]))
        return func(*args, **(kwargs or {}))


def _trace(node: fx.Node, settings: Settings, casts: Mapping[fx.Node, torch.dtype]) -> Any:
    """The kernels that a call runs and the dtypes of its results, or None if it cannot run."""
    fakes = {read: val(read).to(dtype) for read, dtype in casts.items()}
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda read: fakes.get(read, val(read)))
    target: Any = node.target
    with ExitStack() as stack:
        for device, dtype in settings.items():
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        kernels = stack.enter_context(_Kernels())
        try:
            return kernels.calls, _dtypes(target(*args, **kwargs))
        except (RuntimeError, ValueError, AssertionError):
            return None


def _dtypes(results: Any) -> list[torch.dtype]:
    return [leaf.dtype for leaf in tree_leaves(results) if is_tensor(leaf)]


def _may_convert(op: Any) -> bool:
    """Whether autocast has a rule for the op, or the op calls others that it may have one for."""
    keys = torch._C.DispatchKey.__members__.items()
    return not op.is_view and any(
        op.has_kernel_for_dispatch_key(key)
        for name, key in keys
        if name.startswith("Autocast") or name == "CompositeImplicitAutograd"
    )


def _make_explicit(module: fx.GraphModule, node: fx.Node, settings: Settings) -> None:
    eligible = [
        read
        for read in node.all_input_nodes
        if is_tensor(read) and val(read).dtype in _CONVERTED and val(read).device.type in settings
    ]
    if not eligible or not _may_convert(overload(node.target)):
        return
    device = val(eligible[0]).device.type
    narrow, expected = settings[device], _trace(node, settings, {})
    if expected and expected[1] == _dtypes(val(node)):
        for casts in ({}, *(dict.fromkeys(eligible, to) for to in (narrow, torch.float32))):
            if _trace(node, {}, casts) == expected:
                for read, dtype in casts.items():
                    node.replace_input_with(read, cast_for(node, read, dtype, _COPIES[0]))
                return
    _enclose(module, node, device, narrow)


def _enclose(module: fx.GraphModule, node: fx.Node, device: str, dtype: torch.dtype) -> None:
    """Leave a call that casts between its own steps in a region of its own."""
    body = fx.Graph()
    inputs = {read: body.placeholder(read.name) for read in node.all_input_nodes}
    for read, placeholder in inputs.items():
        placeholder.meta["val"] = val(read)
    call = body.node_copy(node, inputs.__getitem__)
    has_several = isinstance(val(node), tuple | list)
    outputs = [call]
    if has_several:
        outputs = [add_call(body, call, getitem, call, at) for at in range(len(val(node)))]
    body.output(tuple(outputs))

    with node.graph.inserting_before(node):
        fetch = _fetch(module, fx.GraphModule({}, body))
        arguments: Any = (device, dtype, True, False, fetch, *inputs)
        region = node.graph.call_function(wrap_with_autocast, arguments)
    region.meta = origin(node) | {"val": tuple(map(val, outputs))}
    if has_several:
        assert all(user.target is getitem for user in node.users)
        node.replace_all_uses_with(region)
        node.graph.erase_node(node)
    else:
        node.target, node.args, node.kwargs = getitem, (region, 0), {}
