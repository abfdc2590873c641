"""From graphs back to text. What has not changed is copied from the input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from egraph.formats.tosa import emit
from egraph.formats.tosa.constants import ConstantWriter, Piece
from egraph.formats.tosa.emit import Names
from egraph.formats.tosa.functions import Function
from egraph.formats.tosa.ops import ROWS, Row
from egraph.formats.tosa.reader import Origin, Reader
from egraph.formats.tosa.scanner import Span
from egraph.formats.tosa.scope import Scope, SSAValue, type_of
from egraph.formats.tosa.syntax import USE, Operation
from egraph.formats.tosa.tensor_types import ELEMENTS, Type, shape_type, tensor_type
from egraph.ir import DType, Graph, Node, Role, Shape, Trait, Value, walk
from egraph.numerics.casts import numpy_dtype

Edit = tuple[Span, Sequence[Piece]]


def write(reader: Reader, graphs: Sequence[Graph]) -> Iterator[str]:
    constants = ConstantWriter(reader.document, reader.style)
    edits: list[Edit] = []
    for function, old, new in zip(reader.functions, reader.graphs, graphs, strict=True):
        if [*old.inputs, *old.nodes, *old.outputs] != [*new.inputs, *new.nodes, *new.outputs]:
            names = Names((name for graph in walk([old]) for name in graph.source.defined), "%")
            edits.append(_BlockWriter(old, None, names, constants).write(new, ()))
            edits += _signature_edits(function, old, new)
    if not edits:
        return reader.document.chunks(0, len(reader.document.text))
    pieces: list[Piece] = []
    end = 0
    for span, replacement in sorted(edits, key=lambda edit: edit[0]):
        pieces += (slice(end, span[0]), *replacement)
        end = span[1]
    return constants.with_resources(pieces, end)


def _signature_edits(function: Function, old: Graph, new: Graph) -> Iterator[Edit]:
    for spans, before, after in (
        (function.arguments.values(), old.inputs, new.inputs),
        (function.repeated_types, old.inputs, new.inputs),
        (function.result_types, old.outputs, new.outputs),
    ):
        for span, was, now in zip(spans, before, after, strict=False):
            if now.dtype is not was.dtype:
                yield span, [tensor_type(was.shape, ELEMENTS[now.dtype]).text]


def _broadcasts(node: Node) -> bool:
    return Trait.ELEMENTWISE in node.op.kind.traits and node.op.name != "rescale"


class _BlockWriter:
    def __init__(
        self, old: Graph, parent: Scope | None, names: Names, constants: ConstantWriter
    ) -> None:
        self._old = old
        self._scope = Scope(old, parent, names, constants)
        self._constants = constants
        self._document = constants.document
        self._pieces: list[Piece] = []

    def write(self, graph: Graph, captures: Sequence[SSAValue]) -> Edit:
        scope = self._scope
        scope.values.update(zip(graph.captures, captures, strict=True))
        for old, new in zip(self._old.inputs, graph.inputs, strict=True):
            scope.values[new] = SSAValue(old.source.name, type_of(new, old.source.type))
        for value in (*graph.kept, *graph.outputs):
            scope.promise(value)
        for node in graph.nodes:
            if not node.source:
                self._write_new(node)
            elif node.op.name in ROWS and node.op.kind.role is not Role.OPAQUE:
                self._write_known(node, ROWS[node.op.name])
            else:
                self._write_unknown(node, node.source)
        for value in graph.kept:
            scope.use(value)
        if terminator := scope.block.terminator:
            self._write_unknown(Node(terminator.node.op, graph.outputs, ()), terminator)
        region = scope.block.region
        return (region.start, region.end), scope.definitions() + self._pieces

    def _write_known(self, node: Node, row: Row) -> None:
        origin: Origin = node.source
        count = max(len(row.operands), len(node.operands))
        operands = [self._operand(node, row, position) for position in range(count)]
        names = [operand.name for operand in operands]
        likes = [value.source.type for value in origin.node.results if value]
        if node.result.dtype is DType.OPAQUE and node.op.kind.role is Role.LAYOUT:
            likes = [operands[node.data_positions()[0]].type]
        results = self._define(node, likes)
        operation = origin.operation
        head = self._head(operation, results)
        if node is origin.node and names == operation.operands:
            self._pieces += (head, slice(operation.name_start, operation.end))
            return
        listed = ", ".join(names)
        call = (
            f'"{operation.name}"({listed})'
            if operation.is_generic
            else f"{operation.name} {listed}"
        )
        types = emit.signature([x.type for x in operands], [x.type for x in results])
        attributes = self._attributes(node, origin)
        self._pieces.append(f"{head}{call}{attributes}: {types}{operation.location}")

    def _operand(self, node: Node, row: Row, position: int) -> SSAValue:
        scope = self._scope
        if position < len(node.operands) and (value := node.operands[position]):
            return self._ranked(node, position, value)
        slot = row.operands[position]
        if (sizes := emit.shape_operand(slot.attribute, node)) is not None:
            return scope.shared(slot.attribute, shape_type(len(sizes)), sizes)
        dtype = DType.I8
        if slot.variable and node.op.data_variable:
            # The weight's zero point follows operand 1 even where both share a variable.
            followed = {"input_zp": node.operands[0], "output_zp": node.result}
            dtype = (followed.get(slot.attribute) or node.reads()[1]).dtype
            if node.source and dtype is node.source.operands[position].dtype:
                return scope.use(node.source.operands[position])
        elif node.source:
            return scope.use(node.source.operands[position])
        return scope.shared("zero", tensor_type((1,), ELEMENTS[dtype]), (0,))

    def _ranked(self, node: Node, position: int, value: Value) -> SSAValue:
        """TOSA broadcasts only between equal ranks, and pads with a tensor of shape [1]."""
        shape, result = value.shape, node.result.shape
        wanted: Shape | None = shape
        if node.op.name == "pad" and position == 2 and shape is not None:
            wanted = (1,)
        elif _broadcasts(node) and shape is not None and result:
            wanted = (1,) * (len(result) - len(shape)) + shape
        if wanted == shape or wanted is None or (node.source and node is node.source.node):
            return self._scope.use(value)
        type = tensor_type(wanted, ELEMENTS[value.dtype])
        if value.load:
            return self._scope.constant(value.name, type, value.load)
        sizes = tuple([size if isinstance(size, int) else -1 for size in wanted])
        sizes_operand = self._scope.shared("shape", shape_type(len(sizes)), sizes)
        reshaped = SSAValue(self._scope.names.fresh(value.name), type)
        self._write_op(node, reshaped, "reshape", [self._scope.use(value), sizes_operand], {})
        return reshaped

    def _write_new(self, node: Node) -> None:
        name, dtype = node.op.name, node.result.dtype
        if name not in ROWS:
            operands = [self._scope.use(value) for value in node.reads()]
        else:
            if name == "pad":
                x, *given = node.reads()
                fill = np.array([node.attributes.get("fill", 0)]).astype(numpy_dtype(dtype))
                (value,) = given or [Value("fill", dtype, (1,), lambda: fill)]
                node = replace(node, operands=[x, None, value])
            count = max(len(ROWS[name].operands), len(node.operands))
            operands = [self._operand(node, ROWS[name], position) for position in range(count)]
        (result,) = self._define(node, [operands[0].type if dtype is DType.OPAQUE else None])
        attributes = emit.new_attributes(node, self._constants.style)
        self._write_op(node, result, name, operands, attributes)

    def _write_op(
        self,
        node: Node,
        result: SSAValue,
        name: str,
        operands: Sequence[SSAValue],
        attributes: Mapping[str, str],
    ) -> None:
        names = [operand.name for operand in operands]
        head = emit.new_head(self._constants.style, name, names, attributes)
        types = emit.signature([operand.type for operand in operands], [result.type])
        served: Origin | None = node.source or node.serves
        location = served.operation.location if served else ""
        self._pieces.append(f"{self._scope.newline}{result.name} = {head}: {types}{location}")

    def _attributes(self, node: Node, origin: Origin) -> str:
        start, end = origin.operation.attributes
        text = self._document.text
        parts: list[str] = []
        is_retyped = node.result.dtype is not origin.node.result.dtype
        if origin.attribute_texts and (is_retyped or node.attributes != origin.node.attributes):
            for key, place in self._document.attributes(start, end).items():
                if (value := emit.attribute(key, node, place.is_keyword)) is not None:
                    parts += (text[start : place.start], value)
                    start = place.end
        attributes = "".join(parts) + text[start:end]
        return attributes if attributes[:1].isspace() else f" {attributes}"

    def _write_unknown(self, node: Node, origin: Origin) -> None:
        operation, scope = origin.operation, self._scope
        pairs = zip(node.reads(), (*origin.operands, *origin.node.captures), strict=True)
        read = [self._as_before(new, old) for new, old in pairs]
        operands, captures = read[: len(origin.operands)], read[len(origin.operands) :]
        renamed = {
            old.source.name: new.name for old, new in zip(origin.operands, operands, strict=True)
        }
        edits = [
            _BlockWriter(old, scope, scope.names, self._constants).write(body, captures)
            for old, body in zip(origin.node.bodies, node.bodies, strict=True)
        ]
        were = [old.dtype for old in origin.operands]
        if operation.types and were != [value.dtype for value in node.operands if value]:
            # Only a function's outputs change their dtype.
            types = [operand.type for operand in operands]
            listed = ", ".join(type.text for type in types)
            edits.append(
                (operation.types, [f"({listed}) -> ()" if operation.is_generic else listed])
            )
        results = self._define(node, [value.source.type for value in origin.node.results if value])
        self._pieces.append(self._head(operation, results))
        start = operation.name_start
        for span, replacement in edits:
            self._pieces += (self._renamed(start, span[0], renamed), *replacement)
            start = span[1]
        self._pieces.append(self._renamed(start, operation.end, renamed))

    def _as_before(self, new: Value, old: Value) -> SSAValue:
        """An op that is copied states its operands' shapes, which an equal value may know more
        or less of."""
        current = self._scope.use(new)
        if current.type.shape == old.shape:
            return current
        cast = SSAValue(
            self._scope.names.fresh(new.name), tensor_type(old.shape, current.type.element)
        )
        self._pieces.append(
            f"{self._scope.newline}{cast.name} = tensor.cast {current.name}"
            f" : {current.type.text} to {cast.type.text}"
        )
        return cast

    def _renamed(self, start: int, end: int, names: Mapping[str, str]) -> Piece:
        if not names:
            return slice(start, end)
        return USE.sub(
            lambda use: names.get(use[0].removesuffix("#0"), use[0]), self._document.text[start:end]
        )

    def _define(self, node: Node, likes: Sequence[Type | None]) -> list[SSAValue]:
        results = []
        for value, like in zip(filter(None, node.results), likes, strict=True):
            results.append(SSAValue(self._scope.name(value), type_of(value, like)))
            self._scope.values[value] = results[-1]
        return results

    def _head(self, operation: Operation, results: Sequence[SSAValue]) -> str:
        names = ", ".join([result.name for result in results])
        return self._scope.lead(operation) + (f"{names} = " if names else "")
