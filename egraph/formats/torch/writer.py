"""The IR back to FX graphs."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from egraph.formats.torch import strides
from egraph.formats.torch.aliasing import newly_shared
from egraph.formats.torch.calls import (
    REWRITTEN,
    add_call,
    attribute,
    is_tensor,
    nodes_in,
    origin,
    run_fake,
    submodules,
    swap_names,
    val,
)
from egraph.formats.torch.copies import contiguous, copy_like
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.meaning import Call
from egraph.formats.torch.new_ops import IN_ALL_FORMATS
from egraph.formats.torch.reader import STATE, has_several_results
from egraph.formats.torch.tensors import (
    TORCH_DTYPES,
    dtype_of,
    fake_mode_of,
    faking,
    shape_of,
    to_tensor,
)
from egraph.ir import DType, Graph, Node, Role, Trait, Value
from egraph.ir.edit import origin_of


class Writer:
    """Writes one graph of the IR. It takes the constants `passed` to it, and then its own."""

    def __init__(self, dialect: Dialect, graph: Graph, passed: Sequence[torch.Tensor] = ()) -> None:
        self.graph = fx.Graph()
        #: The constants that were added, as placeholders after all the others.
        self.constants: dict[fx.Node, torch.Tensor] = {}
        self._dialect = dialect
        self._source: fx.GraphModule = graph.source
        self._mode = fake_mode_of(self._source.graph)
        self._attributes: dict[Any, Any] = {}
        self._nodes: dict[Value, fx.Node] = {}
        #: Values of one element that are known, and so can stand where a Python number must.
        self._numbers: dict[Value, torch.Tensor] = {}
        self._relaid: dict[tuple[fx.Node, int], fx.Node] = {}
        #: The names of the source's nodes. A new node gets one of them only by `_named`.
        self._reserved = {node.name for node in self._source.graph.nodes}
        self.graph._graph_namespace._used_names |= self._reserved
        placeholders = self._source.graph.find_nodes(op="placeholder")
        self._inputs = {source: self._copy(source) for source in placeholders}
        for value in graph.inputs:
            if placeholder := self._inputs.get(value.source):
                self._nodes[value] = placeholder
                if value.dtype is not dtype_of(val(placeholder)):
                    with faking(self._mode):
                        _set_val(placeholder, val(placeholder).to(TORCH_DTYPES[value.dtype]))
        for data in passed:
            self._add_constant("body", data)
        for node in graph.nodes:
            if node.op is STATE:
                self._write_state(node, graph.kept)
            else:
                self._write_node(node)
        self._write_outputs(graph.outputs)

    def module(self) -> fx.GraphModule:
        module = fx.GraphModule(self._attributes, self.graph)
        module.meta.update(self._source.meta)
        return module

    def _named(self, node: fx.Node, name: str) -> fx.Node:
        """Give `node` a name from the source, unless another node has taken it."""
        if name in self._reserved:
            self._reserved.remove(name)
            node.name = name
        return node

    def _copy(self, source: fx.Node) -> fx.Node:
        return self._named(self.graph.node_copy(source), source.name)

    def _add_constant(self, hint: str, data: torch.Tensor) -> fx.Node:
        last = next(reversed(self.constants or self._inputs.values()), None)
        with self.graph.inserting_after(last) if last else self.graph.inserting_before():
            node = self.graph.placeholder(f"c_{hint}")
        node.target = node.name
        node.meta["val"] = self._mode.from_tensor(data, static_shapes=True)
        self.constants[node] = data
        return node

    def _write_state(self, node: Node, kept: Sequence[Value]) -> None:
        value, clone = node.result, self._dialect.targets["identity"]
        self._nodes[value] = self._inputs[node.source]
        # A value that must keep its name has turned out to be the parameter itself.
        if value.source is not node.source and value in kept:
            with faking(self._mode):
                copy = add_call(self.graph, value.source, clone, self._nodes[value])
            self._nodes[value] = self._named(copy, value.name)

    def _write_outputs(self, outputs: Sequence[Value]) -> None:
        source = self._source.graph.output_node()
        originals = nodes_in(source.args)
        nodes = [self._tensor(value, old) for value, old in zip(outputs, originals, strict=True)]
        remaining = iter(nodes)
        output = self.graph.output(fx.map_arg(source.args[0], lambda _: next(remaining)))
        output.name, output.meta = source.name, dict(source.meta)
        if not self._dialect.has_strides:
            return
        finished: dict[fx.Node, fx.Node] = {}
        shared = list(newly_shared(self._source.graph, self.graph))
        with self.graph.inserting_before(output), faking(self._mode):
            for old, node, is_shared in zip(originals, nodes, shared, strict=True):
                if old in finished:
                    continue
                final = self._laid_out_like(old, node, old, strides.same_strides)
                if is_shared and final is node:
                    final = copy_like(val(old), node, old, self._dialect)
                if final is not node and node.name == old.name and node.op != "placeholder":
                    swap_names(node, final)
                finished[old] = final if final is node else self._named(final, old.name)
        output.args = fx.map_arg(source.args, finished.__getitem__)
        if "val" in output.meta:
            output.meta["val"] = fx.map_arg(output.args[0], val)

    def _laid_out_like(
        self, original: fx.Node, node: fx.Node, served: fx.Node, is_alike: Callable[..., bool]
    ) -> fx.Node:
        """`node`, or a copy of it that lies in memory as `original` did."""
        want, have = val(original), val(node)
        is_comparable = dtype_of(want) is not DType.OPAQUE and shape_of(want) == shape_of(have)
        if have is want or not is_comparable or is_alike(want, have):
            return node
        if (key := (node, id(want))) not in self._relaid:
            with faking(self._mode):
                self._relaid[key] = copy_like(want, node, served, self._dialect)
        return self._relaid[key]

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
                self._nodes[value] = self._add_constant(value.name, data.to(device))
        return self._nodes[value]

    def _write_node(self, node: Node) -> None:
        call: Call | None = node.source
        source = origin_of(node)
        served = source.node if isinstance(source, Call) else self._source.graph.output_node()
        if self._folds(node) and call is None:
            return
        operands = [self._operand(node, at, served) for at in range(len(node.operands))]
        target, args, kwargs = self._dialect.emit(node, operands)
        if call:
            args, kwargs = self._with_attributes(node, call.node, args, kwargs)
        if call and (node.op.kind.role is Role.OPAQUE or _is_as_read(call, node, operands)):
            fake = val(served)
        else:
            fake, args = self._infer(node, served, target, args, kwargs)
        if call and has_several_results(served):
            written = self.graph.create_node("call_function", target, args, kwargs, served.name)
            self._named(written, served.name)
            for at, value in enumerate(node.results):
                if value:
                    item = self._add(value, operator.getitem, (written, at), {})
                    item.meta = dict(value.source.meta) if value.source else origin(served)
                    _set_val(item, fake[at])
        else:
            written = self._add(node.result, target, args, kwargs)
        written.meta = dict(served.meta) if call else origin(served)
        written.meta.pop(REWRITTEN, None)
        if fake is not val(served) or call is None:
            _set_val(written, fake)

    def _add(self, value: Value, target: Any, args: Any, kwargs: Any) -> fx.Node:
        node = self.graph.create_node("call_function", target, args, kwargs, value.name or None)
        self._nodes[value] = self._named(node, value.name) if value.source else node
        return node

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
            is_same = number.dtype == given.dtype and repr(number.item()) == repr(given.item())
            return None if is_same else number.item()
        if value.load and value.dtype is DType.OPAQUE:
            return value.load().item()
        operand = self._tensor(value, served if is_tensor(served) else given)
        if self._dialect.has_strides and _feels_strides(node, value, given):
            return self._laid_out_like(given, operand, served, strides.same_kernel)
        return operand

    def _infer(self, node: Node, served: fx.Node, target: Any, args: Any, kwargs: Any) -> Any:
        """The `val` of a call, and its arguments: a `view` may need a contiguous operand now."""
        with faking(self._mode):
            if target is torch.ops.aten.view.default and not strides.is_contiguous(val(args[0])):
                # With an axis of size 1, a fake tensor allows views that a real one does not.
                ones = [at for at, size in enumerate(shape_of(val(args[0])) or ()) if size == 1]
                try:
                    run_fake(target, (val(args[0]).squeeze(ones), *args[1:]), kwargs)
                except (RuntimeError, ValueError):
                    args = (contiguous(args[0], served, self._dialect), *args[1:])
            fake = run_fake(target, args, kwargs)
        first = fake[0] if isinstance(fake, tuple | list) else fake
        assert dtype_of(first) is (node.results[0] or node.result).dtype, f"{node.op} changed dtype"
        return val(served) if strides.same_view(fake, val(served)) else fake, args

    def _with_attributes(self, node: Node, source: fx.Node, args: Any, kwargs: Any) -> Any:
        """Fetch the call's graphs and other attributes, and pass on the constants of its bodies."""
        held = {read: attribute(read) for read in source.all_input_nodes if read.op == "get_attr"}
        if not held:
            return args, kwargs
        # Every body takes the constants of all, in one order.
        constants: list[torch.Tensor] = []
        writers = []
        for body in node.bodies:
            writers.append(Writer(self._dialect, body, constants))
            constants = list(writers[-1].constants.values())
        for (fetch, _), writer in zip(submodules(source), writers, strict=False):
            for data in constants[len(writer.constants) :]:
                writer._add_constant("body", data)
            held[fetch] = writer.module()
        copies = {fetch: self._copy(fetch) for fetch in held}
        for fetch, copy in copies.items():
            if copy.target in self._attributes:
                copy.target = copy.name
            self._attributes[copy.target] = held[fetch]
        extra = [self._add_constant("body", data) for data in constants]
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


def _set_val(node: fx.Node, fake: Any) -> None:
    node.meta["val"] = fake
    if node.meta.get("tensor_meta") is not None and isinstance(fake, torch.Tensor):
        node.meta["tensor_meta"] = _extract_tensor_metadata(fake, include_contiguity=False)
