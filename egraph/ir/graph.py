"""The format-neutral graph. No stage changes one: each builds the next, sharing what it keeps."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from egraph.ir.catalogue import Kind, Role
from egraph.ir.dtypes import DType

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A string, so that importing the IR does not import NumPy.
Array: TypeAlias = "NDArray[Any]"

#: A size, the name of one (or an expression in names, such as `past + new`), or unknown.
Dim = int | str | None
Shape = tuple[Dim, ...]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor. A writer takes its name, dtype and shape from here, and the rest from `source`."""

    #: Without a `source` this is only a hint, which the writer makes unique.
    name: str
    dtype: DType
    #: None if even the rank is not proven. A size that is only estimated is text, such as "~64".
    shape: Shape | None
    #: Reads the elements of a constant that no caller can override. A constant has no node.
    load: Callable[[], Array] | None = None
    #: The format's own value, or None if castopt made this one.
    source: Any = None
    #: Where there is no `shape`: what an annotation or an unsure inference says. For costs only.
    estimate: Shape | None = None

    @property
    def likely_shape(self) -> Shape | None:
        return self.estimate if self.shape is None else self.shape

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        shape = self.shape
        if shape is None:
            return None
        sizes = tuple([size for size in shape if isinstance(size, int)])
        return sizes if len(sizes) == len(shape) else None

    def __repr__(self) -> str:
        return f"{self.name}:{self.dtype}{'' if self.shape is None else list(self.shape)}"


class Signature(NamedTuple):
    """The dtypes of one use of an op. None stands for an operand or result that is left out."""

    operands: tuple[DType | None, ...]
    results: tuple[DType | None, ...]
    accumulator: DType | None = None

    def __str__(self) -> str:
        operands, results = (" ".join(str(d) for d in side if d) for side in self[:2])
        accumulator = f" (accumulator {self.accumulator})" if self.accumulator else ""
        return f"{operands} -> {results}{accumulator}".strip()


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One operator of one format. Readers make each once, so ops compare by identity."""

    #: `onnx`, `tosa` or `aten`.
    dialect: str
    #: `Add`, `com.microsoft.Attention`; `add`; `add.Tensor`.
    name: str
    kind: Kind
    #: The ONNX opset that the model imports for the op's domain.
    version: int = 0
    #: A type variable for each operand and result. Those that share one share a dtype, and the
    #: last one repeats. "" marks a dtype that must stay as it is.
    operand_variables: tuple[str, ...] = ("",)
    result_variables: tuple[str, ...] = ("",)
    #: What the format allows a variable to be, on any target. One that is absent can be anything.
    allowed: Mapping[str, frozenset[DType]] = field(default_factory=dict)
    #: Whether an integer result that overflows is defined, by wrapping.
    wraps: bool = True
    #: One of the catalogue's `FORMS`, if this use of the op has one.
    form: str = ""

    def operand_variable(self, position: int) -> str:
        return self.operand_variables[min(position, len(self.operand_variables) - 1)]

    def result_variable(self, position: int) -> str:
        return self.result_variables[min(position, len(self.result_variables) - 1)]

    @property
    def data_variable(self) -> str:
        """The variable of the elements that the op works on, unlike its indices or conditions."""
        if self.kind.role in (Role.COMPARISON, Role.SHAPE):
            return self.operand_variables[0]
        return self.result_variables[0]

    def is_setting(self, position: int) -> bool:
        """Whether the operand is a shape, axes or the like, which ONNX can write only in i64.

        A constant there is an attribute in all but name, so a target need not hold its dtype.
        """
        variable = self.operand_variable(position)
        is_fixed = not variable or self.allowed.get(variable) == frozenset([DType.I64])
        return is_fixed and self.dialect == "onnx" and self.kind.role is not Role.OPAQUE

    def admits(self, signature: Signature) -> bool:
        """Whether the format can write this op with these dtypes."""
        return _admits(self, signature)

    def __repr__(self) -> str:
        return f"{self.dialect}.{self.name}"


@lru_cache(maxsize=1 << 14)
def _admits(op: Op, signature: Signature) -> bool:
    sides = ((op.operand_variable, signature.operands), (op.result_variable, signature.results))
    return all(
        dtype in op.allowed.get(variable(position), (dtype,))
        for variable, dtypes in sides
        for position, dtype in enumerate(dtypes)
        if dtype
    )


@dataclass(eq=False, slots=True)
class Node:
    """One use of an op.

    A writer starts from `source`, makes every dtype that it writes (in attributes, zero points and
    fill values) follow the operands and results here, and rewrites whichever of `attributes`
    differ from those that were read. A node without a `source` has only its data operands, and the
    writer adds what else its format needs.
    """

    op: Op
    #: In the format's order. None where an operand is left out, or was moved into `attributes`,
    #: as a reader does with each constant operand that a catalogue attribute stands for.
    operands: Sequence[Value | None]
    results: Sequence[Value | None]
    #: See the catalogue. Every value is hashable.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: Equal for two nodes of one op only if all that `source` adds to their meaning is equal.
    fingerprint: Hashable = None
    name: str = ""
    #: The format's own node, of which this one is a version.
    source: Any = None
    #: For a node without a `source`: the format's node whose location and metadata it takes.
    serves: Any = None
    #: A node with bodies is opaque.
    bodies: Sequence[Graph] = ()
    #: The values of the enclosing graph that the bodies read.
    captures: Sequence[Value] = ()

    @property
    def signature(self) -> Signature:
        operands = tuple([value.dtype if value else None for value in self.operands])
        results = tuple([value.dtype if value else None for value in self.results])
        # Twice as fast as the constructor, and every pass asks for it.
        return tuple.__new__(Signature, (operands, results, self.attributes.get("accumulator")))

    @property
    def result(self) -> Value:
        """The first result that is not left out."""
        return self.results[0] or next(value for value in self.results if value)

    def reads(self) -> list[Value]:
        return [*filter(None, self.operands), *self.captures]

    def held_constants(self, dtypes: Container[DType]) -> list[Value]:
        """The constants of these dtypes that it reads as tensors, which a target must hold."""
        return [
            value
            for at, value in enumerate((*self.operands, *self.captures))
            if value and value.load and value.dtype in dtypes
            if at >= len(self.operands) or not self.op.is_setting(at)
        ]

    def data_positions(self) -> list[int]:
        """Where the operands are that have the op's data variable."""
        op, data = self.op, self.op.data_variable
        return [
            position
            for position, value in enumerate(self.operands)
            if value and data and op.operand_variable(position) == data
        ]


@dataclass(eq=False, slots=True)
class Graph:
    """A model's main graph, a function, or the body of a node. No two graphs share a value."""

    inputs: Sequence[Value]
    #: Producers come before their readers.
    nodes: Sequence[Node]
    outputs: Sequence[Value]
    #: In a body: a stand-in for each of its node's `captures`, in the same order.
    captures: Sequence[Value] = ()
    #: Values that must stay, with their names, dtypes and rounding, though they are no outputs.
    kept: Sequence[Value] = ()
    name: str = ""
    source: Any = None


def walk(graphs: Iterable[Graph]) -> Iterator[Graph]:
    """Each graph, followed by the bodies inside it."""
    for graph in graphs:
        yield graph
        for node in graph.nodes:
            if node.bodies:
                yield from walk(node.bodies)
