"""Writes graphs as a model. What did not change is copied from the model that was read."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from egraph.formats.onnx.protos import CODES, body_attributes, domain_of, hollow, without
from egraph.formats.onnx.sources import GraphSource, NodeSource, ValueSource
from egraph.formats.onnx.spelling import all_operands, spell
from egraph.formats.onnx.weights import LARGE_BYTES, Weights, byte_count, numpy_dtype
from egraph.ir import DType, Graph, Node, Value, walk

# An inserted cast takes the scope of the op that it serves, but not its stack trace.
_LONGEST_INHERITED_TEXT = 256


class FreshNames:
    def __init__(self, taken: Container[str]) -> None:
        self._taken = taken
        self._given: set[str] = set()
        self._counts: dict[str, int] = {}

    def like(self, hint: str) -> str:
        name = hint
        while name in self._taken or name in self._given:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._given.add(name)
        return name


@dataclass(slots=True)
class _Elements:
    """A new constant's bytes, computed when they are written."""

    value: Value

    def tensor(self) -> TensorProto:
        assert self.value.load
        return numpy_helper.from_array(self.value.load().astype(numpy_dtype(self.value.dtype)))

    def tobytes(self) -> bytes:
        assert self.value.load
        if self.value.dtype.bits % 8:
            return self.tensor().raw_data
        return self.value.load().astype(numpy_dtype(self.value.dtype), copy=False).tobytes()


class _Written(NamedTuple):
    #: Keeps each Constant node where it was, unless a reader now comes before that.
    order: tuple[int, bool]
    proto: NodeProto
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class ModelWriter:
    """Writes one model. Its large new constants are left in `weights.held`."""

    def __init__(
        self, model: ModelProto, read: Sequence[Graph], opset: int, weights: Weights
    ) -> None:
        self.original = model
        self.opset = opset
        self.weights = weights
        self.values = FreshNames({name for graph in walk(read) for name in graph.source.values})
        self._function_names = FreshNames({function.name for function in model.functions})
        self._graphs: dict[GraphSource, Graph] = {}
        self._callees: dict[GraphSource, str] = {}
        #: For each function, its distinct rewritten bodies, by their bytes.
        self._versions: dict[tuple[str, str, str], dict[bytes, FunctionProto]] = {}

    def write(self, graphs: Sequence[Graph]) -> ModelProto:
        self._graphs = {graph.source: graph for graph in graphs}
        model = without(self.original, "graph", "functions")
        scope = _Scope(self, graphs[0], None, ())
        scope.write_graph(model.graph)
        for function in self.original.functions:
            versions = self._versions.get((function.domain, function.name, function.overload))
            model.functions.extend(versions.values() if versions else [function])
        if scope.has_new_nodes or self._versions:
            self._import_opset(model)
        return model

    def callee_name(self, source: GraphSource) -> str:
        if source not in self._callees:
            original = source.proto
            assert isinstance(original, FunctionProto)
            function = without(original, "node", "input", "output", "value_info")
            scope = _Scope(self, self._graphs[source], None, ())
            scope.write_function(function)
            if scope.has_new_nodes:
                self._import_opset(function)
            key = (function.domain, function.name, function.overload)
            versions = self._versions.setdefault(key, {})
            version = versions.setdefault(function.SerializeToString(), function)
            if version is function and len(versions) > 1:
                function.name = self._function_names.like(function.name)
            self._callees[source] = version.name
        return self._callees[source]

    def _import_opset(self, proto: ModelProto | FunctionProto) -> None:
        entry = next((each for each in proto.opset_import if not domain_of(each.domain)), None)
        if entry is None:
            proto.opset_import.add(domain="", version=self.opset)
        elif isinstance(proto, FunctionProto):
            entry.version = self.opset


