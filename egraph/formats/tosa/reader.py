"""From the syntax tree to graphs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from egraph.formats.tosa.emit import Style
from egraph.formats.tosa.functions import SYMBOL, Function, functions
from egraph.formats.tosa.literals import Literal
from egraph.formats.tosa.meaning import CATALOGUED, Meaning, interpret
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
    #: The text of each MLIR attribute of an op that has a row.
    attribute_texts: Mapping[str, str]
    node: Node = field(init=False)


@dataclass(eq=False, slots=True)
class Block:
    """The `source` of a graph."""

    region: Region
    parent: Block | None
    values: dict[str, Value] = field(default_factory=dict)
    #: The names that the block defines, unlike those that it finds outside.
    defined: list[str] = field(default_factory=list)
    constants: list[Literal] = field(default_factory=list)
    #: The constants that became attributes, which new nodes share.
    shared: dict[tuple[str, tuple[float, ...]], Literal] = field(default_factory=dict)
    #: Each value of the parent that is read here, with its stand-in.
    captures: dict[Value, Value] = field(default_factory=dict)
    terminator: Origin | None = None

    def find(self, name: str) -> Value | None:
        if name in self.values or not self.parent or not (outer := self.parent.find(name)):
            return self.values.get(name)
        inner = Value(outer.name, outer.dtype, outer.shape, outer.load, outer.source)
        if not outer.load:
            self.captures[outer] = inner
        self.values[name] = inner
        return inner


def unlink(graphs: Sequence[Graph]) -> None:
    """Drop what only the writer needs. Its cycles would hold the text until a collection."""
    for graph in walk(graphs):
        for origin in filter(None, [graph.source.terminator, *(n.source for n in graph.nodes)]):
            del origin.node


class Reader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.style = Style.GENERIC
        self._types = TypeReader(document)
        self._attribute_texts: dict[str, Mapping[str, str]] = {}
        self._meanings: dict[Hashable, Meaning] = {}
        self.functions = functions(document)
        self.graphs = [self._function(function) for function in self.functions]

    def _function(self, function: Function) -> Graph:
        graph = self._graph(function.operation.regions[0], None, function.arguments)
        graph.name = function.name
        terminator = graph.source.terminator
        if not terminator or not terminator.operation.name.endswith("return"):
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
            block.terminator = nodes.pop().source
            outputs = last.reads()
        for value in block.values.values():
            if value.shape is None and (type := value.source.type):
                value.dtype, value.shape = type.dtype, type.shape
        nodes[:0] = self._unread_constants(block)
        return Graph(inputs, nodes, outputs, list(block.captures.values()), source=block)

    def _unread_constants(self, block: Block) -> Iterator[Node]:
        """These become nodes, or nothing would see that the target lacks their dtype."""
        for literal in block.constants:
            value = block.values[literal.operation.results[0]]
            if not value.source.is_read:
                value.load, origin = None, Origin(literal.operation, (), {})
                op = unknown_op(literal.operation.name)
                origin.node = Node(
                    op, (), [value], {"literal": literal}, value.name, value.name, origin
                )
                yield origin.node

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
        name, start = operation.name, operation.start
        if not operation.has_grammar and name not in _HAS_SIGNATURE:
            return self._free_form_node(block, operation)
        operand_types, result_types = self._types.signature(operation)
        operands = [
            self._use(block, operand, type, start)
            for operand, type in zip(operation.operands, operand_types, strict=True)
        ]
        if name in ("tosa.const", "tosa.const_shape") and self._constant(block, operation):
            return None
        if name[:5] != "tosa." or name[5:] not in ROWS or operation.regions:
            return self._unknown_node(block, operation, operands, result_types, ())

        row = ROWS[name[5:]]
        is_variadic = name == "tosa.concat" and len(operands) > 1
        if (len(operands) != len(row.operands) and not is_variadic) or (
            len(result_types) != len(row.results)
        ):
            raise self.document.error(
                start,
                f"{name} has the wrong number of operands or results. {_TOSA_1}",
            )
        data: list[Value | None] = list(operands)
        constants: list[tuple[float, ...] | None] = [None] * len(operands)
        for position, slot in enumerate(row.operands):
            literal = slot.attribute and operands[position].load
            if isinstance(literal, Literal) and math.prod(literal.shape) <= _MAX_ATTRIBUTE_ELEMENTS:
                data[position], constants[position] = None, literal.numbers
                block.shared.setdefault((literal.type.text, literal.numbers), literal)
        texts = self._attributes(operation)
        # Both objects are cached for as long as the reader lives.
        key = (name, id(texts), id(result_types), *constants)
        if not (meaning := self._meanings.get(key)):
            try:
                meaning = interpret(name[5:], texts, constants, operand_types, result_types)
            except ValueError as error:
                raise self.document.error(start, f"{name} {error}. Correct it.") from error
            self._meanings[key] = meaning
        node = Node(meaning.op, data, (), meaning.attributes, meaning.fingerprint)
        return self._placed(block, node, Origin(operation, operands, texts), result_types)

    def _free_form_node(self, block: Block, operation: Operation) -> Node:
        names = operation.operands
        declared = [name for name in names if operation.regions and not block.find(name)]
        if declared:
            names = [name for name in names if block.find(name)]
        types: Sequence[Type | None] = [None] * len(names)
        if operation.name in _LISTS_OPERAND_TYPES:
            types = self._types.listed(*operation.types) if operation.types else ()
            if len(types) != len(names):
                raise self.document.expected(operation.end, "a type for each value")
        operands = [
            self._use(block, name, type, operation.start)
            for name, type in zip(names, types, strict=True)
        ]
        results = [None] * len(operation.results)
        return self._unknown_node(block, operation, operands, results, declared)

    def _unknown_node(
        self,
        block: Block,
        operation: Operation,
        operands: Sequence[Value],
        result_types: Sequence[Type | None],
        declared: Sequence[str],
    ) -> Node:
        name = "func.call" if operation.name == "call" else operation.name
        node = Node(unknown_op(name), operands, (), fingerprint=operation.start)
        if name == "func.call" and (
            callee := SYMBOL.search(self.document.text, operation.name_start, operation.end)
        ):
            node.attributes = {"callee": callee[1].strip('"')}
        if operation.regions:
            arguments = dict.fromkeys(declared)
            node.bodies = [
                self._graph(
                    region, block, arguments if region.arguments is None else region.arguments
                )
                for region in operation.regions
            ]
            _share_captures(node)
        return self._placed(block, node, Origin(operation, operands, {}), result_types)

    def _placed(
        self, block: Block, node: Node, origin: Origin, types: Sequence[Type | None]
    ) -> Node:
        operation = origin.operation
        names = operation.results or [f"%unnamed{operation.start}_{i}" for i in range(len(types))]
        node.results = [
            self._define(block, name, type, operation.start)
            for name, type in zip(names, types, strict=True)
        ]
        node.name, node.source, origin.node = names[0][1:] if names else "", origin, node
        return node

    def _constant(self, block: Block, operation: Operation) -> bool:
        """Define the operation's result as a constant, if its elements can be decoded."""
        document = self.document
        _, types = self._types.signature(operation)
        values = document.attributes(*operation.attributes).get("values")
        if not values or len(types) != 1 or operation.operands:
            raise document.error(operation.start, f"{operation.name} lacks its values. {_TOSA_1}")
        self._note_style(operation, values.is_keyword)
        literal = Literal.of(document, operation, (values.start, values.end), types[0])
        if not literal or not operation.results:
            return False
        self._define(block, operation.results[0], types[0], operation.start).load = literal
        block.constants.append(literal)
        return True

    def _attributes(self, operation: Operation) -> Mapping[str, str]:
        document = self.document
        text = document.text[operation.attributes[0] : operation.attributes[1]]
        if self.style is Style.GENERIC and not operation.is_generic:
            self.style = Style.CUSTOM
        if text not in self._attribute_texts:
            texts = {}
            for key, value in document.attributes(*operation.attributes).items():
                start, end = document.resolved((value.start, value.end))
                texts[key] = document.text[start:end].strip()
                if key in CATALOGUED:
                    self._note_style(operation, value.is_keyword)
            self._attribute_texts[text] = texts
        return self._attribute_texts[text]

    def _note_style(self, operation: Operation, is_keyword: bool) -> None:
        if not operation.is_generic:
            self.style = Style.KEYWORDS if is_keyword else Style.DICTIONARY


def _share_captures(node: Node) -> None:
    """Give every body a stand-in for all that any of them reads."""
    node.captures = list({outer: None for body in node.bodies for outer in body.source.captures})
    for body in node.bodies:
        own = body.source.captures
        body.captures = [
            own.get(outer) or Value(outer.name, outer.dtype, outer.shape, None, outer.source)
            for outer in node.captures
        ]
