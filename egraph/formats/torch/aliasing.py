"""Which tensors share memory, and which calls must stay as they are because of it.

The IR has values and no memory. That is sound for a tensor that nothing writes to, whose strides
no op reads, and whose memory the caller cannot reach in a second way.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from egraph.formats.torch.calls import (
    REWRITTEN,
    add_call,
    is_getitem,
    is_tensor,
    named_arguments,
    nodes_in,
    overload,
    packet_name,
    run_fake,
    submodules,
    val,
)
from egraph.formats.torch.promotion import round_result
from egraph.formats.torch.strides import is_contiguous, same_order
from egraph.formats.torch.table import row_of

#: These can return their operand or a view of it, though their schemas do not say so.
_SILENT_VIEWS = {"dropout", "type_as", "_unsafe_view", "einsum", "unsafe_split", "unsafe_chunk"}
#: These update their running statistics, though their schemas do not say so.
_SILENT_WRITERS = {"batch_norm", "native_batch_norm", "cudnn_batch_norm", "instance_norm"}
READS_STRIDES = ("as_strided", "_reshape_alias", "sym_stride", "sym_storage_offset")
_CONTROL_FLOW = {"cond", "while_loop", "map_impl", "scan"}
_ALIAS = torch.ops.aten.alias.default


def viewed(node: fx.Node) -> list[fx.Node]:
    """The operands whose memory the result of `node` may share."""
    if node.op != "call_function" or not _holds_tensors(node):
        return []
    operands = [read for read in node.all_input_nodes if _holds_tensors(read)]
    op, name = overload(node.target), packet_name(node)
    if op is None:
        return [] if name in _CONTROL_FLOW else operands
    if any(result.alias_info for result in op._schema.returns):
        arguments = named_arguments(node)
        operands = nodes_in([arguments[a.name] for a in op._schema.arguments if a.alias_info])
        return [] if _must_copy(node, name) else operands
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if name in _SILENT_VIEWS or (is_composite and row_of(node) is None):
        return [] if _must_copy(node, name) else operands
    return []


def _holds_tensors(node: fx.Node) -> bool:
    return is_tensor(node) or any(map(is_tensor, tree_leaves(val(node))))


def _must_copy(node: fx.Node, name: str) -> bool:
    """Whether an op that returns a view when it can has no way to."""
    if name == "einsum":
        return len(nodes_in(node.args)) > 1
    if name not in ("to", "type_as", "contiguous"):
        return False
    operand, result = val(node.args[0]), val(node)
    if name == "contiguous":
        return not same_order(operand, result) or is_contiguous(result) > is_contiguous(operand)
    return (operand.dtype, operand.device) != (result.dtype, result.device)


def written(node: fx.Node) -> list[fx.Node]:
    """The operands that `node` may write to."""
    op = overload(node.target)
    if op is None:
        bodies = [body.graph for _, body in submodules(node)]
        writes = any(written(inner) for body in bodies for inner in body.nodes)
        return list(filter(is_tensor, node.all_input_nodes)) if writes else []
    if op._schema.is_mutable:
        arguments = named_arguments(node)
        return nodes_in([arguments[a.name] for a in op._schema.arguments if a.is_write])
    if packet_name(node) in _SILENT_WRITERS:
        arguments = named_arguments(node)
        if arguments.get("training") or arguments.get("use_input_stats"):
            return nodes_in([arguments["running_mean"], arguments["running_var"]])
    return []


class Memory:
    """Groups nodes that may share memory. Add them in the order of their graph."""

    def __init__(self, nodes: Iterable[fx.Node] = ()) -> None:
        self._groups: dict[fx.Node, list[fx.Node]] = {}
        for node in nodes:
            self.add(node, viewed(node))

    def add(self, node: fx.Node, shared: Iterable[fx.Node]) -> None:
        group = self._groups.setdefault(node, [node])
        for other in map(self._groups.__getitem__, shared):
            if other is not group:
                smaller, group = sorted((other, group), key=len)
                group += smaller
                self._groups.update(dict.fromkeys(smaller, group))

    def group(self, node: fx.Node) -> list[fx.Node]:
        return self._groups[node]

    def key(self, node: fx.Node) -> fx.Node:
        """The one node that stands for the whole group."""
        return self._groups[node][0]

    def outside(self, graph: fx.Graph) -> set[fx.Node]:
        """The keys of the groups that hold an input, a parameter or a constant."""
        return {self.key(node) for node in graph.nodes if node.op in ("placeholder", "get_attr")}


def drop_private_writes(graph: fx.Graph, cast: Any) -> None:
    """Turn `y.add_(z)` into `y + z` wherever nothing else can see `y` afterwards."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    memory = Memory()
    for node, at in position.items():
        is_private = node.args[:1] == tuple(written(node)) != () and all(
            alias.op == "call_function" and all(position.get(u, at) <= at for u in alias.users)
            for alias in memory.group(written(node)[0])
        )
        if is_private and _make_functional(node):
            fresh = run_fake(node.target, node.args, node.kwargs)
            if fresh.dtype != val(node).dtype:
                round_result(node, cast)
                node.meta["val"] = fresh
                memory.add(node.next, [])
        memory.add(node, viewed(node))


