"""Writes graphs as a model. What did not change is copied from the model that was read."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from onnx.helper import make_node

from egraph.formats.onnx.node_writer import emit
from egraph.formats.onnx.protos import (
    CODES,
    FunctionKey,
    annotation,
    body_attributes,
    domain_of,
    function_key,
    hollow,
    without,
)
from egraph.formats.onnx.sources import GraphSource, NodeSource, ValueSource
from egraph.formats.onnx.weights import Weights
from egraph.ir import Dim, DType, Graph, Node, Value, walk
from egraph.ir.size_expressions import unmarked

# An inserted cast takes the scope of the op that it serves, but not its stack trace.
_LONGEST_INHERITED_TEXT = 256


class _FreshNames:
    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._counts: dict[str, int] = {}

    def like(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name


class ModelWriter:
    """Writes one model. Its large new constants are left in `weights.held`."""

    def __init__(
        self, model: ModelProto, graphs: Sequence[Graph], opset: int, weights: Weights
    ) -> None:
        self.original, self.opset, self.weights = model, opset, weights
        self.graphs = {graph.source: graph for graph in graphs}
        self.main = graphs[0]
        self.function_names = _FreshNames({function.name for function in model.functions})
        self.function_imports: dict[str, int] = {}
        self.callees: dict[GraphSource, str] = {}
        #: For each function, the distinct bodies that its calls ended up with, by their bytes.
        self.versions: dict[FunctionKey, dict[bytes, FunctionProto]] = {}

    def write(self) -> ModelProto:
        model = without(self.original, "graph", "functions")
        writer = _GraphWriter(self, self.main, model.graph)
        writer.write()
        for function in self.original.functions:
            versions = self.versions.get(function_key(function))
            model.functions.extend(versions.values() if versions else [function])
        _import_opsets(model, self.function_imports | writer.imports)
        return model

    def callee(self, source: GraphSource) -> str:
        """Write the function that a call needs, and give its name."""
        if source not in self.callees:
            function = FunctionProto()
            writer = _GraphWriter(self, self.graphs[source], function)
            writer.write()
            _import_opsets(function, writer.imports)
            self.function_imports |= writer.imports
            versions = self.versions.setdefault(function_key(function), {})
            version = versions.setdefault(function.SerializeToString(), function)
            if version is function and len(versions) > 1:
                function.name = self.function_names.like(function.name)
            self.callees[source] = version.name
        return self.callees[source]


class _GraphWriter:
    """Writes the main graph, a function, or a body into the empty `proto`."""

    def __init__(
        self,
        model: ModelWriter,
        graph: Graph,
        proto: GraphProto | FunctionProto,
        outer: _GraphWriter | None = None,
        captures: Sequence[Value] = (),
    ) -> None:
        self.model, self.graph, self.proto, self.outer = model, graph, proto, outer
        self.source: GraphSource = graph.source
        self.captured = dict(zip(graph.captures, captures, strict=True))
        self.in_function: bool = outer.in_function if outer else graph is not model.main
        # A function has names of its own, so that two calls that are rewritten alike are equal.
        near = walk([graph] if self.in_function else model.graphs.values())
        taken = (name for each in near for name in each.source.values)
        self.fresh: _FreshNames = outer.fresh if outer else _FreshNames(set(taken))
        #: The opset of each domain that a new node is of.
        self.imports: dict[str, int] = outer.imports if outer else {}
        #: Where two values have one name, the one that callers see keeps it.
        self.owners = {value.name: value for value in (*graph.kept, *graph.outputs, *graph.inputs)}
        #: The values that this graph has defined so far, by the names that they got.
        self.defined: dict[str, Value] = {}
        #: The name of each value that it has defined or read so far.
        self.names: dict[Value, str] = {}
        #: How far into the original's nodes the writing has come.
        self.position = 0
        #: For each node of `proto`, its position and whether it is other than a Constant.
        self.order: list[tuple[int, bool]] = []
        self.new_initializers: dict[Value, TensorProto] = {}
        self.new_constant_names: dict[bytes, str] = {}
        self.new_annotations: dict[str, ValueInfoProto] = {}
        #: New nodes that are written without constants. Most are the same few casts, so
        #: reusing them saves a third of the writing.
        self.templates: dict[Hashable, NodeProto] = {}

    def write(self) -> None:
        graph, proto = self.graph, self.proto
        original: Any = self.source.proto
        proto.MergeFrom(without(original, "node", "initializer", "input", "output", "value_info"))
        inputs = [self.define(value) for value in graph.inputs]
        for node in graph.nodes:
            self.add_node(node)
        self.position = len(original.node)
        outputs = [self.name(value) for value in graph.outputs]
        for value in (*graph.kept, *self.source.unread):
            self.name(value)
        _make_names_unique(proto.node[:])
        if isinstance(proto, FunctionProto):
            proto.input[:], proto.output[:] = inputs, outputs
        else:
            self.write_initializers(proto, original)
            self.write_interface(proto, original, outputs)
        for info in original.value_info:
            if info.name in self.defined:
                self.new_annotations.pop(info.name, None)
                _copy_annotation(info, proto.value_info.add(), info.name, self.defined[info.name])
        proto.value_info.extend(self.new_annotations.values())

    def add_node(self, node: Node) -> None:
        source: NodeSource | None = node.source
        if source and source.index < 0:
            # Sparse initializers are copied with the rest of the graph.
            self.names[node.result] = source.proto.output[0]
            self.defined[source.proto.output[0]] = source.node.result
            return
        self.position = max(self.position, source.index if source else 0)
        self.order.append((self.position, True))
        proto = self.proto.node.add()
        operands = self.copy_node(node, source, proto) if source else self.new_node(node, proto)
        inputs = [self.name(value) if value else "" for value in operands]
        if source and self.in_function:
            # An input that this call leaves out may be given by another.
            for position, value in enumerate(source.operands[: len(inputs)]):
                inputs[position] = inputs[position] or ("" if value else proto.input[position])
        proto.input[:] = inputs
        proto.output[:] = [self.define(value) if value else "" for value in node.results]
        if proto.name != node.name:
            proto.name = node.name
        if source and node is not source.node:
            for value, before in zip(node.results, source.node.results, strict=False):
                if value and before and not value.source:
                    self.annotate_like(value, before)
        elif not source and proto.domain:
            # No other tool may be able to infer the types that such a kernel gives.
            for name, value in zip(proto.output, node.results, strict=True):
                if value and value not in self.graph.outputs:
                    self.new_annotations[name] = _new_annotation(name, value)

    def copy_node(self, node: Node, source: NodeSource, proto: NodeProto) -> Sequence[Value | None]:
        proto.CopyFrom(hollow(source.resolved) if node.bodies else source.proto)
        if node.bodies:
            for entry, body in zip(body_attributes(proto), node.bodies, strict=True):
                _GraphWriter(self.model, body, entry.g, self, node.captures).write()
        if source.callee:
            proto.op_type = self.model.callee(source.callee.source)
        # A CastLike that was read as a cast can stay one while its second operand is there.
        has_all = all(value in self.names for value in source.operands[len(node.operands) :])
        return source.operands if node is source.node and has_all else emit(node, proto)

    def new_node(self, node: Node, proto: NodeProto) -> Sequence[Value | None]:
        self.imports[node.op.name.rpartition(".")[0]] = node.op.version
        operands, key = node.operands, (node.op, node.signature, *node.attributes.items())
        if key in self.templates:
            proto.CopyFrom(self.templates[key])
        elif (operands := emit(node, proto)) == list(node.operands):
            self.templates[key] = deepcopy(proto)
        if node.serves:
            _inherit(node.serves.proto, proto)
        return operands

    def define(self, value: Value) -> str:
        name, owner = value.name, self.owners.get(value.name)
        if value.source:
            is_own = owner is None or owner is value
        else:
            is_own = owner is value and self.graph is self.model.main
        if not is_own or self.sees(name):
            name = self.fresh.like(name or "value")
        self.names[value], self.defined[name] = name, value
        return name

    def sees(self, name: str) -> bool:
        return name in self.defined or bool(self.outer and self.outer.sees(name))

    def name(self, value: Value) -> str:
        """What to call a value that is read. A constant is written when it first is."""
        if name := self.names.get(value):
            return name
        source: ValueSource | None = value.source
        if self.outer and value in self.captured:
            name = self.outer.name(self.captured[value])
        elif not value.load:
            raise AssertionError(f"{value!r} is read before it is defined")
        elif source is None or value.load is not source.value.load:
            name = self.add_constant(value)
        elif self.outer and source.graph is not self.source:
            name = self.outer.name(source.value)
        elif value is not source.value:
            name = self.name(source.value)
        else:
            name = self.define(value)
            if source.constant is not None:
                self.add_constant_node(source.constant, name, source.index)
        self.names[value] = name
        return name

    def add_constant(self, value: Value) -> str:
        # Functions are told apart by their bytes, so theirs cannot wait.
        tensor = self.model.weights.tensor_of(value, may_hold=not self.in_function)
        key = tensor.SerializeToString()
        if key in self.new_constant_names and self.owners.get(value.name) is not value:
            return self.new_constant_names[key]
        name = self.new_constant_names[key] = self.define(value)
        if self.in_function or (self.outer and self.model.original.ir_version < 4):
            self.imports[""] = self.model.opset
            proto = make_node("Constant", [], [name], value=tensor)
            self.add_constant_node(proto, name, self.position)
        else:
            self.new_initializers[value] = tensor
        return name

    def add_constant_node(self, proto: NodeProto, name: str, index: int) -> None:
        """It stays where it was, unless a reader now comes before that."""
        order = (min(index, self.position), False)
        place = bisect(self.order, order)
        self.order.insert(place, order)
        self.proto.node.insert(place, NodeProto())
        written = self.proto.node[place]
        written.CopyFrom(proto)
        written.input[:], written.output[:] = [], [name]

    def write_initializers(self, proto: GraphProto, original: GraphProto) -> None:
        inputs = {value.name: value for value in self.graph.inputs}
        kept: dict[Value, TensorProto] = {}
        for tensor in original.initializer:
            before = self.source.values[tensor.name]
            value = before if before.load else inputs[tensor.name]
            if value.dtype is not before.dtype:
                elements = self.model.weights.load(tensor)
                retyped = Value(value.name, value.dtype, elements.shape, elements.view)
                kept[value] = self.model.weights.tensor_of(retyped, may_hold=False)
            elif value in self.names:
                kept[value] = tensor
        for value, tensor in (kept | self.new_initializers).items():
            written = proto.initializer.add()
            written.CopyFrom(tensor)
            written.name = self.names[value]

    def write_interface(self, proto: GraphProto, original: GraphProto, outputs: list[str]) -> None:
        inputs = iter(self.graph.inputs)
        for info in original.input:
            value = self.source.values[info.name]
            value = value if value.load else next(inputs)
            if value in self.names:
                _copy_annotation(info, proto.input.add(), self.names[value], value)
        if self.model.original.ir_version < 4:
            proto.input.extend(annotation(self.names[v], v) for v in self.new_initializers)
        for info, name, value in zip(original.output, outputs, self.graph.outputs, strict=True):
            _copy_annotation(info, proto.output.add(), name, value)

    def annotate_like(self, value: Value, before: Value) -> None:
        """The runtime's fusions need shapes that it cannot infer. Those of casts it can."""
        name, declared = self.names[value], before.source.annotation
        if declared is None or value.dtype is DType.OPAQUE or self.owners.get(value.name) is value:
            return
        if value.shape == before.shape:
            info = self.new_annotations[name] = ValueInfoProto(name=name, type=declared.type)
            info.type.tensor_type.elem_type = CODES[value.dtype]
        else:
            self.new_annotations[name] = _new_annotation(name, value)


