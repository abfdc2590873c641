"""A rule's right side as egglog actions. Its numbers are columns, so that keys share them."""

from typing import Any

from egraph.ir import Node, Value
from egraph.numerics.analysis import infer
from egraph.numerics.values import ValueSet
from egraph.rules import terms
from egraph.rules.expressions import Expr
from egraph.rules.ops import Op
from egraph.rules.terms import Elements, NewOp, Tensor
from egraph.saturation.analysis import noted
from egraph.saturation.lift import Lifted
from egraph.saturation.nodes import UNARY, node_of
from egraph.saturation.patterns import Equation, Pattern

_COLUMN_SORTS = {"elements": "Elements", "shape": "Shape", "unrounded": "Rounding"}


class Actions:
    """What one equation adds to the e-graph: its terms, their analyses, and their union."""

    def __init__(self, lifted: Lifted, pattern: Pattern, equation: Equation) -> None:
        self._lifted, self._makes_originals = lifted, pattern.makes_originals
        self.lines: list[str] = []
        #: What the query must find besides the match.
        self.atoms: list[str] = []
        self.row: list[int] = []
        self.sorts: list[str] = []
        #: The arities of the ops that it makes.
        self.arities: set[int] = set()
        self._names: dict[int, str] = {}
        self._values: dict[int, Value] = {}

        left = self._name(equation.left) if equation.left else f"?{pattern.root}"
        if equation.right.function is noted:
            table, first, *rest = equation.right.arguments
            *columns, value = self._column(first, _COLUMN_SORTS[table]), *map(self._name, rest)
            self.lines.append(f"(set ({' '.join([table, left, *columns])}) {value})")
        else:
            self.lines.append(f"(union {left} {self._name(equation.right, is_root=True)})")

    def _column(self, value: Any, sort: str) -> str:
        if isinstance(value, Expr):
            return f"?{value.arguments[0]}"
        self.row.append(self._lifted.numbering.number(value))
        self.sorts.append(sort)
        return f"?.{len(self.row) - 1}"

    def _name(self, term: Tensor, *, is_root: bool = False, within: ValueSet | None = None) -> str:
        if term.function is terms.matched:
            return f"?{term.arguments[0]}"
        if id(term) not in self._names:
            self._names[id(term)] = self._add(term, is_root, within)
        return self._names[id(term)]

    def _add(self, term: Tensor, is_root: bool, within: ValueSet | None) -> str:
        head, *operands = term.arguments
        if term.function is terms.bounded:
            name = self._name(operands[0], within=head)
            if operands[0].function in UNARY:
                self._note("elements", name, Elements(term.dtype, head))
            return name
        names = list(map(self._name, operands))
        name = f"?t.{len(self._names)}"
        if term.function is terms.unrounded:
            self.atoms.append(f"(= {name} (unrounded {names[0]} {self._column(head, 'Rounding')}))")
            return name

        node = self._node(term, within) if self._makes_originals else None
        if term.function in UNARY:
            constructor, sort = UNARY[term.function]
        elif term.function is terms.stored:
            constructor, sort = "Leaf", "Value"
            head = self._lifted.made_constant(head)
            within = self._lifted.sets[head]
        else:
            constructor, sort = f"Apply{len(names)}", "Op"
            head = self._lifted.op_of(node) if node and isinstance(head, NewOp) else head
        self.arities.add(len(names))
        arguments = " ".join([self._column(head, sort), *names])
        self.lines.append(f"(let {name} ({constructor} {arguments}))")

        # The root shares the analyses of what it equals, and casts and moves have rules for theirs.
        if term.function not in UNARY and not is_root:
            result = head.result if isinstance(head, Op) else head
            values = self._lifted.sets.get(self._value(term)) if node else within
            elements = Elements(result.dtype, values) if values else Elements.of(result.dtype)
            self._note("elements", name, elements)
            self._note("shape", name, result.shape)
        op = node and (head.like(node) if isinstance(head, Op) else self._lifted.op_of(node))
        if op and (original := self._lifted.original_of(op)):
            columns = " ".join([self._column(original, "Original"), name, *names])
            self.lines.append(f"(Original{len(names)} {columns})")
        return name

    def _note(self, table: str, name: str, value: object) -> None:
        self.lines.append(f"(set ({table} {name}) {self._column(value, _COLUMN_SORTS[table])})")

    def _node(self, term: Tensor, within: ValueSet | None) -> Node | None:
        """The term's op as a node, whose values have their sets, as a model's own do."""
        if term.function is terms.stored:
            return None
        operands = list(map(self._value, term.arguments[1:]))
        node, sets = node_of(self._lifted.program, term, operands), self._lifted.sets
        result = self._values[id(term)] = _result_of(term, node)
        for value, values in zip(node.results, infer(node, sets), strict=True):
            if value and values:
                sets.setdefault(value, within if within and value is result else values)
        return node

    def _value(self, term: Tensor) -> Value:
        head = term.arguments[0]
        if term.function is terms.bounded:
            return self._value(term.arguments[1])
        if term.function is terms.stored:
            return self._lifted.made_constant(head)
        if id(term) not in self._values:
            value = self._values[id(term)] = Value(head, term.dtype, term.shape)
            if term.elements.values:
                self._lifted.sets[value] = term.elements.values
        return self._values[id(term)]


def _result_of(term: Tensor, node: Node) -> Value:
    head = term.arguments[0]
    return head.like(node).result if isinstance(head, Op) else node.result
