"""Reads a model into graphs: structure, then shapes, then each node's dtypes and meaning."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from egraph.formats.onnx.attributes import READERS
from egraph.formats.onnx.inference import infer_shapes
from egraph.formats.onnx.ops import Definition, call_op, define, in_form, op_for_use
from egraph.formats.onnx.propagation import (
    common_dtype,
    pass_dtypes,
    refresh_stand_ins,
    settle_results,
    well_typed,
)
from egraph.formats.onnx.protos import (
    FunctionKey,
    body_attributes,
    call_key,
    domain_of,
    function_key,
    read_type,
)
from egraph.formats.onnx.reading import Reading
from egraph.formats.onnx.repairs import Repairer
from egraph.formats.onnx.sources import NodeSource
from egraph.formats.onnx.structure import Context, describe, read_function, read_graph
from egraph.formats.onnx.table import Row
from egraph.formats.onnx.weights import Weights
from egraph.ir import DType, Graph, Node, Role, Value

MAX_CALL_DEPTH = 64
#: Counted as if every call were inlined, which is what runtimes and shape inference do.
MAX_INLINED_NODES = 2_000_000


# The first that lets an initializer go without being an input.
_OUTLINE_IR_VERSION = 4


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def read_graphs(model: ModelProto, weights: Weights, opset: int) -> tuple[list[Graph], list[str]]:
    """The main graph, then each function once for every distinct way in which it is called.

    Also names the repairs that made them well-typed, whose casts are of this opset.
    """
    reader = _Reader(model, weights, Repairer(opset))
    graph = read_graph(model.graph, reader.context)
    if model.functions:
        reader.count_inlined(model.graph.node, 0)
    reader.complete(graph, reader.opsets)
    declared = [read_type(info)[0] for info in model.graph.output]
    reader.repairer.cast_outputs(graph, declared, "as the output is declared")
    reader.repairer.note_annotations(graph, of_interface=False)
    return [graph, *reader.instances.values()], list(dict.fromkeys(reader.repairer.repairs))


class _Reader:
    def __init__(self, model: ModelProto, weights: Weights, repairer: Repairer) -> None:
        self.model, self.repairer = model, repairer
        self.context = Context(weights, model.ir_version)
        self.opsets = read_opsets(model.opset_import)
        self.functions = {function_key(each): each for each in model.functions}
        #: The values whose dtype only an annotation gives: what unknown ops compute, and onwards.
        self.annotated: set[Value | None] = set()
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
        nodes: list[Node] = []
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
                nodes += self.interpret_bodies(node, definition, opsets)
            elif definition.has_schema:
                nodes += self.settle_dtypes(node, definition)
                self.interpret(node, definition)
            # Runtimes prefer their own op to a function of the same name.
            if not definition.has_schema and call_key(proto) in self.functions:
                self.interpret_call(node, self.functions[call_key(proto)])
            elif not definition.has_schema or not self.annotated.isdisjoint(node.operands):
                self.annotated.update(filter(None, node.results if node.op.name != "Cast" else ()))
            nodes.append(node)
        graph.nodes = nodes

    def settle_dtypes(self, node: Node, definition: Definition) -> list[Node]:
        """Gives the casts that the node's operands need."""
        given = tuple([value and value.dtype for value in node.operands])
        wanted = well_typed(definition, given)
        casts = [] if wanted == given else self.repairer.cast_operands(node, wanted)
        settle_results(node, definition, wanted)
        if node.op.name == "ai.onnx.ml.ZipMap" and any(node.results):
            self.repairer.retype_maps(node)
        return casts

    def interpret(self, node: Node, definition: Definition) -> None:
        source: NodeSource = node.source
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
        if reading.kind == "cast" and node.operands[0] in self.annotated:
            reading = Reading(node, source.resolved.attribute, Row("fixed_kernel"), reading.weights)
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

    def interpret_bodies(
        self, node: Node, definition: Definition, opsets: Mapping[str, int]
    ) -> list[Node]:
        """Gives the casts that the node's operands need."""
        name, first = node.op.name, node.bodies[0]
        casts = self.settle_dtypes(node, definition) if name in ("If", "Loop") else []
        refresh_stand_ins(node)
        if name in ("Loop", "Scan"):
            # Scan 8 starts with the lengths of its sequences, which its body does not take.
            pass_dtypes(node.operands[name == "Scan" and node.op.version < 9 :], first.inputs)
        for body in node.bodies:
            self.interpret_graph(body, opsets)
        if name == "If":
            results = zip(*(body.outputs for body in node.bodies), strict=False)
            dtypes = [{value.dtype for value in values} for values in results]
            wanted = [common_dtype(each) if len(each) > 1 else None for each in dtypes]
            for body in node.bodies:
                self.repairer.cast_outputs(
                    body, wanted, f"to match the other branch of {describe(node)}"
                )
        elif name == "Loop":
            carried = [DType.BOOL, *(value.dtype for value in first.inputs[2:])]
            self.repairer.cast_outputs(
                first, carried, f"for the next iteration of {describe(node)}"
            )
        if name in ("If", "Loop", "Scan"):
            pass_dtypes(first.outputs[name == "Loop" :], node.results)
        for body in node.bodies:
            self.repairer.note_annotations(body, of_interface=True)
        node.fingerprint = node.source
        return casts

    def interpret_call(self, node: Node, function: FunctionProto) -> None:
        source: NodeSource = node.source
        given = (*function.attribute_proto, *source.resolved.attribute)
        arguments = {entry.name: entry for entry in given}
        node.op = call_op(function.domain, function.name)
        node.fingerprint = (
            function.overload,
            *(arguments[name].SerializeToString() for name in sorted(arguments, key=str)),
        )
        types = tuple(
            [value and (value.dtype, value.shape, value.estimate) for value in node.operands]
        )
        key = (node.op, node.fingerprint, types)
        if key not in self.instances:
            context = replace(self.context, arguments=arguments)
            self.instances[key] = graph = read_function(function, node.operands, context)
            self.complete(graph, read_opsets(function.opset_import) | self.opsets)
        source.callee = self.instances[key]
        pass_dtypes(source.callee.outputs, node.results)
