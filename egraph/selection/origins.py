"""Which of the model's nodes an e-node stands for. Names and locations come from there."""

from collections.abc import Hashable

from egraph.ir import Node, Value
from egraph.ir.partition import Partition
from egraph.saturation.terms import Term, Terms


class Origins:
    """A tensor's forms are the e-classes that hold it in other dtypes and layouts."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._forms: Partition[int] = Partition()
        for term in terms.terms:
            is_result = term.prototype is None and term.children
            if is_result or terms.is_move(term):
                self._forms.join((term.eclass, term.children[0]))

        #: The model's values in each class, in the model's order.
        self.values: dict[int, list[Value]] = {}
        for value in terms.lifted.numbers:
            self.values.setdefault(terms.class_of(value), []).append(value)

        self._exact: dict[Hashable, Node] = {}
        self._related: dict[Hashable, Node] = {}
        for node, head in terms.lifted.heads.items():
            prototype, forms = terms.prototype(*head), self._forms.find(terms.class_of(node.result))
            children = tuple(map(terms.class_of, node.reads()))
            if node.op.kind.name in ("transpose", "reshape"):
                self._related.setdefault((node.op.kind, forms), node)
            # A node that reads more than the tensor it moves has no version among the moves.
            if len(children) == len(prototype.reads()):
                self._exact.setdefault((prototype, children), node)
                self._related.setdefault((prototype, forms), node)
            if head[0].startswith("Apply"):
                self._related.setdefault((_use(node), forms), node)

    def exact(self, term: Term) -> Node | None:
        """The model's node that this e-node is, if any."""
        return self._exact.get((term.prototype, term.children))

    def version(self, term: Term) -> Node | None:
        """The model's node of which this e-node is a version, in other dtypes or another layout."""
        prototype, forms = term.prototype, self._forms.find(term.eclass)
        assert prototype
        if found := self.exact(term) or self._related.get((prototype, forms)):
            return found
        return self._related.get((_use(prototype), forms)) if prototype.source else None

    def neighbour(self, term: Term) -> Node | None:
        """For a new op: one of the model's on the same tensor, if it is a transpose or reshape."""
        assert term.prototype
        return self._related.get((term.prototype.op.kind, self._forms.find(term.eclass)))


def _use(node: Node) -> Hashable:
    return node.op, node.fingerprint, *map(bool, node.operands)
