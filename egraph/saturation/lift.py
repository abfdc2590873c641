"""Graphs as rows, from which egglog builds the terms."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

from egraph.ir import NUMERIC, DType, Graph, Node, Signature, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import converts_per_tensor, has_effects
from egraph.ir.geometry import Permutation, invert
from egraph.numerics.values import ValueSet
from egraph.passes.prepare import MOST_OPERANDS, Prepared, value_sets
from egraph.rules import terms
from egraph.rules.ops import Op, Original
from egraph.rules.permuting import permuted
from egraph.rules.terms import Conversion, Elements
from egraph.saturation.numbering import Numbering
from egraph.saturation.sinking import sinking_transposes
from egraph.saturation.variants import VariantSearch
from egraph.targets import Verdict
from egraph.targets.departures import departs
from egraph.targets.rows import Change
from egraph.targets.runtime_patterns import fused_nodes
from egraph.targets.support import Leaving, cast_signature

#: Equal constants of up to this many elements become one, so that their readers can too.
_MERGED_CONSTANT = 16


class Lifted:
    """A model as rows, what finds its nodes again in the e-graph, and the rules' `Context`."""

    def __init__(self, prepared: Prepared) -> None:
        self.program, self.graphs = prepared.program, prepared.graphs
        self.support = prepared.support
        #: The nodes that stay outside the e-graph. Their operands are roots, their results leaves.
        self.pinned: set[Node] = set()
        self._fused: set[Node] = set()
        for graph in walk(self.graphs):
            self._pin(graph)
        self.sets = value_sets(prepared, self.pinned)
        self.may_reorder_sums = prepared.options.numerics.drops_roundings
        self.has_fallback = self.support.has_fallback
        self.prices_shapes = any(target.cost for target in self.support.targets)
        self.numbering = Numbering()
        cast = self.program.op("cast")
        assert cast
        self._cast = cast
        self.variants = VariantSearch(self.support, self.sets, cast)
        #: The first value of each number, and the number of each value.
        self.values: list[Value] = []
        self.numbers: dict[Value, int] = {}
        #: By constructor: a value's number, then the constructor's arguments.
        self.rows: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        #: The constructor and the number that each other node has, but for an identity.
        self.heads: dict[Node, tuple[str, int]] = {}
        self.roots: list[Value] = []
        #: The numbers of the values that only pinned nodes touch. No rule could match one, so
        #: egglog does not get them, and each is a class of its own.
        self.untouched: list[int] = []
        self.made_constants: dict[Hashable, Value] = {}

        self._constants: dict[Hashable, int] = {}
        self._unmergeable: set[Value] = set()
        self._originals: dict[Hashable, Original] = {}
        self._detours: dict[tuple[DType, DType], list[DType]] = {}
        self._elements: dict[tuple[DType, int], int] = {}

    def add_rows(self) -> None:
        for number, graph in enumerate(walk(self.graphs)):
            self._add_graph(graph, number)

    def op_of(self, node: Node, graph: int = 0) -> Op:
        """With the changes that some kernel of the node would show in its result."""
        fixed: tuple[Change, ...] = ("layout",) if node in self.support.fixed_layout else ()
        targets = self.support.targets
        if any(target.has_departures(node.op) for target in targets):
            own, variants = node.signature, [each.signature for each in self.variants.of(node)]
            signatures: dict[Change, list[Signature]] = {"dtype": [own], "layout": [own, *variants]}
            fixed = tuple(
                change
                for change, uses in signatures.items()
                if change in fixed
                or any(departs(targets, node, s, self.sets, change) for s in uses)
            )
        return Op(node, 0, graph, fixed)

    def original_of(self, op: Op, sinking: Sequence[Permutation] = ()) -> Original | None:
        """None where no rule would have a use for it."""
        variants, is_legal = self.variants.of(op.node), not self.variants.needs_variant(op.node)
        if is_legal and not (variants or sinking):
            return None
        # A rule may read the integer constants of an illegal op.
        read = () if is_legal else [v for v in op.node.reads() if v.load and v.dtype.is_integer]
        # Nodes share a list of variants only if their values have the same sets.
        key = op.key, op.index, id(variants) if variants or not is_legal else 0, *sinking, *read
        if key not in self._originals:
            self._originals[key] = Original(op, self.sets, is_legal, variants, sinking)
        return self._originals[key]

    def made_constant(self, constant: Value) -> Value:
        """The first that a rule made with these elements."""
        assert constant.load
        key = constant.dtype, constant.shape, constant.load().tobytes()
        if key not in self.made_constants:
            self.made_constants[key] = constant
            self.sets[constant] = ValueSet.of_array(constant.load(), constant.dtype)
        return self.made_constants[key]

    def lacks(self, node: Node) -> bool:
        return self.support.lacks(node)

    def has_kernels(self, kinds: Sequence[str], dtype: DType) -> bool:
        ops, signature = list(map(self.program.op, kinds)), Signature((dtype, dtype), (dtype,))
        return any(
            all(op and target.judge(op, signature) is Verdict.LEGAL for op in ops)
            for target in self.support.targets
        )

    def detours(self, source: DType, end: DType) -> Sequence[DType]:
        if (source, end) not in self._detours:
            found: dict[DType, None] = {}
            for target in self.support.targets:

                def has(a: DType, b: DType, target: Any = target) -> bool:
                    return a is b or self.support.permits(target, self._cast, cast_signature(a, b))

                for middle in () if has(source, end) else NUMERIC:
                    is_step = middle is not source and has(source, middle)
                    if is_step and any(has(middle, last) and has(last, end) for last in NUMERIC):
                        found[middle] = None
            self._detours[source, end] = list(found)
        return self._detours[source, end]

    def lacks_only(self, *nodes: Node) -> bool:
        support = self.support
        lacking = [
            (node.op, signature) for node, signature in support.lacking.items() if node.source
        ]
        return (
            Leaving.WIDENED in support.leaving
            and all(target.fuses_quantized for target in support.targets)
            and len(lacking) == len(nodes)
            and set(lacking) == {(node.op, node.signature) for node in nodes}
        )

    def _pin(self, graph: Graph) -> None:
        lacking = self.support.lacking
        # Nothing fuses with a conversion that has no kernel.
        nodes = [n for n in graph.nodes if not (n in lacking and n.op.kind.name in QDQ_KINDS)]
        fused = fused_nodes(replace(graph, nodes=nodes), self.support.targets) - lacking.keys()
        self._fused |= fused
        for node in graph.nodes:
            # Fusion changes the bits of floats. A pattern of integers may take another layout.
            is_float = node in fused and any(v.dtype.is_float for v in (*node.reads(), node.result))
            is_left = is_float or node in self.support.left_to_runtime
            is_unusual = not any(node.results) or len(node.operands) > MOST_OPERANDS
            if is_left or is_unusual or has_effects(node):
                self.pinned.add(node)

    def _add_graph(self, graph: Graph, number: int) -> None:
        self._constants.clear()
        self._unmergeable = {*graph.outputs, *graph.kept, *graph.captures}
        ops: dict[Node, Op] = {}
        roots: list[Value] = []
        leaves: list[Value] = []
        for node in graph.nodes:
            if node in self.pinned:
                roots += node.reads()
                leaves += filter(None, node.results)
            else:
                ops[node] = self.op_of(node, number)
                if node in self._fused:
                    ops[node] = replace(ops[node], pattern=len(ops))
                self._add_node(ops[node])
        roots += [*graph.outputs, *graph.kept]
        self.roots += roots
        for value in (*roots, *leaves):
            if value not in self.numbers:
                self.numbers[value] = len(self.values)
                self.untouched.append(len(self.values))
                self.values.append(value)

        sinking = self._sinking(ops)
        for node, op in ops.items():
            for each in _each_result(op) if node in self.heads else ():
                if original := self.original_of(each, sinking.get(node, ())):
                    reads = node.reads()[: original.arity]
                    self._add_row(f"Original{len(reads)}", each.result, original, reads)

    def _add_node(self, op: Op) -> None:
        node, reads = op.node, op.node.reads()
        if op.kind == "cast":
            conversion = Conversion(node.result.dtype, node.attributes["mode"].saturates_fp8)
            self.heads[node] = self._add_row("Cast", node.result, conversion, reads[:1])
        elif op.kind == "identity":
            self._add_row("Copy", node.result, None, reads[:1])
        elif (move := op.move) and move[0] is terms.transposed:
            if list(move[1]) == sorted(move[1]):
                self._add_row("Copy", node.result, None, reads[:1])
            else:
                self.heads[node] = self._add_row("Transpose", node.result, move[1], reads[:1])
        else:
            if move:
                self.heads[node] = self._add_row("Reshape", node.result, move[1], reads[:1])
            # A squeeze is a reshape, but may also stay as it is written.
            if not (move and node.attributes):
                for each in reversed(_each_result(op)):
                    self.heads[node] = self._add_row(f"Apply{len(reads)}", each.result, each, reads)

    def _add_row(
        self, constructor: str, result: Value, head: Hashable, operands: Sequence[Value]
    ) -> tuple[str, int]:
        numbers, number = list(map(self._number, operands)), self.numbering.number(head)
        self.rows[constructor].append((self._number(result, is_leaf=False), number, *numbers))
        return constructor, number

    def _number(self, value: Value, *, is_leaf: bool = True) -> int:
        number = self.numbers.get(value)
        if number is not None:
            return number
        number = len(self.values)
        shape = value.static_shape if value.load and value.dtype.is_numeric else None
        if shape is not None and prod(shape) <= _MERGED_CONSTANT and value not in self._unmergeable:
            assert value.load
            key = value.dtype, shape, value.load().tobytes()
            number = self._constants.setdefault(key, number)
        self.numbers[value] = number
        if number == len(self.values):
            self.values.append(value)
            numbered, values = self.numbering.number, self.sets.get(value)
            # Most values share their set, whose hash is slow.
            if (elements := self._elements.get((value.dtype, id(values)))) is None:
                elements = numbered(Elements(value.dtype, values))
                self._elements[value.dtype, id(values)] = elements
            self.rows["Analyses"].append((number, elements, numbered(value.shape)))
            if is_leaf:
                self.rows["Leaf"].append((number, numbered(value)))
        return number

    def _sinking(self, ops: dict[Node, Op]) -> dict[Node, list[Permutation]]:
        @cache
        def takes(number: int, axes: Permutation) -> bool:
            op = self.numbering.items[number]
            if "layout" in op.fixed or converts_per_tensor(op.node):
                return converts_per_tensor(op.node)
            return bool(permuted(op.node, invert(axes), may_reorder_sums=self.may_reorder_sums))

        def passes(node: Node, axes: Permutation) -> bool:
            constructor, number = self.heads.get(node, ("Copy", 0))
            is_op = constructor.startswith("Apply")
            return takes(number, axes) if is_op else constructor in ("Cast", "Copy")

        sources = {
            n: n.attributes["perm"] for n, head in self.heads.items() if head[0] == "Transpose"
        }
        return sinking_transposes(ops if sources else (), sources.get, passes)


def _each_result(op: Op) -> list[Op]:
    results = op.node.results
    if len(results) == 1:
        return [op]
    return [replace(op, index=at) for at, value in enumerate(results) if value]
