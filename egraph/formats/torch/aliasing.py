"""Which tensors share memory, and which calls must stay as they are because of it.

The IR has values and no memory. That is sound for a tensor that nothing writes to, whose strides
no op reads, and whose memory the caller cannot reach in a second way.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import getitem
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from egraph.formats.torch.calls import (
    REWRITTEN,
    add_call,
    is_tensor,
    named_arguments,
    nodes_in,
    op_name,
    overload,
    packet_name,
    run_fake,
    submodules,
    val,
)
from egraph.formats.torch.promotion import round_result
from egraph.formats.torch.strides import is_contiguous, same_order
from egraph.formats.torch.table import row_named, row_of
from egraph.ir.partition import Partition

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
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if any(result.alias_info for result in op._schema.returns):
        arguments = named_arguments(node)
        operands = nodes_in([arguments[a.name] for a in op._schema.arguments if a.alias_info])
    elif name not in _SILENT_VIEWS and (row_of(node) or not is_composite):
        return []
    return [] if _must_copy(node, name) else operands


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


def _memory(graph: fx.Graph) -> tuple[Partition[fx.Node], set[fx.Node]]:
    """The sets of nodes that may share memory, and the roots of those that the caller can reach."""
    memory: Partition[fx.Node] = Partition()
    for node in graph.nodes:
        memory.join([*viewed(node), node])
    given = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    return memory, set(map(memory.find, given))


def drop_private_writes(graph: fx.Graph, cast: Any) -> None:
    """Turn `y.add_(z)` into `y + z` wherever nothing else can see `y` afterwards."""
    memory: Partition[fx.Node] = Partition()
    # For the root of each set of aliases so far: the last node to see one. Nodes compare by place.
    last_seen: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        targets = tuple(written(node))
        is_private = node.args[:1] == targets != () and last_seen[memory.find(targets[0])] <= node
        if is_private and (functional := _functional(node)):
            node.target, node.meta[REWRITTEN] = functional, True
            fresh = run_fake(functional, node.args, node.kwargs)
            if fresh.dtype != val(node).dtype:
                round_result(node, fresh, cast)
        roots = list(map(memory.find, viewed(node)))
        memory.join([node, *roots])
        viewers = node.users if node.op == "call_function" else [graph.output_node()]
        last_seen[node] = max([node, *viewers, *(last_seen[root] for root in roots)])


def _functional(node: fx.Node) -> Any:
    """The op in the table that computes what an in-place call writes, if there is one."""
    in_place: Any = node.target
    name = packet_name(node)
    if not name.endswith("_") or in_place.namespace != "aten":
        return None
    # These change the shape of their operand, and with it the operand's `val`.
    if torch.Tag.inplace_view in in_place.tags and name != "detach_":
        return None
    packet = getattr(torch.ops.aten, name[:-1], None)
    op = getattr(packet, in_place._overloadname or "default", None)
    return op if op and _formals(op) == _formals(in_place) and row_named(op_name(op)) else None


def _formals(op: Any) -> list[tuple[str, str]]:
    return [(formal.name, str(formal.type)) for formal in op._schema.arguments]


def pin(graph: fx.Graph, *, inputs_may_alias: bool) -> set[fx.Node]:
    """The nodes that must stay as they are, in their order."""
    memory, outside = _memory(graph)
    outputs = {node: memory.find(node) for node in graph.output_node().all_input_nodes}
    shares = Counter(outputs.values())
    visible = [node for node, root in outputs.items() if root in outside or shares[root] > 1]
    pinned = set()
    for node in _with_bases(visible):
        # A mere copy could give way to a tensor that others read too.
        if viewed(node) or ((row := row_of(node)) and row.kind.name in ("cast", "identity")):
            pinned.add(node)
    strided = [node for node in graph.nodes if packet_name(node).startswith(READS_STRIDES)]
    pinned |= _with_bases(read for node in strided for read in node.all_input_nodes)
    if inputs_may_alias:
        memory.join(graph.find_nodes(op="placeholder"))
    return pinned | _pin_writes(graph, memory)


def _with_bases(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += viewed(node)
    return found


def _pin_writes(graph: fx.Graph, memory: Partition[fx.Node]) -> set[fx.Node]:
    """Whatever makes, views or reads a tensor before the last write to its memory."""
    last_writes = {memory.find(read): node for node in graph.nodes for read in written(node)}
    pinned = set()
    for alias in list(graph.nodes):
        write = last_writes.get(memory.find(alias))
        maker = alias.all_input_nodes[0] if alias.target is getitem else alias
        if write is None or maker > write:
            continue
        pinned.add(alias)
        if maker is write:
            continue
        # A later reader is free to move, once it reads a view that is taken after the write.
        later = {u for u in alias.users if u > write and u.op != "output" and u.target != _ALIAS}
        if later and is_tensor(alias):
            with graph.inserting_before(min(later)):
                settled = add_call(graph, write, _ALIAS, alias)
            alias.replace_all_uses_with(settled, later.__contains__)
        pinned.update(user for user in alias.users if user.op != "output")
    return pinned


def newly_shared(before: fx.Graph, after: fx.Graph) -> Iterator[bool]:
    """For each tensor output: whether it shares memory that it did not share `before`."""
    (old_memory, was_outside), (new_memory, is_outside) = _memory(before), _memory(after)
    first_owner: dict[fx.Node, fx.Node] = {}
    pairs = zip(*(nodes_in(graph.output_node().args) for graph in (before, after)), strict=True)
    for old, new in pairs:
        was, now = old_memory.find(old), new_memory.find(new)
        escapes = now in is_outside and was not in was_outside
        yield (escapes or first_owner.setdefault(now, was) is not was) and is_tensor(new)
