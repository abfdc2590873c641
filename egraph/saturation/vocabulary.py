"""The numbers by which rules know dtypes, conversions, shapes, permutations, ops and plans."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from egraph.ir import KINDS, CastMode, DType, Node, Shape, Value
from egraph.saturation.geometry import Permutation, reshaped_to
from egraph.targets.rows import Change
from rules.language import IDENTITY, SATURATING

Key = TypeVar("Key", bound=Hashable)
Rows = dict[str, list[tuple[int, ...]]]

DTYPES = tuple(DType)
DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES)}
KIND_NUMBERS = {name: number for number, name in enumerate(KINDS)}

#: A step of a plan: the name of its table, then its columns.
Step = tuple[str, *tuple[int, ...]]
KEEP: Step = ("keep_step",)

#: A list of more operands than this is `joined` from two parts, and so is a plan for one.
_LONGEST_LIST = 16


class Numbering(Generic[Key]):
    """Numbers things in the order in which they are first seen."""

    def __init__(self, *first: Key) -> None:
        self.items = list(first)
        self._numbers = {key: number for number, key in enumerate(first)}

    def number(self, key: Key) -> int:
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self.items)
            self.items.append(key)
        return number


class Operator(NamedTuple):
    """One result of an op with all its attributes and shapes, in whatever dtypes."""

    #: A node that uses the op so. Its values matter only for their shapes.
    prototype: Node
    result: int


class Scope(NamedTuple):
    """Ops of two scopes are never merged."""

    #: The number of the graph.
    graph: int
    #: What no rule may change about the op, as the target's kernel would give another result.
    barred: tuple[Change, ...] = ()


def _fork_of(items: Sequence[object]) -> int | None:
    """Where a long list is cut. At a power of two, so that lists which start alike share parts."""
    return 1 << (len(items) - 1).bit_length() - 1 if len(items) > _LONGEST_LIST else None


def conversion_number(dtype: DType, mode: CastMode) -> int:
    return DTYPE_NUMBERS[dtype] + SATURATING * mode.saturates_fp8


def conversion_of(number: int, plain: CastMode) -> tuple[DType, CastMode]:
    mode = replace(plain, saturates_fp8=True) if number >= SATURATING else plain
    return DTYPES[number % SATURATING], mode


def converts_per_tensor(node: Node) -> bool:
    """Whether the node quantizes, dequantizes or rescales with one scale for all elements."""
    if node.op.kind.name not in ("quantize", "dequantize", "rescale"):
        return False
    scales = node.reads()[1:]
    # A scale for one block looks like any other of size 1, but must have its operand's rank.
    may_be_blocked = "variant" in node.attributes and node.op.kind.name != "rescale"
    is_scalar = all(v.shape == () or (v.shape == (1,) and not may_be_blocked) for v in scales)
    return bool(scales) and is_scalar and "axis" not in node.attributes


class Vocabulary:
    """Grows as the model is lifted, and as rules ask about new shapes and permutations."""

    def __init__(self) -> None:
        #: The facts that egglog has yet to be given.
        self.rows: Rows = defaultdict(list)
        self.shapes: Numbering[Shape | None] = Numbering()
        self.permutations: Numbering[Permutation] = Numbering(())
        self.operators: Numbering[Operator] = Numbering()
        self._plans: Numbering[tuple[Step, int]] = Numbering((KEEP, 0))
        self._lists: Numbering[tuple[Step, int]] = Numbering((("empty",), 0))
        self._prototypes: dict[Hashable, Node] = {}
        self.scopes: dict[Node, Scope] = {}
        self.rows["keep_step"].append((0, 0))

    def take_rows(self) -> Rows:
        rows, self.rows = self.rows, defaultdict(list)
        return rows

    def permutation(self, axes: Sequence[int]) -> int:
        moves = any(axis != position for position, axis in enumerate(axes))
        return self.permutations.number(tuple(axes)) if moves else IDENTITY

    def plan(self, steps: Sequence[Step]) -> int:
        """Plan 0 keeps every operand."""
        if fork := _fork_of(steps):
            left, right = self.plan(steps[:fork]), self.plan(steps[fork:])
            return self._link(self._plans, ("fork_step", left), right)
        rest = 0
        for step in reversed(steps):
            rest = self._link(self._plans, step, rest)
        return rest

    def operand_list(self, values: Sequence[int]) -> int:
        """List 0 is empty."""
        if fork := _fork_of(values):
            left, right = self.operand_list(values[:fork]), self.operand_list(values[fork:])
            return self._link(self._lists, ("joined_row", left), right)
        rest = 0
        for value in reversed(values):
            rest = self._link(self._lists, ("list_row", value), rest)
        return rest

    def _link(self, chains: Numbering[tuple[Step, int]], first: Step, rest: int) -> int:
        """The number of a plan or a list. A new one gets its row."""
        count = len(chains.items)
        number = chains.number((first, rest))
        if number == count:
            self.rows[first[0]].append((number, *first[1:], rest))
        return number

    def prototype(self, node: Node, scope: Scope) -> Node:
        """The first node of this scope that differs from `node` only in its values and dtypes."""
        values = (*node.operands, *node.results)
        # One scale for all elements works at any shape.
        shapeless = (values[0], node.result) if converts_per_tensor(node) else ()
        key = (
            scope,
            node.op,
            node.fingerprint,
            # By `==`, 0.0 would equal -0.0.
            repr(node.attributes) if node.attributes else "",
            tuple([(v.shape, v.estimate) if v and v not in shapeless else bool(v) for v in values]),
            reshaped_to(node),
            # One result cannot say what dtype the others have.
            node.signature.results if len(node.results) > 1 else None,
        )
        prototype = self._prototypes.setdefault(key, node)
        if prototype is node:
            self.scopes[node] = scope
        return prototype

    def prototype_like(self, node: Node, original: Node) -> Node:
        """The prototype of a node that a rule derives from another prototype."""
        return self.prototype(node, self.scopes[original])


def shaped(value: Value, shape: Shape | None) -> Value:
    return Value(value.name, value.dtype, shape)
