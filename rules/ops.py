"""Ops as rules see them, and what a rule may ask about the model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from egraph.ir import DType, Node, Program, Shape, Value
from egraph.ir.edit import in_dtypes, retyped, version_of
from egraph.ir.geometry import Permutation, reshaped_to
from egraph.ir.graph import Signature
from egraph.ir.inference import TermTypeError, can_infer, infer_shape, may_be_equal
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Variant

from .terms import NotApplicableError, Tensor, applied, exactly, reshaped, transposed


@dataclass(frozen=True, eq=False)
class Op:
    """One result of an op, with its attributes and the dtypes and shapes that it is used on."""

    #: A node that uses the op so. Its values matter only for their types.
    node: Node
    index: int = 0
    #: The number of its graph, as the ops of two graphs must not merge.
    graph: int = 0
    #: `dtype` or `layout`, if a kernel would give another result after a change to that.
    fixed: tuple[str, ...] = ()
    #: A number of its own, if a target fuses it with others. Two patterns must not share an op.
    pattern: int = 0
    _retyped: dict[tuple[DType, ...], Op] = field(default_factory=dict, init=False, repr=False)

    @property
    def kind(self) -> str:
        return self.node.op.kind.name

    @property
    def arity(self) -> int:
        return len(self.node.reads())

    @property
    def result(self) -> Value:
        return self.node.results[self.index] or self.node.result

    @property
    def key(self) -> Hashable:
        """Equal for two ops that give the same results on the same operands, `index` aside."""
        node = self.node
        return (
            self.graph,
            self.fixed,
            self.pattern,
            node.op,
            node.fingerprint,
            reshaped_to(node),
            # By `==`, 0.0 would equal -0.0.
            repr(node.attributes) if node.attributes else "",
            *[v and (v.dtype, v.shape, v.estimate) for v in (*node.operands, *node.results)],
        )

    @property
    def move(self) -> tuple[Callable[[Any, Tensor], Tensor], Any] | None:
        """If it is a transpose or a reshape: that constructor, and its permutation or shape."""
        if "layout" in self.fixed:
            return None
        if "perm" in self.node.attributes:
            return transposed, self.node.attributes["perm"]
        shape = reshaped_to(self.node)
        return None if shape is None else (reshaped, shape)

    def __call__(self, *operands: Tensor | Sequence[Tensor]) -> Tensor:
        return applied(self, *operands)

    def like(self, node: Node) -> Op:
        return Op(node, self.index, self.graph, self.fixed, self.pattern)

    def with_attributes(self, **attributes: object) -> Op:
        return self.like(replace(self.node, attributes={**self.node.attributes, **attributes}))

    def in_dtypes(self, signature: Signature) -> Op:
        return self.like(in_dtypes(self.node, signature))

    def on(self, dtypes: Sequence[DType], shapes: Sequence[Shape | None]) -> Op:
        """The same op on operands of other types, from which those of its results follow."""
        own = self.node.reads()
        if len(own) != len(dtypes):
            raise TermTypeError(f"{self.node.op.name} has {len(own)} operands, not {len(dtypes)}")
        op = self if [value.dtype for value in own] == dtypes else self._on_dtypes(tuple(dtypes))
        return op if [value.shape for value in own] == shapes else op._on_shapes(shapes)

    def _on_dtypes(self, dtypes: tuple[DType, ...]) -> Op:
        if dtypes not in self._retyped:
            node = self.node
            present = [at for at, value in enumerate(node.operands) if value]
            chosen = dict(zip(map(node.op.operand_variable, present), dtypes, strict=True))
            signature = retyped(node.op, node.signature, chosen.get)
            if tuple(filter(None, signature.operands)) != dtypes:
                raise TermTypeError(f"{node.op.name} is not defined on {list(dtypes)}")
            self._retyped[dtypes] = self.in_dtypes(signature)
        return self._retyped[dtypes]

    def _on_shapes(self, shapes: Sequence[Shape | None]) -> Op:
        node, given = self.node, iter(shapes)
        if len(node.results) > 1 or not can_infer(self.kind, node.attributes):
            reason = f"the shape of {node.op.name} on operands of other shapes is not known"
            is_alike = all(map(may_be_equal, shapes, [value.shape for value in node.reads()]))
            raise NotApplicableError(reason) if is_alike else TermTypeError(reason)
        operands = [value and with_shape(value, next(given)) for value in node.operands]
        result = with_shape(node.result, infer_shape(self.kind, node.attributes, shapes))
        return self.like(version_of(node, operands, [result]))


def with_shape(value: Value, shape: Shape | None) -> Value:
    return value if shape == value.shape else Value(value.name, value.dtype, shape)


@dataclass(frozen=True, eq=False)
class Original:
    """An op as the model has it or as a rule first makes it, with what is proven of it there."""

    op: Op
    sets: Mapping[Value, ValueSet]
    is_legal: bool
    #: The other dtypes in which it gives the same result, and is worth a try.
    variants: Sequence[Variant] = ()
    #: The transposes of the model that could move down past it, and gain by that.
    sinking: Sequence[Permutation] = ()

    @property
    def arity(self) -> int:
        """Any further operand of a cast or a move only says which one it is."""
        is_unary = self.op.kind == "cast" or (self.op.move and self.op.node.attributes)
        return 1 if is_unary else self.op.arity

    def __call__(self, *operands: Tensor | Sequence[Tensor]) -> Tensor:
        return applied(self.op, *operands)

    def in_dtypes(self, signature: Signature, operands: Sequence[Tensor]) -> Tensor:
        if (move := self.op.move) and self.op.node.attributes:
            return move[0](move[1], operands[0])
        return exactly(self.op.in_dtypes(signature), operands)


class Context(Protocol):
    """The model and its targets, as far as a rule may know them."""

    program: Program
    may_reorder_sums: bool
    #: Whether some target runs what it lacks on a host.
    has_fallback: bool
    #: Whether some target has costs of its own, which may turn on shapes.
    prices_shapes: bool

    def lacks(self, node: Node) -> bool:
        """Whether some target has no kernel for the node, or only its host has."""

    def has_kernels(self, kinds: Sequence[str], dtype: DType) -> bool:
        """Whether some target has all these ops of two operands in this dtype."""

    def detours(self, source: DType, end: DType) -> Sequence[DType]:
        """If some target lacks this cast, the first steps that could lead to its end."""

    def lacks_only(self, *nodes: Node) -> bool:
        """Whether the runtime deletes these conversions itself, and then runs the model."""
