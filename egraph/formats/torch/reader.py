"""FX graphs to the IR."""

from collections.abc import Collection, Mapping
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import fx

from egraph.formats.torch import aliasing
from egraph.formats.torch.autocast import open_regions
from egraph.formats.torch.calls import copy_module, nodes_in, packet_name, submodules, val
from egraph.formats.torch.meaning import Call, make_op, opaque, understand
from egraph.formats.torch.promotion import promote
from egraph.formats.torch.tensors import dtype_of, fake_mode_of, faking, shape_of, to_array
from egraph.ir import KINDS, DType, Graph, Node, Role, Value

#: Looks up a parameter or a buffer. A caller may replace or train it, so it is no constant.
STATE = make_op("getitem", KINDS["opaque"])

#: Higher-order ops that pass their last arguments on to each of their graphs.
_WITH_BODIES = {"cond", "while_loop", "map_impl", "scan", "wrap_with_set_grad_enabled"}
#: Calls that change what the calls after them mean.
_SWITCHES = {"_enter_autocast", "_set_grad_enabled", "set_grad_enabled", "_enter_dual_level"}


def make_explicit(module: fx.GraphModule, cast: Any) -> tuple[fx.GraphModule, set[fx.Node]]:
    """A copy of `module` whose casts are explicit, and the nodes of it that must not change."""
    module = copy_module(module)
    pinned: set[fx.Node] = set()
    with faking(fake_mode_of(module.graph)):
        if not any(packet_name(node) == "_enter_autocast" for node in module.graph.nodes):
            open_regions(module, {})
        pending = [module]
        for current in pending:
            graph = current.graph
            if any(packet_name(node) in _SWITCHES for node in graph.nodes):
                pinned.update(graph.nodes)
                continue
            for node in list(graph.nodes):
                # It checks a dtype that the graph already fixes, and that may be about to change.
                if packet_name(node) == "_assert_tensor_metadata":
                    graph.erase_node(node)
                elif packet_name(node) in _WITH_BODIES:
                    pending += [body for _, body in submodules(node) if body not in pending]
            aliasing.drop_private_writes(graph, cast)
            promote(graph, cast)
            pinned |= aliasing.pin(graph, inputs_may_alias=current is not module)
            pinned |= _transformed(graph)
    for body in module.modules():
        if body is not module and isinstance(body, fx.GraphModule):
            body.recompile()
    return module, pinned


def _transformed(graph: fx.Graph) -> set[fx.Node]:
    """The calls under `vmap` and its like, whose tensors have axes that their `val` hides."""
    depth, inside = 0, set()
    for node in graph.nodes:
        name = packet_name(node)
        depth += name.endswith("_increment_nesting") - name.endswith("_decrement_nesting")
        if depth:
            inside.add(node)
    return inside


class Reader:
    """Reads one graph. The calls that are `pinned` become opaque."""

    #: The calls whose graphs are read too.
    with_bodies: Collection[str] = _WITH_BODIES

    def __init__(self, pinned: Collection[fx.Node] = ()) -> None:
        self._pinned = pinned
        self._values: dict[fx.Node, Value] = {}
        self._numbers: dict[tuple[torch.dtype, str], Value] = {}

    def read(
        self,
        module: fx.GraphModule,
        state: Mapping[str, Any] | None = None,
        constants: Collection[str] = (),
        kept: Collection[str] = (),
        mutated: Collection[str] = (),
    ) -> Graph:
        """`state` holds what the program itself feeds to its placeholders, by their names.

        Where the program never changes one, its node can read it as the attribute `parameter`.
        """
        inputs, nodes = [], []
        for node in module.graph.nodes:
            if node.op == "placeholder":
                value = self._values[node] = _value(node)
                if not state or node.name not in state:
                    inputs.append(value)
                    continue
                load = partial(to_array, state[node.name])
                is_fixed = node not in self._pinned and value.dtype.is_numeric
                if is_fixed and node.name in constants:
                    value.load = load
                    continue
                is_fixed = is_fixed and node.name not in mutated and not state[node.name].is_meta
                attributes = {"parameter": load} if is_fixed else {}
                nodes.append(Node(STATE, (), (value,), attributes, name=node.name, source=node))
            elif node.op == "call_function" and node not in self._values:
                nodes.append(self._node(node))
        outputs = [self._values[node] for node in nodes_in(module.graph.output_node().args)]
        named = [value for value in self._values.values() if value.name in kept]
        return Graph(inputs, nodes, outputs, kept=named, source=module)

    def meaning(self, node: fx.Node) -> Call:
        return opaque(node) if node in self._pinned else understand(node)

    def _node(self, node: fx.Node) -> Node:
        call = self.meaning(node)
        operands = [self._operand(operand.given) for operand in call.operands]
        results = self._results(call)
        read = Node(call.op, operands, results, call.attributes, call.fingerprint, node.name, call)
        if packet_name(node) in self.with_bodies:
            read.bodies = [Reader(self._pinned).read(body) for _, body in submodules(node)]
        return read

    def _operand(self, given: fx.Node | torch.Tensor | None) -> Value | None:
        if given is None:
            return None
        if isinstance(given, fx.Node):
            return self._values[given]
        # The text tells 0 from -0.
        key = given.dtype, repr(given.item())
        if key not in self._numbers:
            self._numbers[key] = Value("scalar", dtype_of(given), (), partial(to_array, given))
        return self._numbers[key]

    def _results(self, call: Call) -> list[Value | None]:
        node = call.node
        if not has_several_results(node):
            self._values[node] = _value(node)
            return [self._values[node]]
        results: list[Value | None] = [
            Value(f"{node.name}_{at}", dtype_of(fake), shape_of(fake))
            if at == 0 or call.op.kind.role in (Role.LAYOUT, Role.OPAQUE)
            else None
            for at, fake in enumerate(val(node))
        ]
        for user in reversed(node.users):
            at: Any = user.args[1]
            known = results[at]
            self._values[user] = results[at] = known if known and known.source else _value(user)
        return results


def has_several_results(node: fx.Node) -> bool:
    """Whether a call gives a sequence of tensors, and each of its readers picks one."""
    results = val(node)
    return (
        isinstance(results, tuple | list)
        and any(dtype_of(result) is not DType.OPAQUE for result in results)
        and all(user.target is getitem and isinstance(user.args[1], int) for user in node.users)
    )


def _value(node: fx.Node) -> Value:
    return Value(node.name, dtype_of(val(node)), shape_of(val(node)), source=node)
