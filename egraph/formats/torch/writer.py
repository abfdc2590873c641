"""The IR back to FX graphs."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from egraph.formats.torch import strides
from egraph.formats.torch.aliasing import newly_shared
from egraph.formats.torch.builder import Builder
from egraph.formats.torch.calls import (
    REWRITTEN,
    attribute,
    is_tensor,
    nodes_in,
    origin,
    run_fake,
    submodules,
    swap_names,
    val,
)
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.meaning import Call
from egraph.formats.torch.new_ops import IN_ALL_FORMATS
from egraph.formats.torch.reader import STATE, has_several_results
from egraph.formats.torch.tensors import TORCH_DTYPES, dtype_of, faking, shape_of, to_tensor
from egraph.ir import DType, Graph, Node, Role, Trait, Value


class Writer(Builder):
    """Writes one graph of the IR."""

    def __init__(self, dialect: Dialect, mode: FakeTensorMode, graph: Graph) -> None:
        self._source: fx.Graph = graph.source.graph
        super().__init__(dialect, mode, {node.name for node in self._source.nodes})
        self._nodes: dict[Value, fx.Node] = {}
        #: Values of one element that are known, and so can stand where a Python number must.
        self._numbers: dict[Value, torch.Tensor] = {}
        self._inputs = self._write_inputs(graph)
        for node in graph.nodes:
            if node.op is STATE:
                self._write_state(node, graph.kept)
            else:
                self._write_node(node)
        self._write_outputs(graph.outputs)

    def _write_inputs(self, graph: Graph) -> dict[fx.Node, fx.Node]:
        dtypes = {value.source: value.dtype for value in graph.inputs}
        inputs = {}
        for source in self._source.find_nodes(op="placeholder"):
            node = inputs[source] = self._add_input(source)
            if dtypes.get(source, dtype_of(val(source))) is not dtype_of(val(source)):
                with faking(self._mode):
                    _set_val(node, val(source).to(TORCH_DTYPES[dtypes[source]]))
        self._nodes |= {
            value: inputs[value.source] for value in graph.inputs if value.source in inputs
        }
        return inputs

    def _write_state(self, node: Node, kept: Sequence[Value]) -> None:
        placeholder = self._nodes[node.result] = self._inputs[node.source]
        # A value that must keep its name has turned out to be the parameter itself.
        if node.result.source is not node.source and node.result in kept:
            clone = self._helper(node.source, self._dialect.targets["identity"], placeholder)
            clone.name, self._nodes[node.result] = self._value_name(node.result), clone

    def _write_outputs(self, outputs: Sequence[Value]) -> None:
        source = self._source.output_node()
        originals = nodes_in(source.args)
        nodes = [self._tensor(value, old) for value, old in zip(outputs, originals, strict=True)]
        output = self.graph.output(_filled(source.args[0], nodes))
        output.meta = dict(source.meta)
        if not self._dialect.has_strides:
            return
        finished: dict[fx.Node, fx.Node] = {}
        shared = newly_shared(self._source, self.graph)
        with self.graph.inserting_before(output):
            for old, node, is_shared in zip(originals, nodes, shared, strict=True):
                if old in finished:
                    continue
                final = self._laid_out_like(old, node, old, strides.same_strides)
                if is_shared and final is node:
                    final = self._copy_like(val(old), node, old)
                if final is not node and node.name == old.name and node.op != "placeholder":
                    swap_names(node, final)
                elif final is not node:
                    final.name = self._name(old.name, is_own=True)
                finished[old] = final
        output.args = (_filled(source.args[0], [finished[old] for old in originals]),)
        if "val" in output.meta:
            output.meta["val"] = fx.map_arg(output.args[0], val)

    def _number(self, value: Value) -> torch.Tensor | None:
        if value not in self._numbers and value.load and set(value.shape or ()) <= {1}:
            self._numbers[value] = to_tensor(value.load(), value.dtype)
        return self._numbers.get(value)

    def _tensor(self, value: Value, reader: fx.Node) -> fx.Node:
        """The node for `value`. A constant gets one when it is first read."""
        if value not in self._nodes:
            if value.source in self._inputs and value.dtype is dtype_of(val(value.source)):
                self._nodes[value] = self._inputs[value.source]
            else:
                data = to_tensor(value.load(), value.dtype) if value.load else self._numbers[value]
                device = val(reader).device if is_tensor(reader) else data.device
                self._nodes[value] = self.add_constant(value.name, data.to(device))
        return self._nodes[value]

    def _write_node(self, node: Node) -> None:
        call: Call | None = node.source
        served = (call or node.serves).node if call or isinstance(node.serves, Call) else None
        served = served or self._source.output_node()
        if self._folds(node) and call is None:
            return
        operands = [self._operand(node, at, served) for at in range(len(node.operands))]
        target, args, kwargs = self._dialect.emit(node, operands)
        if call:
            args, kwargs = self._with_attributes(node, call.node, args, kwargs)
        meta = dict(served.meta) if call else origin(served)
        meta.pop(REWRITTEN, None)
        if call and (node.op.kind.role is Role.OPAQUE or _is_as_read(call, node, operands)):
            fake = val(served)
        else:
            fake, args = self._infer(node, served, target, args, kwargs)
        if call and has_several_results(served):
            written = self._add(self._name(served.name, is_own=True), target, args, kwargs, meta)
            self._write_items(node, written, fake)
        else:
            written = self._add(self._value_name(node.result), target, args, kwargs, meta)
            self._nodes[node.result] = written
        if fake is not val(served) or call is None:
            _set_val(written, fake)

    def _folds(self, node: Node) -> bool:
        """Note the result of a node that only converts or reshapes a single known element."""
        if node.op.kind.name not in IN_ALL_FORMATS:
            return False
        number = self._number(node.reads()[0])
        shape = node.result.static_shape
        if number is None or shape is None:
            return False
        self._numbers[node.result] = number.to(TORCH_DTYPES[node.result.dtype]).reshape(shape)
        return True

    def _operand(self, node: Node, position: int, served: fx.Node) -> Any:
        value = node.operands[position]
        if value is None:
            return None
        if node.source is None:
            return self._tensor(value, served)
        given = node.source.operands[position].given
        if isinstance(given, torch.Tensor):
            number = self._number(value)
            if number is None:
                return self._tensor(value, served)
            # In the dtype that it was written for, the number stays as it was written.
            is_as_written = number.dtype == given.dtype and repr(number.item()) == repr(
                given.item()
            )
            return None if is_as_written else number.item()
        if value.load and value.dtype is DType.OPAQUE:
            return value.load().item()
        operand = self._tensor(value, served if is_tensor(served) else given)
        if self._dialect.has_strides and _feels_strides(node, value, given):
            return self._laid_out_like(given, operand, served, strides.same_kernel)
        return operand

    def _infer(self, node: Node, served: fx.Node, target: Any, args: Any, kwargs: Any) -> Any:
        """The `val` of a call, and its arguments: a `view` may need a contiguous operand now."""
        if target is torch.ops.aten.view.default and not strides.is_contiguous(val(args[0])):
            try:
                # With an axis of size 1, a fake tensor allows views that a real one does not.
                ones = [at for at, size in enumerate(shape_of(val(args[0])) or ()) if size == 1]
                with faking(self._mode):
                    run_fake(target, (val(args[0]).squeeze(ones), *args[1:]), kwargs)
            except (RuntimeError, ValueError):
                args = (self._contiguous(args[0], served), *args[1:])
        with faking(self._mode):
            fake = run_fake(target, args, kwargs)
        first = fake[0] if isinstance(fake, tuple | list) else fake
        assert dtype_of(first) is (node.results[0] or node.result).dtype, f"{node.op} changed dtype"
        return val(served) if strides.same_view(fake, val(served)) else fake, args

    def _value_name(self, value: Value) -> str:
        return self._name(value.name or "value", is_own=value.source is not None)

    def _write_items(self, node: Node, call: fx.Node, fakes: Any) -> None:
        for at, value in enumerate(node.results):
            if value:
                meta = dict(value.source.meta) if value.source else origin(call)
                item = self._add(self._value_name(value), operator.getitem, (call, at), {}, meta)
                self._nodes[value] = item
                _set_val(item, fakes[at])

    def _with_attributes(self, node: Node, source: fx.Node, args: Any, kwargs: Any) -> Any:
        """Fetch the call's graphs and other attributes, and pass on the constants of its bodies."""
        fetches = [read for read in source.all_input_nodes if read.op == "get_attr"]
        if not fetches:
            return args, kwargs
        held = {fetch: attribute(fetch) for fetch in fetches}
        writers = [Writer(self._dialect, self._mode, body) for body in node.bodies]
        constants = _share_constants(writers)
        for (fetch, body), writer in zip(submodules(source), writers, strict=False):
            held[fetch] = writer.module(body)
        copies = {}
        for fetch in fetches:
            name = self._name(fetch.name, is_own=True)
            key = name if fetch.target in self.attributes else str(fetch.target)
            self.attributes[key] = held[fetch]
            copies[fetch] = self.graph.create_node("get_attr", key, name=name)
            copies[fetch].meta = dict(fetch.meta)
        extra = [self.add_constant("body", data) for data in constants]
        if extra and isinstance(args[-1], list | tuple):
            args = (*args[:-1], (*args[-1], *extra))
        else:
            args = (*args, *extra)
        return fx.map_arg((args, kwargs), lambda read: copies.get(read, read))


