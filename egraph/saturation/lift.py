"""Graphs as rows of facts, from which one rule builds the terms."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod

from egraph.ir import DType, Graph, Node, Program, Role, Signature, Value, walk
from egraph.ir.edit import has_effects
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, Variant
from egraph.saturation import quantized
from egraph.saturation.cast_facts import add_cast_facts, dtype_holders, holders_of
from egraph.saturation.geometry import reshaped_to
from egraph.saturation.offers import Offers
from egraph.saturation.op_facts import OpFacts
from egraph.saturation.vocabulary import (
    DTYPE_NUMBERS,
    KEEP,
    Operator,
    Scope,
    Step,
    Vocabulary,
    conversion_number,
)
from egraph.targets.departures import departs
from egraph.targets.menu import Menu
from egraph.targets.rows import Change

#: Equal constants of up to this many elements become one, so that their readers can too.
_MERGED_CONSTANT = 16

_VARIANT_TABLES = {
    Fidelity.SAME: "runs_exactly",
    Fidelity.WIDER: "runs_wide",
    Fidelity.NARROWER: "runs_narrow",
}


class Lifted:
    """A model as facts, and what is needed to find its nodes again in the e-graph.

    A value may have several producers, which say that it can be computed in any of those ways.
    """

    def __init__(
        self, program: Program, graphs: Sequence[Graph], sets: Mapping[Value, ValueSet], menu: Menu
    ) -> None:
        self.program, self.graphs, self.sets, self.menu = program, graphs, sets, menu
        self.vocabulary = Vocabulary()
        self.op_facts = OpFacts(self.vocabulary, program.cast_mode)
        cast = program.op("cast")
        assert cast
        self.offers = Offers(menu, sets, cast)
        #: The first value of each number, and the number of each value.
        self.values: list[Value] = []
        self.numbers: dict[Value, int] = {}
        #: The nodes that stay outside the e-graph. Their operands are roots, their results leaves.
        self.pinned: set[Node] = set()
        #: The prototype of each node that became an `Apply`.
        self.prototypes: dict[Node, Node] = {}
        self.roots: list[Value] = []

        self._rows = self.vocabulary.rows
        self._constants: dict[Hashable, int] = {}
        self._unmergeable: set[Value] = set()
        self._plans: dict[Hashable, int] = {}
        self._dtypes: set[DType] = set()
        self._conversions: set[int] = set()
        for scope, graph in enumerate(walk(graphs)):
            self._add_graph(graph, scope)

        dtypes = {d for d in self._dtypes.union(v.dtype for v in self.values) if d.is_numeric}
        self.op_facts.begin(
            add_cast_facts(self._rows, dtypes, self._conversions, cast, menu, program.cast_mode)
        )

    def operand_list(self, values: Sequence[Value]) -> int:
        return self.vocabulary.operand_list([self._number(value) for value in values])

    def _add_graph(self, graph: Graph, scope: int) -> None:
        self._constants.clear()
        self._unmergeable = {*graph.outputs, *graph.kept, *graph.captures}
        fuses = any(target.fuses_quantized for target in self.menu.targets)
        fused = quantized.fused_nodes(graph) - self.menu.lacking.keys() if fuses else set()
        left = self.menu.left_to_runtime
        for node in graph.nodes:
            if has_effects(node) or node in fused or node in left or not any(node.results):
                self.pinned.add(node)
                self._add_roots(node.reads())
                for result in filter(None, node.results):
                    self._number(result)
            else:
                self._add_node(node, scope)
        self._add_roots([*graph.outputs, *graph.kept])

    def _add_roots(self, values: Sequence[Value]) -> None:
        self.roots += values
        for value in values:
            self._number(value)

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
            values, mode = self.sets.get(value), self.program.cast_mode
            holders = holders_of(values, mode) if values else dtype_holders(value.dtype, mode)
            shape_number = self.vocabulary.shapes.number(value.shape)
            self._rows["value_row"].append(
                (number, DTYPE_NUMBERS[value.dtype], shape_number, holders)
            )
            if is_leaf:
                self._rows["leaf_row"].append((number,))
        return number

    def _add_node(self, node: Node, scope: int) -> None:
        kind, reads = node.op.kind, node.reads()
        if kind.role is Role.CAST:
            conversion = conversion_number(node.result.dtype, node.attributes["mode"])
            self._conversions.add(conversion)
            self._add_unary("cast_row", node, conversion)
        elif kind.name == "identity":
            self._add_unary("copy_row", node)
        elif node in self.menu.fixed_layout:
            self._add_apply(node, reads, scope)
        elif kind.name == "transpose" and "perm" in node.attributes:
            self._add_move(
                "transpose_row", node, self.vocabulary.permutation(node.attributes["perm"])
            )
        else:
            shape = reshaped_to(node)
            if shape is not None:
                self._add_move("reshape_row", node, self.vocabulary.shapes.number(shape))
            if shape is None or "shape" not in node.attributes:
                self._add_apply(node, reads, scope)

    def _add_unary(self, table: str, node: Node, *columns: int) -> int:
        operand = self._number(node.reads()[0])
        result = self._number(node.result, is_leaf=False)
        self._rows[table].append((result, operand, *columns))
        return result

    def _add_move(self, table: str, node: Node, column: int) -> None:
        result = self._add_unary(table, node, column)
        carriers = dict.fromkeys(variant.signature.results[0] for variant in self.offers.of(node))
        for dtype in filter(None, carriers):
            self._dtypes.add(dtype)
            self._rows["carrier"].append((result, DTYPE_NUMBERS[dtype]))

    def _add_apply(self, node: Node, reads: Sequence[Value], scope: int) -> None:
        rows, operands = self._rows, self.operand_list(reads)
        offered = [(variant, self._plan(node, variant)) for variant in self.offers.of(node)]
        barred = self._barred(node, [variant.signature for variant, _ in offered])
        prototype = self.prototypes[node] = self.vocabulary.prototype(node, Scope(scope, barred))
        for index, result in enumerate(node.results):
            if result is None:
                continue
            op = self.op_facts.number(Operator(prototype, index))
            number = self._number(result, is_leaf=False)
            rows["apply_row"].append((number, op, DTYPE_NUMBERS[result.dtype], operands))
            for (signature, fidelity), plan in offered:
                dtype = DTYPE_NUMBERS[signature.results[index] or result.dtype]
                rows[_VARIANT_TABLES[fidelity]].append((op, operands, dtype, plan))

    def _barred(self, node: Node, variants: Sequence[Signature]) -> tuple[Change, ...]:
        """The changes that some kernel of the node would show in its result."""
        targets, own = self.menu.targets, self.menu.signatures[node]
        fixed: tuple[Change, ...] = ("layout",) if node in self.menu.fixed_layout else ()
        if not any(target.has_departures(node.op) for target in targets):
            return fixed
        signatures: dict[Change, Sequence[Signature]] = {"dtype": [own], "layout": [own, *variants]}
        return tuple(
            change
            for change in signatures
            if change in fixed
            or any(departs(targets, node, each, self.sets, change) for each in signatures[change])
        )

    def _plan(self, node: Node, variant: Variant) -> int:
        own, other = self.menu.signatures[node].operands, variant.signature
        plan = self._plans.get((own, other))
        if plan is None:
            self._dtypes.update(filter(None, (*other.operands, *other.results)))
            steps: list[Step] = [
                KEEP if new is old else ("cast_step", DTYPE_NUMBERS[new])
                for old, new in zip(own, other.operands, strict=True)
                if new
            ]
            plan = self._plans[own, other] = self.vocabulary.plan(steps)
        return plan