def _make_functional(node: fx.Node) -> bool:
    in_place: Any = node.target
    name = packet_name(node)
    if not name.endswith("_") or in_place.namespace != "aten":
        return False
    # These change the shape of their operand, and with it the operand's `val`.
    if torch.Tag.inplace_view in in_place.tags and name != "detach_":
        return False
    functional = getattr(
        getattr(torch.ops.aten, name[:-1], None), in_place._overloadname or "default", None
    )
    if functional is None or _formals(functional) != _formals(in_place):
        return False
    node.target = functional
    if row_of(node) is None:
        node.target = in_place
        return False
    node.meta[REWRITTEN] = True
    return True


def _formals(op: Any) -> list[tuple[str, str]]:
    return [(formal.name, str(formal.type)) for formal in op._schema.arguments]


def pin(graph: fx.Graph, *, inputs_may_alias: bool) -> set[fx.Node]:
    """The nodes that must stay as they are, in their order."""
    memory = Memory(graph.nodes)
    outputs = graph.output_node().all_input_nodes
    outside = memory.outside(graph)
    shares = Counter(map(memory.key, outputs))
    visible = [
        node for node in outputs if memory.key(node) in outside or shares[memory.key(node)] > 1
    ]
    pinned = {node for node in _with_bases(visible) if viewed(node) or _may_vanish(node)}
    strided = [node for node in graph.nodes if packet_name(node).startswith(READS_STRIDES)]
    pinned |= _with_bases(read for node in strided for read in node.all_input_nodes)
    if inputs_may_alias and (inputs := graph.find_nodes(op="placeholder")):
        memory.add(inputs[0], inputs)
    return pinned | _pin_writes(graph, memory)


def _may_vanish(node: fx.Node) -> bool:
    """Whether the node is a copy that could give way to a tensor which others read too."""
    row = row_of(node)
    return row is not None and row.kind.name in ("cast", "identity")


def _with_bases(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += viewed(node)
    return found


def _pin_writes(graph: fx.Graph, memory: Memory) -> set[fx.Node]:
    """Whatever makes, views or reads a tensor before the last write to its memory."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    last_writes = {memory.key(read): node for node in position for read in written(node)}
    pinned = set()
    for key, write in last_writes.items():
        for alias in memory.group(key):
            made = position[alias.all_input_nodes[0] if is_getitem(alias) else alias]
            if made > position[write]:
                continue
            pinned.add(alias)
            if made == position[write]:
                continue
            readers = [user for user in alias.users if user.op != "output"]
            # A later reader is free to move, once it reads a view that is taken after the write.
            later = [
                user
                for user in readers
                if position[user] > position[write] and is_tensor(alias) and user.target != _ALIAS
            ]
            pinned.update(set(readers).difference(later))
            if later:
                with graph.inserting_before(min(later, key=position.__getitem__)):
                    settled = add_call(write, _ALIAS, alias)
                pinned.add(settled)
                for user in later:
                    user.replace_input_with(alias, settled)
    return pinned


def newly_shared(before: fx.Graph, after: fx.Graph) -> list[bool]:
    """For each tensor output: whether it shares memory that it did not share `before`."""
    verdicts = []
    memories = Memory(before.nodes), Memory(after.nodes)
    was_outside, is_outside = memories[0].outside(before), memories[1].outside(after)
    first_owner: dict[fx.Node, fx.Node] = {}
    pairs = zip(*(nodes_in(graph.output_node().args) for graph in (before, after)), strict=True)
    for old, new in pairs:
        was, now = memories[0].key(old), memories[1].key(new)
        escapes = now in is_outside and was not in was_outside
        is_new = escapes or first_owner.setdefault(now, was) is not was
        verdicts.append(is_new and is_tensor(new))
    return verdicts
