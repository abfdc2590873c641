"""Reads a model into graphs: structure, then shapes, then each node's dtypes and meaning."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from egraph.formats.onnx.attributes import READERS
from egraph.formats.onnx.inference import infer_shapes
from egraph.formats.onnx.ops import Definition, call_op, define, in_form, op_for_use
from egraph.formats.onnx.propagation import pass_dtypes, propagate_dtypes, refresh_stand_ins
from egraph.formats.onnx.protos import (
    FunctionKey,
    body_attributes,
    call_key,
    domain_of,
    function_key,
)
from egraph.formats.onnx.reading import Reading
from egraph.formats.onnx.sources import NodeSource
from egraph.formats.onnx.structure import Context, describe, read_function, read_graph
from egraph.formats.onnx.weights import Weights
from egraph.ir import DType, Graph, Node, Role

MAX_CALL_DEPTH = 64
#: Counted as if every call were inlined, which is what runtimes and shape inference do.
MAX_INLINED_NODES = 2_000_000


# The first that lets an initializer go without being an input.
_OUTLINE_IR_VERSION = 4


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def read_graphs(model: ModelProto, weights: Weights) -> list[Graph]:
    """The main graph, then each function once for every distinct way in which it is called."""
    reader = _Reader(model, weights)
    graph = read_graph(model.graph, reader.context)
    if model.functions:
        reader.count_inlined(model.graph.node, 0)
    reader.complete(graph, reader.opsets)
    return [graph, *reader.instances.values()]


class _Reader:
    def __init__(self, model: ModelProto, weights: Weights) -> None:
        self.model = model
        self.context = Context(weights, model.ir_version)
        self.opsets = read_opsets(model.opset_import)
        self.functions = {function_key(each): each for each in model.functions}
        self.instances: dict[Hashable, Graph] = {}
        self.inlined_sizes: dict[FunctionKey, tuple[int, int]] = {}

    def count_inlined(self, nodes: Iterable[NodeProto], depth: int) -> tuple[int, int]:
        """How many nodes these stand for, and how deep their calls and bodies go."""
        total = height = 0
        for node in nodes if depth <= MAX_CALL_DEPTH else ():
            inner = [self.count_inlined(entry.g.node, depth + 1) for entry in body_attributes(node)]
            key = call_key(node)
            if key in self.functions:
                if key not in self.inlined_sizes:
                    self.inlined_sizes[key] = self.count_inlined(
                        self.functions[key].node, depth + 1
                    )
                inner.append(self.inlined_sizes[key])
            total += 1 + sum(size for size, _ in inner)
            height = max([height, *(1 + below for _, below in inner)])
        if depth + height > MAX_CALL_DEPTH:
            raise self.context.refuse(
                f"its functions call themselves, or each other more than {MAX_CALL_DEPTH} deep"
            )
        if total > MAX_INLINED_NODES:
            raise self.context.refuse(f"its functions expand to over {MAX_INLINED_NODES:,} nodes")
        return total, height

    def complete(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        header = ModelProto(ir_version=max(self.model.ir_version, _OUTLINE_IR_VERSION))
        for domain, version in opsets.items():
            self.context.require_text(domain)
            header.opset_import.add(domain=domain, version=version)
        header.functions.extend(self.called_functions(graph.source.proto.node).values())
        infer_shapes(graph, header, self.context.weights)
        self.interpret_graph(graph, opsets)

    def called_functions(self, nodes: Iterable[NodeProto]) -> dict[FunctionKey, FunctionProto]:
        found: dict[FunctionKey, FunctionProto] = {}
        pending = list(nodes) if self.functions else []
        while pending:
            node = pending.pop()
            key = call_key(node)
            if key in self.functions and key not in found:
                found[key] = self.functions[key]
                pending += found[key].node
            for entry in body_attributes(node):
                pending += entry.g.node
        return found

    def interpret_graph(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        for node in graph.nodes:
            proto = node.source.resolved
            domain = domain_of(proto.domain)
            definition = define(domain, proto.op_type, opsets.get(domain, 1))
            node.op = definition.opaque
            for position in definition.required:
                if position >= len(node.operands) or not node.operands[position]:
                    raise self.context.refuse(f"{describe(node)} lacks operand {position}")
            if len(node.operands) > definition.most_operands:
                raise self.context.refuse(f"{describe(node)} has too many operands")
            if node.bodies:
                self.interpret_bodies(node, opsets)
            elif definition.has_schema:
                self.interpret(node, definition)
            # Runtimes prefer their own op to a function of the same name.
            if not definition.has_schema and call_key(proto) in self.functions:
                self.interpret_call(node, self.functions[call_key(proto)])

    def interpret(self, node: Node, definition: Definition) -> None:
        source: NodeSource = node.source
        signature = node.signature
        if DType.OPAQUE in signature.results or DType.OPAQUE in signature.operands:
            propagate_dtypes(node, definition)
            signature = node.signature
        reading = Reading(node, source.resolved.attribute[:], definition.row, self.context.weights)
        read = READERS.get(node.op.name)
        if read and op_for_use(definition, reading.kind, signature).kind.role is not Role.OPAQUE:
            try:
                read(reading)
            except (ValueError, TypeError, AttributeError, IndexError) as error:
                raise self.context.refuse(
                    f"{describe(node)} has attributes or operands that its op does not allow"
                ) from error
        if reading.kind == "cast" and len(reading.operands) < len(node.operands):
            definition = define("", "Cast", node.op.version)
            signature = signature._replace(operands=signature.operands[:1])
        node.op = op_for_use(definition, reading.kind, signature)
        if reading.form:
            node.op = in_form(node.op, reading.form)
        if node.op.kind.name != reading.kind:
            reading = Reading(node, source.resolved.attribute, definition.row, reading.weights)
            reading.attributes.clear()
        if reading.operands != node.operands:
            node.operands = reading.operands
        node.attributes, node.fingerprint = reading.attributes, reading.fingerprint()

    def interpret_bodies(self, node: Node, opsets: Mapping[str, int]) -> None:
        name = node.op.name
        refresh_stand_ins(node)
        for body in node.bodies:
            if name in ("Loop", "Scan"):
                pass_dtypes(node.operands, body.inputs)
            self.interpret_graph(body, opsets)
            if name in ("If", "Loop", "Scan"):
                pass_dtypes(body.outputs[name == "Loop" :], node.results)
        node.fingerprint = node.source

    def interpret_call(self, node: Node, function: FunctionProto) -> None:
        source: NodeSource = node.source
        given = (*function.attribute_proto, *source.resolved.attribute)
        arguments = {entry.name: entry for entry in given}
        node.op = call_op(function.domain, function.name)
        node.fingerprint = (
            function.overload,
            *(arguments[name].SerializeToString() for name in sorted(arguments, key=str)),
        )
        types = tuple([value and (value.dtype, value.shape) for value in node.operands])
        key = (node.op, node.fingerprint, types)
        if key not in self.instances:
            context = replace(self.context, arguments=arguments)
            self.instances[key] = graph = read_function(function, node.operands, context)
            self.complete(graph, read_opsets(function.opset_import) | self.opsets)
        source.callee = self.instances[key]
        pass_dtypes(source.callee.outputs, node.results)