class _Scope:
    def __init__(
        self, writer: ModelWriter, graph: Graph, outer: _Scope | None, captures: Sequence[Value]
    ) -> None:
        self.writer = writer
        self.graph = graph
        self.source: GraphSource = graph.source
        self.outer = outer
        self.captured = dict(zip(graph.captures, captures, strict=True))
        self.in_function: bool = isinstance(self.source.proto, FunctionProto) or bool(
            outer and outer.in_function
        )
        self.names: dict[Value, str] = {}
        self.defined: dict[str, Value] = {}
        #: Where two values have one name, the one that callers see keeps it.
        self.reserved = {v.name: v for v in (*graph.kept, *graph.outputs, *graph.inputs)}
        self.nodes: list[_Written] = []
        self.position = 0
        self.new_initializers: dict[Value, TensorProto] = {}
        self.small_constants: dict[bytes, str] = {}
        self.new_annotations: list[tuple[Value, ValueSource]] = []
        self.has_new_nodes = False

    def write_graph(self, proto: GraphProto) -> None:
        original = self.source.proto
        assert isinstance(original, GraphProto)
        proto.MergeFrom(without(original, "node", "initializer", "input", "output", "value_info"))
        outputs = self.write_nodes(proto)
        self.write_initializers(proto, original)
        inputs = iter(self.graph.inputs)
        for info in original.input:
            if not self.source.values[info.name].load:
                value = next(inputs)
                _annotate(proto.input.add(), info, self.names[value], value)
            elif info.name in self.defined:
                proto.input.append(info)
        if self.writer.original.ir_version < 4:
            for value in self.new_initializers:
                proto.input.append(_annotation(self.names[value], value))
        for info, name, value in zip(original.output, outputs, self.graph.outputs, strict=True):
            _annotate(proto.output.add(), info, name, value)
        self.write_annotations(proto)

    def write_function(self, proto: FunctionProto) -> None:
        proto.output.extend(self.write_nodes(proto))
        proto.input.extend(self.names[value] for value in self.graph.inputs)
        self.new_annotations.clear()
        self.write_annotations(proto)

    def write_nodes(self, proto: GraphProto | FunctionProto) -> list[str]:
        """Returns the names of the outputs."""
        for value in self.graph.inputs:
            self.define(value)
        for node in self.graph.nodes:
            self.add(node)
        self.position = len(self.source.proto.node)
        outputs = [self.name(value) for value in self.graph.outputs]
        for value in (*self.graph.kept, *self.source.unread):
            self.name(value)
        fresh = FreshNames({node.name for node in self.nodes})
        used: set[str] = set()
        for node in sorted(self.nodes, key=lambda node: node.order):
            written = proto.node.add()
            written.CopyFrom(node.proto)
            name = fresh.like(node.name) if node.name and node.name in used else node.name
            used.add(name)
            if written.name != name:
                written.name = name
            if written.input[:] != node.inputs:
                written.input[:] = node.inputs
            if written.output[:] != node.outputs:
                written.output[:] = node.outputs
        return outputs

    def add(self, node: Node) -> None:
        source: NodeSource | None = node.source
        if source and source.index < 0:
            name = self.names[node.result] = source.proto.output[0]
            self.defined[name] = node.result
            return
        self.position = max(self.position, source.index if source else 0)
        proto, operands = self.spelled(node)
        inputs = [self.name(value) if value else "" for value in operands]
        if source and self.in_function:
            # An input that this call leaves out may be given by another.
            for position, value in enumerate(source.operands[: len(inputs)]):
                inputs[position] = inputs[position] or ("" if value else proto.input[position])
        outputs = [self.define(value) if value else "" for value in node.results]
        self.nodes.append(_Written((self.position, True), proto, node.name, inputs, outputs))
        if source and node is not source.node:
            for value, before in zip(node.results, source.node.results, strict=False):
                # The runtime's fusions need shapes that it cannot infer for itself.
                if value and not value.source and before and before.source.annotation:
                    self.new_annotations.append((value, before.source))

    def spelled(self, node: Node) -> tuple[NodeProto, Sequence[Value | None]]:
        source: NodeSource | None = node.source
        if source is None:
            self.has_new_nodes = True
            proto = _inheriting(node.serves.proto) if node.serves else NodeProto()
            return proto, spell(node, proto)
        if node is source.node and not node.bodies and not source.callee:
            if len(source.operands) == len(node.operands):
                return source.proto, all_operands(node)
            # A CastLike can stay one while its second operand is still there.
            if source.operands[1] in self.names:
                return source.proto, source.operands
        proto = hollow(source.resolved if node.bodies else source.proto)
        for entry, body in zip(body_attributes(proto), node.bodies, strict=True):
            scope = _Scope(self.writer, body, self, node.captures)
            scope.write_graph(entry.g)
            self.has_new_nodes |= scope.has_new_nodes
        if source.callee:
            proto.op_type = self.writer.callee_name(source.callee.source)
        return proto, spell(node, proto)

    def name(self, value: Value) -> str:
        """What to call a value that is read. A constant is written when it first is."""
        if value in self.names:
            return self.names[value]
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
            if (proto := source.constant) is not None:
                order = (min(source.index, self.position), False)
                self.nodes.append(_Written(order, proto, proto.name, [], [name]))
        self.names[value] = name
        return name

    def define(self, value: Value) -> str:
        name = value.name
        if not value.source or self.reserved.get(name, value) is not value or self.sees(name):
            name = self.writer.values.like(name or "value")
        self.names[value], self.defined[name] = name, value
        return name

    def sees(self, name: str) -> bool:
        return name in self.defined or bool(self.outer and self.outer.sees(name))

    def add_constant(self, value: Value) -> str:
        tensor = self.tensor_of(value)
        key = tensor.SerializeToString()
        is_shared = self.reserved.get(value.name) is not value
        if is_shared and key in self.small_constants:
            return self.small_constants[key]
        name = self.small_constants[key] = self.define(value)
        if self.in_function or (self.outer and self.writer.original.ir_version < 4):
            self.has_new_nodes = True
            proto = helper.make_node("Constant", [], [name], value=tensor)
            self.nodes.append(_Written((self.position, False), proto, "", [], [name]))
        else:
            self.new_initializers[value] = tensor
        return name

    def tensor_of(self, value: Value) -> TensorProto:
        tensor = TensorProto(data_type=CODES[value.dtype], dims=value.static_shape)
        # Functions are told apart by their bytes.
        if byte_count(tensor) < LARGE_BYTES or self.in_function or value.dtype is DType.STRING:
            return _Elements(value).tensor()
        self.writer.weights.hold(tensor, _Elements(value))
        return tensor

    def write_initializers(self, proto: GraphProto, original: GraphProto) -> None:
        inputs = {value.name: value for value in self.graph.inputs}
        for name in dict.fromkeys(tensor.name for tensor in original.initializer):
            before = self.source.values[name]
            if name in self.source.defaults:
                value, tensor = inputs[name], self.source.defaults[name]
                if value.dtype is not before.dtype:
                    elements = self.writer.weights.load(tensor)
                    tensor = self.tensor_of(Value(name, value.dtype, elements.shape, elements.view))
                self.write_initializer(proto, self.names[value], tensor)
            elif before in self.names:
                self.write_initializer(proto, self.names[before], before.source.tensor)
        for value, tensor in self.new_initializers.items():
            self.write_initializer(proto, self.names[value], tensor)

    def write_initializer(self, proto: GraphProto, name: str, tensor: TensorProto) -> None:
        written = proto.initializer.add()
        written.CopyFrom(tensor)
        written.name = name

    def write_annotations(self, proto: GraphProto | FunctionProto) -> None:
        for info in self.source.proto.value_info:
            value = self.defined.get(info.name)
            if value and value.source:
                _annotate(proto.value_info.add(), info, info.name, value)
        for value, before in self.new_annotations:
            assert before.annotation
            name = self.names[value]
            if value.shape != before.value.shape:
                proto.value_info.append(_annotation(name, value))
            elif value not in self.graph.outputs:
                info = proto.value_info.add(name=name, type=before.annotation.type)
                if value.dtype is not DType.OPAQUE:
                    info.type.tensor_type.elem_type = CODES[value.dtype]


def _annotation(name: str, value: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, CODES[value.dtype], value.shape)


def _annotate(info: ValueInfoProto, original: ValueInfoProto, name: str, value: Value) -> None:
    info.CopyFrom(original)
    info.name = name
    if value.dtype is not DType.OPAQUE and (not value.source or value is not value.source.value):
        info.type.tensor_type.elem_type = CODES[value.dtype]


def _inheriting(served: NodeProto) -> NodeProto:
    entries = [e for e in served.metadata_props if len(e.value) <= _LONGEST_INHERITED_TEXT]
    proto = NodeProto(metadata_props=entries)
    if 0 < len(served.doc_string) <= _LONGEST_INHERITED_TEXT:
        proto.doc_string = served.doc_string
    return proto
