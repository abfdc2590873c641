"""From the syntax tree to graphs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from egraph.formats.tosa.emit import Style
from egraph.formats.tosa.functions import SYMBOL, Function, functions
from egraph.formats.tosa.literals import Literal
from egraph.formats.tosa.meaning import CATALOGUED, interpret
from egraph.formats.tosa.ops import ROWS, unknown_op
from egraph.formats.tosa.scanner import Span
from egraph.formats.tosa.syntax import Document, Operation, Region
from egraph.formats.tosa.tensor_types import Type, TypeReader
from egraph.ir import DType, Graph, Node, Value, walk

#: The most elements in a constant that becomes an attribute.
_MAX_ATTRIBUTE_ELEMENTS = 1 << 16
_LISTS_OPERAND_TYPES = ("return", "func.return", "tosa.yield", "scf.yield", "tosa.variable_write")
_HAS_SIGNATURE = ("call", "func.call")
_TOSA_1 = "castopt reads TOSA 1.0 and later, as LLVM 21 and later write it."


@dataclass(eq=False, slots=True)
class Definition:
    """The `source` of a value."""

    name: str
    #: None until an op that lists its types reads the value.
    type: Type | None
    is_read: bool = False


@dataclass(eq=False, slots=True)
class Origin:
    """The `source` of a node."""

    operation: Operation
    #: Every operand, those that became attributes included.
    operands: Sequence[Value]


@dataclass(eq=False, slots=True)
class Block:
    """The `source` of a graph."""

    region: Region
    parent: Block | None
    values: dict[str, Value] = field(default_factory=dict)
    #: The names that the block defines, unlike those that it finds outside.
    defined: list[str] = field(default_factory=list)
    constants: dict[Value, Literal] = field(default_factory=dict)
    #: The constants that became attributes, which new nodes share.
    shared: dict[tuple[str, tuple[float, ...]], Literal] = field(default_factory=dict)
    #: Each value of the parent that is read here, with its stand-in.
    captures: dict[Value, Value] = field(default_factory=dict)
    terminator: Node | None = None

    def find(self, name: str) -> Value | None:
        if name in self.values or not self.parent or not (outer := self.parent.find(name)):
            return self.values.get(name)
        inner = self.values[name] = replace(outer)
        if not outer.load:
            self.captures[outer] = inner
        return inner


class Reader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.style = Style.GENERIC
        self._types = TypeReader(document)
        self._meanings: dict[Hashable, Node] = {}
        self.functions = functions(document)
        self.graphs = [self._function(function) for function in self.functions]
        #: Each node as it was read, by its `source`.
        self.originals = {node.source: node for graph in walk(self.graphs) for node in graph.nodes}

    def _function(self, function: Function) -> Graph:
        graph = self._graph(function.operation.regions[0], None, function.arguments)
        graph.name = function.name
        terminator = graph.source.terminator
        if not terminator or not terminator.op.name.endswith("return"):
            raise self.document.error(
                function.operation.end, f"@{function.name} does not end in a return. Add one."
            )
        return graph

    def _graph(
        self, region: Region, parent: Block | None, arguments: Mapping[str, Span | None]
    ) -> Graph:
        if region.branch:
            raise self.document.error(
                region.branch,
                "castopt reads structured control flow only. Run mlir-opt --lift-cf-to-scf first.",
            )
        block = Block(region, parent)
        inputs = [
            self._define(block, name, self._types.at(span) if span else None, region.start)
            for name, span in arguments.items()
        ]
        nodes = [node for op in region.operations if (node := self._node(block, op))]
        outputs: Sequence[Value] = ()
        last = nodes[-1] if nodes and nodes[-1].source.operation is region.operations[-1] else None
        if last and not last.results and not last.bodies:
            block.terminator, outputs = nodes.pop(), last.reads()
        for value in block.values.values():
            if value.shape is None and (type := value.source.type):
                value.dtype, value.shape = type.dtype, type.shape
        unread = [
            _as_node(x, literal) for x, literal in block.constants.items() if not x.source.is_read
        ]
        return Graph(inputs, unread + nodes, outputs, source=block)

    def _define(self, block: Block, name: str, type: Type | None, position: int) -> Value:
        if name in block.values:
            raise self.document.error(position, f"{name} is defined twice. Rename one of them.")
        block.defined.append(name)
        dtype, shape = (type.dtype, type.shape) if type else (DType.OPAQUE, None)
        value = block.values[name] = Value(name[1:], dtype, shape, None, Definition(name, type))
        return value

    def _use(self, block: Block, name: str, type: Type | None, position: int) -> Value:
        value = block.values.get(name) or block.find(name)
        if not value:
            raise self.document.error(
                position,
                f"{name} is not defined before this use: it is undefined, or the graph has a "
                "cycle. Define each value before the ops that read it.",
            )
        defined, value.source.is_read = value.source.type, True
        if type and type is not defined:
            if defined and type != defined:
                raise self.document.error(
                    position, f"{name} is a {defined.text}, not a {type.text}. Correct the type."
                )
            value.source.type = defined or type
        return value

    def _node(self, block: Block, operation: Operation) -> Node | None:
        """None for a constant, which has no node."""
        name, start, names = operation.name, operation.start, operation.operands
        operand_types: Sequence[Type | None]
        result_types: Sequence[Type | None] = [None] * len(operation.results)
        if operation.has_grammar or name in _HAS_SIGNATURE:
            operand_types, result_types = self._types.signature(operation)
        elif name in _LISTS_OPERAND_TYPES:
            operand_types = self._types.listed(*operation.types) if operation.types else ()
            if len(operand_types) != len(names):
                raise self.document.expected(operation.end, "a type for each value")
        else:
            names = [used for used in names if not operation.regions or block.find(used)]
            operand_types = [None] * len(names)
        operands = [
            self._use(block, used, type, start)
            for used, type in zip(names, operand_types, strict=True)
        ]
        if name in ("tosa.const", "tosa.const_shape") and self._constant(block, operation):
            return None
        is_known = name[:5] == "tosa." and name[5:] in ROWS and not operation.regions
        node = (self._known_node if is_known else self._unknown_node)(block, operation, operands)
        names = operation.results or [f"%unnamed{start}_{i}" for i in range(len(result_types))]
        node.results = [
            self._define(block, result, type, start)
            for result, type in zip(names, result_types, strict=True)
        ]
        node.name, node.source = names[0][1:] if names else "", Origin(operation, operands)
        return node

    def _known_node(self, block: Block, operation: Operation, operands: Sequence[Value]) -> Node:
        document, name, row = self.document, operation.name, ROWS[operation.name[5:]]
        operand_types, result_types = self._types.signature(operation)
        count = 1 if name == "tosa.concat" and operands else len(operands)
        if (count, len(result_types)) != (len(row.operands), len(row.results)):
            raise document.error(
                operation.start, f"{name} has the wrong number of operands or results. {_TOSA_1}"
            )
        data: list[Value | None] = list(operands)
        constants: list[tuple[float, ...] | None] = [None] * len(operands)
        for position, slot in enumerate(row.operands):
            literal = slot.attribute and operands[position].load
            if isinstance(literal, Literal) and math.prod(literal.shape) <= _MAX_ATTRIBUTE_ELEMENTS:
                data[position], constants[position] = None, literal.numbers
                block.shared.setdefault((literal.type.text, literal.numbers), literal)
        # A signature's types are cached for as long as the reader lives.
        key = (name, document.text_at(operation.attributes), id(result_types), *constants)
        if not (meaning := self._meanings.get(key)):
            spans = self._attributes(operation)
            texts = {word: document.text_at(span).strip() for word, span in spans.items()}
            try:
                meaning = interpret(name[5:], texts, constants, operand_types, result_types)
            except ValueError as error:
                raise document.error(operation.start, f"{name} {error}. Correct it.") from error
            self._meanings[key] = meaning
        return Node(meaning.op, data, (), meaning.attributes, meaning.fingerprint)

    def _unknown_node(self, block: Block, operation: Operation, operands: Sequence[Value]) -> Node:
        name = "func.call" if operation.name == "call" else operation.name
        node = Node(unknown_op(name), operands, (), fingerprint=operation.start)
        if name == "func.call" and (
            callee := SYMBOL.search(self.document.text, operation.name_start, operation.end)
        ):
            node.attributes = {"callee": callee[1].strip('"')}
        declared = dict.fromkeys(used for used in operation.operands if not block.find(used))
        node.bodies = [
            self._graph(region, block, declared if region.arguments is None else region.arguments)
            for region in operation.regions
        ]
        # Every body gets a stand-in for all that any of them reads.
        node.captures = list({x: None for body in node.bodies for x in body.source.captures})
        for body in node.bodies:
            body.captures = [body.source.captures.get(x) or replace(x) for x in node.captures]
        return node

    def _constant(self, block: Block, operation: Operation) -> bool:
        """Define the operation's result as a constant, if its elements can be decoded."""
        document = self.document
        _, types = self._types.signature(operation)
        values = self._attributes(operation).get("values")
        if not values or len(types) != 1 or operation.operands:
            raise document.error(operation.start, f"{operation.name} lacks its values. {_TOSA_1}")
        literal = Literal.of(document, operation, values[0], types[0])
        if not literal or not operation.results:
            return False
        value = self._define(block, operation.results[0], types[0], operation.start)
        value.load = block.constants[value] = literal
        return True

    def _attributes(self, operation: Operation) -> dict[str, Span]:
        """Where the value of each attribute is. Notes the syntax that they are written in."""
        spans = self.document.attributes(*operation.attributes)
        if not operation.is_generic:
            if telling := [spans[key] for key in (*CATALOGUED, "values") if key in spans]:
                is_keyword = self.document.is_keyword(telling[0])
                self.style = Style.KEYWORDS if is_keyword else Style.DICTIONARY
            elif self.style is Style.GENERIC:
                self.style = Style.CUSTOM
        return {key: self.document.resolved(span) for key, span in spans.items()}


def _as_node(value: Value, literal: Literal) -> Node:
    """An unread constant becomes a node, or nothing would see that the target lacks its dtype."""
    value.load, origin = None, Origin(literal.operation, ())
    op = unknown_op(literal.operation.name)
    return Node(op, (), [value], {"literal": literal}, value.name, value.name, origin)