def _import_opsets(proto: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    entries = {domain_of(entry.domain): entry for entry in proto.opset_import}
    for domain, version in opsets.items():
        (entries.get(domain) or proto.opset_import.add(domain=domain)).version = version


def _make_names_unique(nodes: Sequence[NodeProto]) -> None:
    firsts = {node.name: node for node in reversed(nodes)}
    fresh = _FreshNames(set(firsts))
    for node in nodes:
        if node.name and firsts[node.name] is not node:
            node.name = fresh.like(node.name)


def _new_annotation(name: str, value: Value) -> ValueInfoProto:
    """Leaves out the sizes that only castopt can read, such as `x.1` or `a | b`."""

    def written(dim: Dim) -> Dim:
        if not isinstance(dim, str):
            return dim
        return unmarked(dim) if unmarked(dim).isidentifier() else None

    return annotation(name, replace(value, shape=value.shape and tuple(map(written, value.shape))))


def _copy_annotation(
    original: ValueInfoProto, copy: ValueInfoProto, name: str, value: Value
) -> None:
    copy.CopyFrom(original)
    copy.name = name
    if value.dtype is not DType.OPAQUE and copy.type.HasField("tensor_type"):
        copy.type.tensor_type.elem_type = CODES[value.dtype]
    elif copy.type.HasField("sequence_type") and value.source and value.source.annotation:
        copy.type.CopyFrom(value.source.annotation.type)


def _inherit(served: NodeProto, proto: NodeProto) -> None:
    for entry in served.metadata_props[:]:
        if len(entry.value) <= _LONGEST_INHERITED_TEXT:
            proto.metadata_props.add().CopyFrom(entry)
    if isinstance(served.doc_string, str) and 0 < len(served.doc_string) <= _LONGEST_INHERITED_TEXT:
        proto.doc_string = served.doc_string
