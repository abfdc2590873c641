"""From graphs back to text. What has not changed is copied from the input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from egraph.formats.tosa import emit
from egraph.formats.tosa.edits import Edit, Piece, Resources, splice
from egraph.formats.tosa.literals import Literal, format_dense, takes_hex
from egraph.formats.tosa.ops import ROWS, Slot, pinned_op
from egraph.formats.tosa.reader import Block, Reader
from egraph.formats.tosa.syntax import USE, Operation
from egraph.formats.tosa.tensor_types import ELEMENTS, Type, shape_type, tensor_type
from egraph.ir import DType, Graph, Node, Role, Trait, Value, walk
from egraph.ir.edit import origin_of
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype


def edits_for(reader: Reader, graphs: Sequence[Graph]) -> list[Edit]:
    document, resources = reader.document, Resources(reader.document)
    edits: list[Edit] = []
    for function, old, new in zip(reader.functions, reader.graphs, graphs, strict=True):
        if [*old.inputs, *old.nodes, *old.outputs] != [*new.inputs, *new.nodes, *new.outputs]:
            edits.append(_BlockWriter(reader, resources, old, None).write(new, ()))
        edits += [
            (span, [tensor_type(was.shape, ELEMENTS[now.dtype]).text])
            for spans, before, after in (
                (function.arguments.values(), old.inputs, new.inputs),
                (function.repeated_types, old.inputs, new.inputs),
                (function.result_types, old.outputs, new.outputs),
            )
            for span, was, now in zip(spans, before, after, strict=False)
            if now.dtype is not was.dtype
        ]
    if edits and document.blob_list:
        edits.append(resources.edit(document.blob_list, edits))
    return edits


class SSAValue(NamedTuple):
    """A value's name and type in the output."""

    name: str
    type: Type


def _type_of(value: Value, like: Type | None) -> Type:
    """`like` if it fits the value. If not, it still gives the element of an opaque dtype."""
    if like and like.dtype is value.dtype and like.shape == value.shape:
        return like
    return tensor_type(value.shape, ELEMENTS.get(value.dtype, like.element if like else "none"))


