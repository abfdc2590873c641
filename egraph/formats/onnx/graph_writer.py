"""Writes one graph: the main one, a body, or a function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from egraph.formats.onnx.naming import FreshNames, ValueNames
from egraph.formats.onnx.node_writer import all_operands, emit, is_as_source
from egraph.formats.onnx.protos import CODES, annotation, body_attributes, hollow, without
from egraph.formats.onnx.sources import GraphSource, NodeSource, ValueSource
from egraph.formats.onnx.weights import Weights
from egraph.ir import Dim, DType, Graph, Node, Value
from egraph.ir.size_expressions import unmarked

# An inserted cast takes the scope of the op that it serves, but not its stack trace.
_LONGEST_INHERITED_TEXT = 256


class WriteContext(NamedTuple):
    weights: Weights
    ir_version: int
    opset: int
    fresh: FreshNames
    callee_name: Callable[[GraphSource], str]
    #: The opset of each domain that a new node is of.
    imports: dict[str, int]
    in_function: bool = False


class _Written(NamedTuple):
    #: Keeps each Constant node where it was, unless a reader now comes before that.
    order: tuple[int, bool]
    proto: NodeProto
    name: str
    inputs: list[str]
    outputs: list[str]
    serves: NodeSource | None = None


class GraphWriter:
    def __init__(
        self,
        graph: Graph,
        context: WriteContext,
        outer: GraphWriter | None = None,
        captures: Sequence[Value] = (),
    ) -> None:
        self.graph = graph
        self.source: GraphSource = graph.source
        self.context = context
        self.outer = outer
        self.captured = dict(zip(graph.captures, captures, strict=True))
        is_main = outer is None and not context.in_function
        self.names: ValueNames = ValueNames(
            graph, context.fresh, outer.names if outer else None, is_main=is_main
        )
        self.nodes: list[_Written] = []
        #: How far into the original's nodes the writing has come.
        self.position = 0
        self.new_initializers: dict[Value, TensorProto] = {}
        self.new_constant_names: dict[bytes, str] = {}
        #: New results, each with the annotated one whose place it takes.
        self.successors: list[tuple[Value, ValueSource]] = []
        #: The results of declared kernels, whose types no other tool may be able to infer.
        self.custom_results: list[Value] = []
        #: New nodes that are written without constants. Most are the same few casts, so
        #: reusing them saves a third of the writing.
        self.templates: dict[Hashable, NodeProto] = {}

    def write_graph(self, proto: GraphProto) -> None:
        original, names = self.source.proto, self.names
        assert isinstance(original, GraphProto)
        proto.MergeFrom(without(original, "node", "initializer", "input", "output", "value_info"))
        outputs = self.write_nodes(proto)
        self.write_initializers(proto, original)
        inputs = iter(self.graph.inputs)
        for info in original.input:
            value = self.source.values[info.name]
            value = value if value.load else next(inputs)
            if value in names.of:
                _copy_annotation(info, proto.input.add(), names.of[value], value)
        if self.context.ir_version < 4:
            proto.input.extend(annotation(names.of[v], v) for v in self.new_initializers)
        for info, name, value in zip(original.output, outputs, self.graph.outputs, strict=True):
            _copy_annotation(info, proto.output.add(), name, value)
        self.write_annotations(proto)
        self.annotate_successors(proto)

    def write_function(self, proto: FunctionProto) -> None:
        proto.output.extend(self.write_nodes(proto))
        proto.input.extend(self.names.of[value] for value in self.graph.inputs)
        self.write_annotations(proto)

    def write_nodes(self, proto: GraphProto | FunctionProto) -> list[str]:
        """Returns the names of the outputs."""
        for value in self.graph.inputs:
            self.names.define(value)
        for node in self.graph.nodes:
            self.add_node(node)
        self.position = len(self.source.proto.node)
        outputs = [self.name(value) for value in self.graph.outputs]
        for value in (*self.graph.kept, *self.source.unread):
            self.name(value)
        _emit(sorted(self.nodes, key=lambda node: node.order), proto)
        return outputs

    def add_node(self, node: Node) -> None:
        source: NodeSource | None = node.source
        if source and source.index < 0:
            # Sparse initializers are copied with the rest of the graph.
            self.names.of[node.result] = source.proto.output[0]
            self.names.defined[source.proto.output[0]] = source.node.result
            return
        if source and source.index > self.position:
            self.position = source.index
        proto, operands = self.proto_of(node)
        inputs = [self.name(value) if value else "" for value in operands]
        if source and self.context.in_function:
            # An input that this call leaves out may be given by another.
            for position, value in enumerate(source.operands[: len(inputs)]):
                inputs[position] = inputs[position] or ("" if value else proto.input[position])
        outputs = [self.names.define(value) if value else "" for value in node.results]
        order, serves = (self.position, True), None if source else node.serves
        self.nodes.append(_Written(order, proto, node.name, inputs, outputs, serves))
        if source and node is not source.node:
            for value, before in zip(node.results, source.node.results, strict=False):
                if value and not value.source and before and before.source.annotation is not None:
                    self.successors.append((value, before.source))

    def proto_of(self, node: Node) -> tuple[NodeProto, Sequence[Value | None]]:
        source: NodeSource | None = node.source
        if source is None:
            return self.new_proto(node)
        if not node.bodies and not source.callee and is_as_source(node):
            if source.proto.op_type != "CastLike" or node.op.name == "CastLike":
                return source.proto, all_operands(node)
            # A CastLike that was read as a cast can stay one while its second operand is there.
            if source.operands[1] in self.names.of:
                return source.proto, source.operands
        if node.bodies:
            proto = hollow(source.resolved)
            for entry, body in zip(body_attributes(proto), node.bodies, strict=True):
                writer = GraphWriter(body, self.context, self, node.captures)
                writer.write_graph(entry.g)
        else:
            proto = NodeProto()
            proto.CopyFrom(source.proto)
        if source.callee:
            proto.op_type = self.context.callee_name(source.callee.source)
        return proto, emit(node, proto)

    def new_proto(self, node: Node) -> tuple[NodeProto, Sequence[Value | None]]:
        domain = node.op.name.rpartition(".")[0]
        self.context.imports[domain] = node.op.version
        if domain:
            self.custom_results.append(node.result)
        key = (node.op, node.signature, *node.attributes.items())
        if proto := self.templates.get(key):
            return proto, node.operands
        proto = NodeProto()
        operands = emit(node, proto)
        if operands == list(node.operands):
            self.templates[key] = proto
        return proto, operands

    def name(self, value: Value) -> str:
        """What to call a value that is read. A constant is written when it first is."""
        if name := self.names.of.get(value):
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
            name = self.names.define(value)
            if source.constant is not None:
                self.add_constant_node(source.constant, name, source.index)
        self.names.of[value] = name
        return name

    def add_constant(self, value: Value) -> str:
        context = self.context
        # Functions are told apart by their bytes, so theirs cannot wait.
        tensor = context.weights.tensor_of(value, may_hold=not context.in_function)
        key = tensor.SerializeToString()
        if key in self.new_constant_names and not self.names.is_interface(value):
            return self.new_constant_names[key]
        name = self.new_constant_names[key] = self.names.define(value)
        if context.in_function or (self.outer and context.ir_version < 4):
            context.imports[""] = context.opset
            proto = helper.make_node("Constant", [], [name], value=tensor)
            self.add_constant_node(proto, name, self.position)
        else:
            self.new_initializers[value] = tensor
        return name

    def add_constant_node(self, proto: NodeProto, name: str, index: int) -> None:
        order = (min(index, self.position), False)
        self.nodes.append(_Written(order, proto, proto.name, [], [name]))

    def write_initializers(self, proto: GraphProto, original: GraphProto) -> None:
        inputs = {value.name: value for value in self.graph.inputs}
        kept: dict[Value, TensorProto] = {}
        for tensor in original.initializer:
            before = self.source.values[tensor.name]
            value = before if before.load else inputs[tensor.name]
            if value.dtype is not before.dtype:
                elements = self.context.weights.load(tensor)
                retyped = Value(value.name, value.dtype, elements.shape, elements.view)
                kept[value] = self.context.weights.tensor_of(retyped, may_hold=False)
            elif value in self.names.of:
                kept[value] = tensor
        for value, tensor in (kept | self.new_initializers).items():
            written = proto.initializer.add()
            written.CopyFrom(tensor)
            written.name = self.names.of[value]

    def write_annotations(self, proto: GraphProto | FunctionProto) -> None:
        for info in self.source.proto.value_info:
            if value := self.names.defined.get(info.name):
                _copy_annotation(info, proto.value_info.add(), info.name, value)
        annotated = {info.name for info in proto.value_info} if self.custom_results else ()
        for value in self.custom_results:
            if self.names.of[value] not in annotated and value not in self.graph.outputs:
                proto.value_info.append(_new_annotation(self.names.of[value], value))

    def annotate_successors(self, proto: GraphProto) -> None:
        """The runtime's fusions need shapes that it cannot infer. Those of casts it can."""
        for value, before in self.successors:
            if self.names.is_interface(value) or value.dtype is DType.OPAQUE:
                continue
            assert before.annotation is not None
            name = self.names.of[value]
            if value.shape == before.value.shape:
                info = proto.value_info.add(name=name)
                info.type.CopyFrom(before.annotation.type)
                info.type.tensor_type.elem_type = CODES[value.dtype]
            else:
                proto.value_info.append(_new_annotation(name, value))


def _emit(nodes: Sequence[_Written], proto: GraphProto | FunctionProto) -> None:
    fresh = FreshNames({node.name for node in nodes})
    used: set[str] = set()
    for node in nodes:
        written = proto.node.add()
        written.CopyFrom(node.proto)
        if node.serves:
            _inherit(node.serves.proto, written)
        name = fresh.like(node.name) if node.name and node.name in used else node.name
        used.add(name)
        if written.name != name:
            written.name = name
        if written.input[:] != node.inputs:
            written.input[:] = node.inputs
        if written.output[:] != node.outputs:
            written.output[:] = node.outputs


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
