"""Reads which values a graph defines and which nodes read them, leaving every op opaque."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, repeat
from math import prod

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

from egraph.errors import InputError
from egraph.formats.onnx.protos import (
    attributes_of,
    body_attributes,
    domain_of,
    dtype_of_code,
    read_type,
    without,
)
from egraph.formats.onnx.sources import GraphSource, NodeSource, Operation, ValueSource
from egraph.formats.onnx.weights import Weights
from egraph.ir import KINDS, DType, Graph, Node, Op, Value
from egraph.ir.graph import Array
from egraph.ir.sizes import axis_name

#: Protobuf itself parses no deeper.
MAX_NESTING = 32
#: No rank comes near this, and a larger constant is not worth loading to read a node.
MOST_SETTINGS = 256

_UNREAD = Op("onnx", "", KINDS["opaque"])
# Each attribute of Constant, other than a tensor, with its field and its dtype.
_LITERALS = {
    "value_float": ("f", TensorProto.FLOAT),
    "value_floats": ("floats", TensorProto.FLOAT),
    "value_int": ("i", TensorProto.INT64),
    "value_ints": ("ints", TensorProto.INT64),
    "value_string": ("s", TensorProto.STRING),
    "value_strings": ("strings", TensorProto.STRING),
}


@dataclass(frozen=True, slots=True)
class Context:
    weights: Weights
    ir_version: int
    #: Inside a function: the attributes that it was called with.
    arguments: Mapping[str, AttributeProto] | None = None
    operations: dict[Hashable, Operation] = field(default_factory=dict)
    #: Equal small constants share one `load`, which keeps its array.
    loads: dict[Hashable, Callable[[], Array]] = field(default_factory=dict)

    def refuse(self, fault: str) -> InputError:
        return InputError(f"{self.weights.label}: {fault}. Export the model again.")

    def require_text(self, *names: str | bytes) -> None:
        """Protobuf gives bytes for a string that is not UTF-8."""
        for name in names:
            if isinstance(name, bytes):
                raise self.refuse(f"the name {name!r} is not UTF-8")


class Scope:
    """Reads one graph or function."""

    def __init__(
        self, proto: GraphProto | FunctionProto, context: Context, outer: Scope | None = None
    ) -> None:
        self.source = GraphSource(proto)
        self.context = context
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.visible: dict[str, Value | None] = {"": None}
        #: For each stand-in, the value of the enclosing graph.
        self.captured: dict[Value, Value] = {}
        if self.depth > MAX_NESTING:
            raise context.refuse(f"its graphs are nested more than {MAX_NESTING} deep")

    def graph(self, proto: GraphProto) -> Graph:
        initializers = {tensor.name: tensor for tensor in proto.initializer}
        # Until IR version 4 every initializer had to be listed as an input.
        fixed = initializers if self.context.ir_version < 4 else ()
        inputs = [self.define(info.name) for info in proto.input if info.name not in fixed]
        for name, tensor in initializers.items():
            if not name:
                raise self.context.refuse("an initializer has no name")
            # One that is also an input is only a default, which a caller may override.
            if name not in self.visible:
                self.define_constant(name, tensor)
        sparse = [
            helper.make_node("Constant", [], [tensor.values.name], sparse_value=tensor)
            for tensor in proto.sparse_initializer
            if tensor.values.name not in self.visible
        ]
        return self.finish(inputs, sparse, [info.name for info in proto.output])

    def function(self, proto: FunctionProto, operands: Sequence[Value | None]) -> Graph:
        """Its inputs are typed like the operands of one call."""
        self.context.require_text(*proto.attribute)
        inputs = [self.define(name) for name in proto.input]
        for value, given in zip(inputs, chain(operands, repeat(None)), strict=False):
            if given:
                value.dtype, value.shape, value.estimate = given.dtype, given.shape, given.estimate
            else:
                self.visible[value.name] = None
        return self.finish(inputs, [], proto.output)

    def finish(
        self, inputs: list[Value], sparse: list[NodeProto], output_names: Sequence[str]
    ) -> Graph:
        proto = self.source.proto
        numbered = (*((-1, node) for node in sparse), *enumerate(proto.node))
        nodes = [node for index, entry in numbered if (node := self.define_results(entry, index))]
        if isinstance(proto, GraphProto):
            self.annotate(proto, inputs)
        for node in nodes:
            self.connect(node)
        outputs = [self.find(name, None) or self.missing(name, None) for name in output_names]
        reads = {node: node.reads() for node in nodes}
        read = {*outputs, *chain.from_iterable(reads.values())}
        self.source.unread = [v for v in self.source.values.values() if v.load and v not in read]
        nodes = self.sort(reads)
        return Graph(inputs, nodes, outputs, [*self.captured], name=proto.name, source=self.source)

    def define(self, name: str, index: int = -1) -> Value:
        if name in self.visible or isinstance(name, bytes):
            self.context.require_text(name)
            raise self.context.refuse(f"the value {name!r} is defined twice")
        value = self.visible[name] = self.source.values[name] = Value(name, DType.OPAQUE, None)
        value.source = ValueSource(value, self.source, index)
        return value

    def define_constant(self, name: str, tensor: TensorProto, index: int = -1) -> Value:
        value, loads = self.define(name, index), self.context.loads
        dtype, shape = dtype_of_code(tensor.data_type), tuple(tensor.dims[:])
        if dtype is DType.OPAQUE or (shape and min(shape) < 0):
            raise self.context.refuse(f"tensor {name!r} has an unknown dtype or a negative size")
        load: Callable[[], Array] = partial(self.context.weights.load, tensor)
        is_small = prod(shape) <= MOST_SETTINGS
        if is_small and (data := tensor.raw_data):
            key = dtype, shape, data
            load = loads.get(key) or loads.setdefault(key, cache(load))
        value.dtype, value.shape, value.load = dtype, shape, load
        value.source.tensor, value.source.content = tensor, load if is_small else True
        return value

    def define_results(self, proto: NodeProto, index: int) -> Node | None:
        arguments, names = self.context.arguments, proto.output[:]
        label, op_type, domain, resolved = proto.name, proto.op_type, proto.domain, proto
        if isinstance(label, bytes):
            self.context.require_text(label)
        if arguments is not None:
            self.context.require_text(*names, *proto.input, *(e.name for e in proto.attribute))
            resolved = _resolve(proto, arguments)
        if op_type == "Constant" and len(names) == 1 and not domain_of(domain):
            tensor = _constant_tensor(resolved)
            if tensor is not None:
                self.define_constant(names[0], tensor, index).source.constant = proto
                return None
        # A node with bodies has an operation of its own.
        entries = resolved.attribute[:]
        key = domain, op_type, *[e.HasField("g") or e.SerializeToString() for e in entries]
        if (operation := self.context.operations.get(key)) is None:
            self.context.require_text(op_type, domain)
            operation = Operation(domain_of(domain), op_type, attributes_of(resolved))
            if True not in key:
                self.context.operations[key] = operation
        results = [self.define(name, index) if name else None for name in names]
        node = Node(_UNREAD, (), results, name=label)
        node.source = NodeSource(node, proto, resolved, index, operation)
        return node

    def annotate(self, proto: GraphProto, inputs: Sequence[Value]) -> None:
        """Only the model's own inputs are as they are declared. The nodes decide the rest."""
        values, declared = self.source.values, set(inputs)
        for infos, of_inputs in (((*proto.output, *proto.value_info), False), (proto.input, True)):
            for info in infos:
                value = values.get(info.name)
                if value and not value.load and (value in declared) == of_inputs:
                    if of_inputs and not self.outer:
                        value.dtype, shape = read_type(info)
                        value.shape = shape and tuple(
                            axis_name(value, axis) if dim is None else dim
                            for axis, dim in enumerate(shape)
                        )
                    if value.source.annotation is None or info.HasField("type"):
                        value.source.annotation = info

    def connect(self, node: Node) -> None:
        """Find what the node and its bodies read."""
        source: NodeSource = node.source
        known, names = self.visible.get, source.proto.input[:]
        node.operands = source.operands = [known(name) or self.find(name, node) for name in names]
        if not (source.operation.attributes and (entries := body_attributes(source.resolved))):
            return
        scopes = [Scope(entry.g, self.context, self) for entry in entries]
        node.bodies = [scope.graph(entry.g) for scope, entry in zip(scopes, entries, strict=True)]
        node.captures = [*dict.fromkeys(v for scope in scopes for v in scope.captured.values())]
        for scope, body in zip(scopes, node.bodies, strict=True):
            stand_ins = {value: stand_in for stand_in, value in scope.captured.items()}
            body.captures = [stand_ins.get(value) or replace(value) for value in node.captures]

    def find(self, name: str, reader: Node | None) -> Value | None:
        if name not in self.visible:
            value = self.outer.find(name, reader) if self.outer else self.missing(name, reader)
            stand_in = self.visible[name] = replace(value) if value else None
            if value and stand_in:
                self.captured[stand_in] = value
        return self.visible[name]

    def missing(self, name: str, reader: Node | None) -> Value:
        role = f"which {describe(reader)} reads" if reader else "an output"
        raise self.context.refuse(f"the value {name!r}, {role}, is never defined")

    def sort(self, reads: dict[Node, list[Value]]) -> list[Node]:
        """Producers first, and otherwise in the file's order."""
        # Most files are sorted already.
        later: set[Value | None] = set()
        for node, values in reversed(reads.items()):
            later.update(node.results)
            if not later.isdisjoint(values):
                break
        else:
            return [*reads]
        producers = {value: node for node in reads for value in node.results if value}
        done: dict[Node, None] = {}
        pending, entered = [*reads][::-1], set()
        while pending:
            node = pending[-1]
            needed = [p for p in map(producers.get, reads[node]) if p and p not in done]
            if not needed:
                done[pending.pop()] = None
            elif node in entered:
                raise self.context.refuse(f"the graph has a cycle through {describe(node)}")
            entered.add(node)
            pending += reversed(needed)
        return [*done]


def describe(node: Node) -> str:
    proto = node.source.proto
    return f"the {proto.op_type} node {proto.name or next(iter(proto.output), '')!r}"


def _resolve(proto: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    if not any(entry.ref_attr_name for entry in proto.attribute):
        return proto
    resolved = without(proto, "attribute")
    for entry in proto.attribute:
        given = arguments.get(entry.ref_attr_name) if entry.ref_attr_name else entry
        if given is not None:
            resolved.attribute.append(given)
            resolved.attribute[-1].name = entry.name
    return resolved


def _constant_tensor(proto: NodeProto) -> TensorProto | None:
    """The elements of a Constant node, unless they are sparse."""
    for entry in proto.attribute:
        if entry.name == "value":
            tensor: TensorProto = entry.t
            return tensor
        if entry.name in _LITERALS:
            place, code = _LITERALS[entry.name]
            given = getattr(entry, place)
            if len(place) == 1:
                return helper.make_tensor("", code, [], [given])
            return helper.make_tensor("", code, [len(given)], given[:])
    return None