class _BlockWriter:
    """Constants are defined at the top of the block that reads them, and only if it does."""

    def __init__(
        self, reader: Reader, resources: Resources, old: Graph, parent: _BlockWriter | None
    ) -> None:
        self._reader, self._resources, self._old, self._parent = reader, resources, old, parent
        self._document = reader.document
        self._block: Block = old.source
        # An op can move ahead of a body, which must not then define the same name.
        _, *bodies = walk([old])
        self._claimed = {name for body in bodies for name in body.source.defined}
        self._claimed.update(value.source.name for value in old.inputs)
        self._names: emit.Names = (
            parent._names if parent else emit.Names([*self._claimed, *self._block.defined], "%")
        )
        self._promised: dict[Value, str] = {}
        self._values: dict[Value, SSAValue] = {}
        #: The name that each constant of the input has in the output, once something reads it.
        self._literals = dict.fromkeys(self._block.constants.values(), "")
        self._shared: dict[tuple[str, tuple[float, ...]], SSAValue] = {}
        self._constants: list[Piece] = []
        self._ops: list[Piece] = []
        last = self._block.region.operations[-1:]
        lead = self._document.text[last[0].lead : last[0].start] if last else ""
        self._newline = "\n" + lead.rpartition("\n")[2]

    def write(self, graph: Graph, captures: Sequence[SSAValue]) -> Edit:
        self._values.update(zip(graph.captures, captures, strict=True))
        for old, new in zip(self._old.inputs, graph.inputs, strict=True):
            self._values[new] = SSAValue(old.source.name, _type_of(new, old.source.type))
        # These have first call on their names.
        for value in (*graph.kept, *graph.outputs):
            if not value.load and value not in self._values:
                self._promised[value] = self._name(value)
        for node in graph.nodes:
            original = self._reader.originals.get(node.source)
            if original and (node.op.name not in ROWS or node.op.kind.role is Role.OPAQUE):
                self._write_unknown(node, original)
            else:
                self._write_known(node, original)
        for value in graph.kept:
            self._use(value)
        if terminator := self._block.terminator:
            self._write_unknown(Node(terminator.op, graph.outputs, ()), terminator)
        kept: list[Piece] = []
        for literal, name in self._literals.items():
            if name:
                kept += self._copied(literal.operation, [SSAValue(name, literal.type)])
        return (
            self._block.region.start,
            self._block.region.end,
        ), kept + self._constants + self._ops

    def _write_known(self, node: Node, original: Node | None) -> None:
        operands = list(self._operands(node, node is original))
        likes = [x.source.type for x in original.results if x] if original else [None]
        if node.result.dtype is DType.OPAQUE and node.op.kind.role is Role.LAYOUT:
            likes = [operands[node.data_positions()[0]].type]
        results, names = self._define(node, likes), [operand.name for operand in operands]
        operation = origin.operation if (origin := origin_of(node)) else None
        if node is original and operation and names == operation.operands:
            self._ops += self._copied(operation, results)
            return
        if original and operation:
            listed, name = ", ".join(names), operation.name
            call = f'"{name}"({listed})' if operation.is_generic else f"{name} {listed}"
            self._ops += (self._head(operation, results), call, *self._attributes(node, original))
        else:
            style = self._reader.style
            call = emit.new_head(style, node.op.name, names, emit.new_attributes(node, style))
            self._ops.append(f"{self._newline}{results[0].name} = {call}")
        types = emit.signature([x.type for x in operands], [x.type for x in results])
        self._ops.append(f": {types}{operation.location if operation else ''}")

    def _operands(self, node: Node, is_unchanged: bool) -> Iterator[SSAValue]:
        name, values, dtype = node.op.name, node.operands, node.result.dtype
        if name == "pad" and not node.source:
            x, *given = node.reads()
            fill = np.array([node.attributes.get("fill", 0)]).astype(numpy_dtype(dtype))
            values = [x, None, *(given or [Value("fill", dtype, (1,), lambda: fill)])]
        slots = ROWS[name].operands if name in ROWS else ()
        for position, (value, slot) in enumerate(zip_longest(values, slots)):
            if not value:
                yield self._restored(node, position, slot)
            else:
                yield self._use(value if is_unchanged else self._ranked(node, position, value))

    def _restored(self, node: Node, position: int, slot: Slot) -> SSAValue:
        """An operand that the node has as an attribute, or leaves out because it is zero."""
        if (sizes := emit.shape_operand(slot.attribute, node)) is not None:
            return self._shared_constant(slot.attribute, shape_type(len(sizes)), sizes)
        written = node.source and node.source.operands[position]
        dtype = written.dtype if written else DType.I8
        if slot.variable and node.op.data_variable:
            # The weight's zero point follows operand 1 even where both share a variable.
            followed = {"input_zp": node.operands[0], "output_zp": node.result}
            dtype = (followed.get(slot.attribute) or node.reads()[1]).dtype
        if written and written.dtype is dtype:
            return self._use(written)
        return self._shared_constant("zero", tensor_type((1,), ELEMENTS[dtype]), (0,))

    def _ranked(self, node: Node, position: int, value: Value) -> Value:
        """TOSA broadcasts only between equal ranks, and pads with a tensor of shape [1]."""
        if (shape := value.shape) is None:
            return value
        if node.op.name == "pad" and position == 2:
            shape = (1,)
        elif Trait.ELEMENTWISE in node.op.kind.traits and node.op.name != "rescale":
            shape = (1,) * (len(node.result.shape or ()) - len(shape)) + shape
        if shape == value.shape:
            return value
        ranked = Value(value.name, value.dtype, shape, value.load)
        if not value.load:
            sizes = {"shape": [size if isinstance(size, int) else -1 for size in shape]}
            op = pinned_op("reshape", "reshape")
            self._write_known(Node(op, [value], [ranked], sizes, serves=origin_of(node)), None)
        return ranked

    def _attributes(self, node: Node, original: Node) -> list[Piece]:
        document, (start, end) = self._document, node.source.operation.attributes
        edits: list[Edit] = []
        if node.result.dtype is not original.result.dtype or node.attributes != original.attributes:
            for key, span in document.attributes(start, end).items():
                if (value := emit.attribute(key, node, document.is_keyword(span))) is not None:
                    edits.append((span, [value]))
        return ["" if document.text[start].isspace() else " ", *splice(start, end, edits)]

    def _write_unknown(self, node: Node, original: Node) -> None:
        operation, were = original.source.operation, original.source.operands
        pairs = zip(node.reads(), original.reads(), strict=True)
        read = [self._as_before(new, old) for new, old in pairs]
        operands, captures = read[: len(were)], read[len(were) :]
        names = {old.source.name: new.name for old, new in zip(were, operands, strict=True)}
        edits = [
            _BlockWriter(self._reader, self._resources, old, self).write(body, captures)
            for old, body in zip(original.bodies, node.bodies, strict=True)
        ]
        if operation.types and node.signature.operands != original.signature.operands:
            # Only a function's outputs change their dtype.
            listed = ", ".join(operand.type.text for operand in operands)
            types = f"({listed}) -> ()" if operation.is_generic else listed
            edits.append((operation.types, [types]))

        def renamed(start: int, end: int) -> str:
            text = self._document.text[start:end]
            return USE.sub(lambda use: names.get(use[0].removesuffix("#0"), use[0]), text)

        results = self._define(node, [value.source.type for value in original.results if value])
        self._ops.append(self._head(operation, results))
        self._ops += splice(operation.name_start, operation.end, edits, renamed if names else slice)

    def _as_before(self, new: Value, old: Value) -> SSAValue:
        """An op that is copied states its operands' shapes, which an equal value may know more
        or less of."""
        name, type = current = self._use(new)
        if type.shape == old.shape:
            return current
        cast = SSAValue(self._names.fresh(new.name), tensor_type(old.shape, type.element))
        self._ops.append(
            f"{self._newline}{cast.name} = tensor.cast {name} : {type.text} to {cast.type.text}"
        )
        return cast

    def _head(self, operation: Operation, results: Sequence[SSAValue]) -> str:
        """What comes before the name of an op of the input: its comments, indent and results."""
        lead = self._document.text[operation.lead : operation.start]
        names = ", ".join([result.name for result in results])
        return (lead if "\n" in lead else self._newline) + (names and f"{names} = ")

    def _copied(self, operation: Operation, results: Sequence[SSAValue]) -> Sequence[Piece]:
        return self._head(operation, results), slice(operation.name_start, operation.end)

    def _define(self, node: Node, likes: Sequence[Type | None]) -> list[SSAValue]:
        for value, like in zip(filter(None, node.results), likes, strict=True):
            self._values[value] = SSAValue(self._name(value), _type_of(value, like))
        return [self._values[value] for value in node.results if value]

    def _name(self, value: Value) -> str:
        if value in self._promised:
            return self._promised[value]
        return self._claim(value.source.name) if value.source else self._names.fresh(value.name)

    def _claim(self, name: str) -> str:
        if name in self._claimed or "#" in name:
            return self._names.fresh(name[1:])
        self._claimed.add(name)
        return name

    def _use(self, value: Value) -> SSAValue:
        if value not in self._values and (load := value.load):
            type = _type_of(value, load.type if isinstance(load, Literal) else None)
            kept = isinstance(load, Literal) and type is load.type and self._keep(load)
            self._values[value] = kept or self._new_constant(value.name, type, load)
        return self._values[value]

    def _keep(self, literal: Literal) -> SSAValue | None:
        if literal not in self._literals:
            return self._parent._keep(literal) if self._parent else None
        if not self._literals[literal]:
            self._literals[literal] = self._claim(literal.operation.results[0])
        return SSAValue(self._literals[literal], literal.type)

    def _shared_constant(self, hint: str, type: Type, numbers: tuple[int, ...]) -> SSAValue:
        """A shape or a zero point, of which the block needs only one."""
        key = (type.text, numbers)
        if key not in self._shared:
            array = np.array(
                numbers, numpy_dtype(type.dtype if type.dtype.is_numeric else DType.I64)
            )
            kept = key in self._block.shared and self._keep(self._block.shared[key])
            self._shared[key] = kept or self._new_constant(hint, type, lambda: array)
        return self._shared[key]

    def _new_constant(self, hint: str, type: Type, load: Callable[[], Array]) -> SSAValue:
        name, shape = self._names.fresh(hint), [n for n in type.shape or () if isinstance(n, int)]
        op, dtype, stored = "const", type.dtype, type
        if dtype is DType.OPAQUE:
            op, dtype, stored = "const_shape", DType.I64, tensor_type(type.shape, "index")
        # A closure over `self` would make a cycle, which holds the weights until a collection.
        start, style = f"{self._newline}{name} = ", self._reader.style

        def text(elements: str) -> str:
            head = emit.new_head(style, op, (), {"values": f"{elements} : {stored.text}"})
            return f"{start}{head}: () -> {type.text}"

        if self._document.blobs and op == "const" and takes_hex(dtype, shape):
            resource = self._resources.add(f"castopt_{name[1:]}", numpy_dtype(dtype).itemsize, load)
            self._constants.append(text(f"dense_resource<{resource}>"))
        else:
            self._constants.append(lambda: text(format_dense(load().reshape(shape), dtype)))
        return SSAValue(name, type)
