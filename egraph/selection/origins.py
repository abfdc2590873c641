"""Which of the model's nodes an e-node stands for. Names and locations come from there."""

from collections.abc import Hashable

from egraph.ir import DType, Node, Role, Value, walk
from egraph.ir.partition import Partition
from egraph.saturation.geometry import reshaped_to
from egraph.saturation.terms import Term, Terms
from egraph.saturation.vocabulary import conversion_number


class Origins:
    """A family is a tensor in all its dtypes and layouts. An op keeps to its result's family."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._families: Partition[int] = Partition()
        for term in terms.terms:
            is_result = term.prototype is None and term.children
            if is_result or terms.is_move(term):
                self._families.join((term.eclass, term.children[0]))

        #: The model's values in each class, in the model's order.
        self.values: dict[int, list[Value]] = {}
        for value in terms.lifted.numbers:
            self.values.setdefault(terms.class_of(value), []).append(value)

        self._exact: dict[Hashable, Node] = {}
        self._related: dict[Hashable, Node] = {}
        for graph in walk(terms.lifted.graphs):
            for node in graph.nodes:
                if node not in terms.lifted.pinned:
                    self._add(node)

    def exact(self, term: Term) -> Node | None:
        """The model's node that this e-node is, if any."""
        return self._exact.get((term.prototype, term.children, self._terms.dtypes[term.eclass]))

    def version(self, term: Term) -> Node | None:
        """The model's node of which this e-node is a version, in other dtypes or another layout."""
        prototype, family = term.prototype, self._families.find(term.eclass)
        assert prototype
        if found := self.exact(term) or self._related.get((prototype, family)):
            return found
        if self._terms.is_move(term):
            return None
        return self._related.get((prototype.op, prototype.fingerprint, family))

    def neighbour(self, term: Term) -> Node | None:
        """For a new transpose or reshape: one of the model's on the same tensor."""
        assert term.prototype
        return self._related.get((term.prototype.op.kind, self._families.find(term.eclass)))

    def _add(self, node: Node) -> None:
        terms = self._terms
        family = self._families.find(terms.class_of(node.result))
        children = tuple(map(terms.class_of, node.reads()))
        if prototype := terms.lifted.prototypes.get(node):
            self._related.setdefault((node.op, node.fingerprint, family), node)
        else:
            # A node that reads more than the tensor it moves has no version among the moves.
            prototype = self._move_of(node) if len(children) == 1 else None
        if node.op.kind.name in ("transpose", "reshape"):
            self._related.setdefault((node.op.kind, family), node)
        dtype = node.result.dtype if len(node.results) == 1 else DType.OPAQUE
        self._exact.setdefault((prototype, children, dtype), node)
        self._related.setdefault((prototype, family), node)

    def _move_of(self, node: Node) -> Node | None:
        kind, vocabulary = node.op.kind, self._terms.lifted.vocabulary
        if kind.role is Role.CAST:
            column = conversion_number(node.result.dtype, node.attributes["mode"])
        elif kind.name == "transpose":
            column = vocabulary.permutation(node.attributes["perm"])
        elif kind.name == "reshape":
            column = vocabulary.shapes.number(reshaped_to(node))
        else:
            return None
        return self._terms.moves.get((kind.name, column))