def _is_as_read(call: Call, node: Node, operands: Sequence[Any]) -> bool:
    """Whether the call's old `val` still holds."""
    result = val(call.node)[0] if has_several_results(call.node) else val(call.node)
    return (
        REWRITTEN not in call.node.meta
        and node.attributes == call.attributes
        and node.result.dtype is dtype_of(result)
        and all(
            strides.same_view(val(operand), val(read.given))
            for read, operand in zip(call.operands, operands, strict=True)
            if isinstance(read.given, fx.Node)
        )
    )


def _feels_strides(node: Node, value: Value, given: fx.Node) -> bool:
    """Whether other strides could change the op's bits: they pick its loops, and their order."""
    kind = node.op.kind
    # With its channels last, a pooling of integers counts the positions in their dtype.
    if kind.role is Role.OPAQUE or (kind.name == "max_pool" and value.dtype.is_integer):
        return True
    is_as_written = (
        value.dtype is dtype_of(val(given)) and node.attributes == node.source.attributes
    )
    is_approximate = kind.role is Role.ARITHMETIC and Trait.ELEMENTWISE not in kind.traits
    return is_approximate and value.dtype.is_float and is_as_written


def _share_constants(bodies: Sequence[Writer]) -> list[torch.Tensor]:
    """Give every body of a call a placeholder for the constants of all, in one order."""
    owners = [(body, node, data) for body in bodies for node, data in body.constants.items()]
    for body in bodies:
        nodes = [
            n if owner is body else body.add_constant("body", data) for owner, n, data in owners
        ]
        first_call = next(node for node in body.graph.nodes if node.op != "placeholder")
        for node in nodes:
            first_call.prepend(node)
    return [data for _, _, data in owners]


def _filled(structure: Any, nodes: Sequence[fx.Node]) -> Any:
    remaining = iter(nodes)
    return fx.map_arg(structure, lambda _: next(remaining))


def _set_val(node: fx.Node, fake: Any) -> None:
    node.meta["val"] = fake
    if node.meta.get("tensor_meta") is not None and isinstance(fake, torch.Tensor):
        node.meta["tensor_meta"] = _extract_tensor_metadata(fake, include_contiguity=False)
