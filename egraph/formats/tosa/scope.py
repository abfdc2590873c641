"""The names and constants of one block of the output."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from egraph.formats.tosa.constants import ConstantWriter, Piece
from egraph.formats.tosa.emit import Names
from egraph.formats.tosa.literals import Literal
from egraph.formats.tosa.reader import Block
from egraph.formats.tosa.syntax import Operation
from egraph.formats.tosa.tensor_types import ELEMENTS, Type, tensor_type
from egraph.ir import DType, Graph, Value, walk
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype


class SSAValue(NamedTuple):
    """A value's name and type in the output."""

    name: str
    type: Type


def type_of(value: Value, like: Type | None) -> Type:
    """`like` if it fits the value. If not, it still gives the element of an opaque dtype."""
    if like and like.dtype is value.dtype and like.shape == value.shape:
        return like
    if value.dtype in ELEMENTS:
        return tensor_type(value.shape, ELEMENTS[value.dtype])
    return tensor_type(value.shape, like.element if like else "none")


class Scope:
    """Constants are defined at the top of the block that reads them, and only if it does."""

    def __init__(
        self, old: Graph, parent: Scope | None, names: Names, constants: ConstantWriter
    ) -> None:
        self.block: Block = old.source
        self.names = names
        self.values: dict[Value, SSAValue] = {}
        self._parent = parent
        self._constants = constants
        self._text = constants.document.text
        self._literals: dict[Literal, str] = dict.fromkeys(self.block.constants, "")
        self._shared: dict[tuple[str, tuple[float, ...]], SSAValue] = {}
        self._new: list[Piece] = []
        self._promised: dict[Value, str] = {}
        # An op can move ahead of a body, which must not then define the same name.
        bodies = walk(body for node in old.nodes for body in node.bodies)
        self._claimed = {name for body in bodies for name in body.source.defined}
        self._claimed.update(value.source.name for value in old.inputs)
        last = self.block.region.operations[-1:]
        lead = self._text[last[0].lead : last[0].start] if last else ""
        self.newline = "\n" + lead.rpartition("\n")[2]

    def promise(self, value: Value) -> None:
        """Give a value first call on its name."""
        if not value.load and value not in self.values:
            self._promised[value] = self.name(value)

    def name(self, value: Value) -> str:
        if value in self._promised:
            return self._promised[value]
        return self._claim(value.source.name) if value.source else self.names.fresh(value.name)

    def use(self, value: Value) -> SSAValue:
        if value not in self.values and (load := value.load):
            type = type_of(value, load.type if isinstance(load, Literal) else None)
            kept = isinstance(load, Literal) and type is load.type and self._keep(load)
            self.values[value] = kept or self.constant(value.name, type, load)
        return self.values[value]

    def constant(self, hint: str, type: Type, load: Callable[[], Array]) -> SSAValue:
        name = self.names.fresh(hint)
        self._new += (self.newline, self._constants.definition(name, type, load))
        return SSAValue(name, type)

    def shared(self, hint: str, type: Type, numbers: tuple[int, ...]) -> SSAValue:
        """A shape or a zero point, of which the block needs only one."""
        key = (type.text, numbers)
        if key not in self._shared:
            dtype = numpy_dtype(type.dtype if type.dtype.is_numeric else DType.I64)
            kept = key in self.block.shared and self._keep(self.block.shared[key])
            self._shared[key] = kept or self.constant(hint, type, lambda: np.array(numbers, dtype))
        return self._shared[key]

    def lead(self, operation: Operation) -> str:
        """What comes before an op of the input: its comments and indentation."""
        lead = self._text[operation.lead : operation.start]
        return lead if "\n" in lead else self.newline

    def definitions(self) -> list[Piece]:
        pieces: list[Piece] = []
        for literal, name in self._literals.items():
            if name:
                operation = literal.operation
                head = f"{self.lead(operation)}{name} = "
                pieces += (head, slice(operation.name_start, operation.end))
        return pieces + self._new

    def _claim(self, name: str) -> str:
        if name in self._claimed or "#" in name:
            return self.names.fresh(name[1:])
        self._claimed.add(name)
        return name

    def _keep(self, literal: Literal) -> SSAValue | None:
        if literal not in self._literals:
            return self._parent._keep(literal) if self._parent else None
        if not self._literals[literal]:
            self._literals[literal] = self._claim(literal.operation.results[0])
        return SSAValue(self._literals[literal], literal.type)
