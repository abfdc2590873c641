"""Reads a model into graphs: structure, then shapes, then each node's dtypes and meaning."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from egraph.formats.onnx.attributes import read_attributes
from egraph.formats.onnx.inference import infer_shapes
from egraph.formats.onnx.ops import Definition, call_op, define, op_for_use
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
from egraph.formats.onnx.sources import NodeSource, use_of
from egraph.formats.onnx.structure import Context, Scope, describe
from egraph.formats.onnx.table import Row
from egraph.formats.onnx.weights import Weights
from egraph.ir import DType, Graph, Node, Value

MAX_CALL_DEPTH = 64
#: Counted as if every call were inlined, which is what runtimes and shape inference do.
MAX_INLINED_NODES = 2_000_000
# The first that lets an initializer go without being an input.
_OUTLINE_IR_VERSION = 4

Functions = dict[FunctionKey, FunctionProto]


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


class Reader:
    def __init__(self, model: ModelProto, weights: Weights, opset: int) -> None:
        self.model, self.repairer = model, Repairer(opset)
        self.context = Context(weights, model.ir_version)
        self.opsets = read_opsets(model.opset_import)
        self.functions = {function_key(each): each for each in model.functions}
        #: The values whose dtype only an annotation gives: what unknown ops compute, and onwards.
        self.annotated: set[Value | None] = set()
        self.instances: dict[Hashable, Graph] = {}
        #: What `measure` gave for each function.
        self.measured: dict[FunctionKey, tuple[int, int, Functions]] = {}

    def read(self) -> list[Graph]:
        """The main graph, then each function once for every distinct way in which it is called."""
        proto = self.model.graph
        graph = Scope(proto, self.context).graph(proto)
        self.complete(graph, self.opsets)
        declared = [read_type(info)[0] for info in proto.output]
        self.repairer.cast_outputs(graph, declared, "as the output is declared")
        self.repairer.note_annotations(graph, of_interface=False)
        return [graph, *self.instances.values()]

    def measure(self, nodes: Iterable[NodeProto], depth: int) -> tuple[int, int, Functions]:
        """How many nodes these stand for, how deep their calls and bodies go, and all they call."""
        total, height, called = 0, 0, Functions()
        for node in nodes if depth <= MAX_CALL_DEPTH else ():
            total += 1
            inner = [self.measure(entry.g.node, depth + 1) for entry in body_attributes(node)]
            if (key := call_key(node)) in self.functions:
                called[key] = self.functions[key]
                if key not in self.measured:
                    self.measured[key] = self.measure(called[key].node, depth + 1)
                inner.append(self.measured[key])
            for size, below, functions in inner:
                total, height = total + size, max(height, 1 + below)
                called |= functions
        if depth + height > MAX_CALL_DEPTH:
            raise self.context.refuse(
                f"its functions call themselves, or each other more than {MAX_CALL_DEPTH} deep"
            )
        if total > MAX_INLINED_NODES:
            raise self.context.refuse(f"its functions expand to over {MAX_INLINED_NODES:,} nodes")
        return total, height, called

    def complete(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        header = ModelProto(ir_version=max(self.model.ir_version, _OUTLINE_IR_VERSION))
        for domain, version in opsets.items():
            self.context.require_text(domain)
            header.opset_import.add(domain=domain, version=version)
        if self.functions:
            *_, called = self.measure(graph.source.proto.node, 0)
            header.functions.extend(called.values())
        infer_shapes(graph, header, self.context.weights)
        self.interpret_graph(graph, opsets)

    def interpret_graph(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        nodes: list[Node] = []
        interpreted: dict[Hashable, Node] = {}
        for node in graph.nodes:
            use, is_annotated = use_of(node), not self.annotated.isdisjoint(node.operands)
            if (twin := interpreted.get(use)) and not is_annotated:
                nodes.append(_read_like(node, twin))
                continue
            proto, domain = node.source.resolved, node.source.operation.domain
            definition = define(domain, proto.op_type, opsets.get(domain, 1))
            node.op = definition.opaque
            if fault := definition.fault_in(node.operands):
                raise self.context.refuse(f"{describe(node)} {fault}")
            if node.bodies:
                nodes += self.interpret_bodies(node, definition, opsets)
            elif definition.has_schema:
                nodes += (casts := self.settle_dtypes(node, definition))
                self.interpret(node, definition)
                if node.op.name == "ai.onnx.ml.ZipMap" and any(node.results):
                    self.repairer.retype_maps(node)
                elif not (casts or is_annotated):
                    interpreted[use] = node
            # Runtimes prefer their own op to a function of the same name.
            if not definition.has_schema and call_key(proto) in self.functions:
                self.interpret_call(node, self.functions[call_key(proto)])
            elif not definition.has_schema or is_annotated:
                self.annotated.update(filter(None, node.results if node.op.name != "Cast" else ()))
            nodes.append(node)
        graph.nodes = nodes

    def settle_dtypes(self, node: Node, definition: Definition) -> list[Node]:
        """Gives the casts that the node's operands need."""
        given = tuple([value and value.dtype for value in node.operands])
        wanted = well_typed(definition, given)
        casts = [] if wanted == given else self.repairer.cast_operands(node, wanted)
        settle_results(node, definition, wanted)
        return casts

    def interpret(self, node: Node, definition: Definition) -> None:
        proto, row, signature = node.source.resolved, definition.row, node.signature
        if row.kind == "cast" and node.operands[0] in self.annotated:
            row = Row("fixed_kernel")
        reading = Reading(node, proto, row, self.context.weights)
        try:
            if op_for_use(definition, row.kind, signature) is not definition.opaque:
                read_attributes(reading)
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise self.context.refuse(
                f"{describe(node)} has attributes or operands that its op does not allow"
            ) from error
        if reading.kind == "cast" and len(reading.operands) < len(node.operands):
            definition = define("", "Cast", node.op.version)
            signature = signature._replace(operands=signature.operands[:1])
        node.op = op_for_use(definition, reading.kind, signature, reading.form)
        is_lifted = node.op.kind.name == reading.kind
        if is_lifted:
            node.operands, node.attributes = reading.operands, reading.attributes
        entries = reading.entries if is_lifted else node.source.operation.attributes
        node.fingerprint = _fingerprint(entries)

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
            reason = f"to match the other branch of {describe(node)}"
            for body in node.bodies:
                self.repairer.cast_outputs(body, wanted, reason)
        elif name == "Loop":
            carried = [DType.BOOL, *(value.dtype for value in first.inputs[2:])]
            reason = f"for the next iteration of {describe(node)}"
            self.repairer.cast_outputs(first, carried, reason)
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
        node.fingerprint = (function.overload, _fingerprint(arguments))
        types = tuple([v and (v.dtype, v.shape, v.estimate) for v in node.operands])
        key = (node.op, node.fingerprint, types)
        if key not in self.instances:
            scope = Scope(function, replace(self.context, arguments=arguments))
            self.instances[key] = graph = scope.function(function, node.operands)
            self.complete(graph, read_opsets(function.opset_import) | self.opsets)
        source.callee = self.instances[key]
        pass_dtypes(source.callee.outputs, node.results)


def _read_like(node: Node, twin: Node) -> Node:
    node.op, node.attributes, node.fingerprint = twin.op, twin.attributes, twin.fingerprint
    if twin.attributes:
        node.operands = [kept and v for v, kept in zip(node.operands, twin.operands, strict=False)]
    pass_dtypes(twin.results, node.results)
    return node


def _fingerprint(entries: Mapping[str, AttributeProto]) -> Hashable:
    return tuple([entries[name].SerializeToString() for name in sorted(entries, key=str)]) or None
