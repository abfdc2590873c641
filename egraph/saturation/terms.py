"""The saturated e-graph, read back from egglog as plain lists."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from egglog import bindings

from egraph.ir import DType, Node, Shape, Signature, Value
from egraph.ir.edit import converts_per_tensor, in_dtype
from egraph.ir.geometry import permute
from egraph.passes.folding import may_fold
from egraph.saturation.lift import Lifted
from egraph.saturation.nodes import unary_node

_Tables = dict[str, bindings.FrozenFunction]


@dataclass(slots=True, eq=False)
class Term:
    """An e-node. It is a leaf, an op, or one result of an op that has several."""

    eclass: int
    children: tuple[int, ...] = ()
    #: For an op: a node with its attributes.
    prototype: Node | None = None
    #: For a leaf: the input, constant or pinned result that it is.
    leaf: Value | None = None
    #: For one result of several: which.
    result: int = 0


class Terms:
    """Classes are numbered from 0. Those in `tuples` stand for all the results of an op."""

    def __init__(
        self, tables: _Tables, number: Callable[[bindings.Value], int], lifted: Lifted
    ) -> None:
        """`number` reads one under 2**31, which egglog stores in place and not in the e-graph."""
        self.lifted = lifted
        self.terms: list[Term] = []
        self.tuples: dict[int, Node] = {}
        self._prototypes: dict[Hashable, Node] = {}
        #: The prototypes of casts, transposes and reshapes, which any graph can use.
        self._moves: set[Node] = set()
        self.class_count = self._read(tables, number)
        #: The leaf of each class that is a constant.
        self.constants = {term.eclass: term for term in self.terms if term.leaf and term.leaf.load}
        self.dtypes, self.shapes = self._find_types(attrgetter("shape"))
        has_estimates = any(value.estimate is not None for value in lifted.values)
        likely = self._find_types(attrgetter("likely_shape"))[1] if has_estimates else self.shapes
        self.likely_shapes = likely
        self.is_constant = self._find_constants()

    def class_of(self, value: Value) -> int:
        return self._value_classes[self.lifted.numbers[value]]

    def is_move(self, term: Term) -> bool:
        return term.prototype in self._moves

    def prototype(self, constructor: str, number: int) -> Node:
        """One node for all the e-nodes that have this head."""
        head = self.lifted.numbering.items[number]
        if constructor.startswith("Apply"):
            return self._prototypes.setdefault(head.key, head.node)
        if (constructor, number) not in self._prototypes:
            dtype = head.dtype if constructor == "Cast" else DType.OPAQUE
            result = Value("", dtype, head if constructor == "Reshape" else None)
            self._prototypes[constructor, number] = unary_node(
                self.lifted.program, constructor, head, result, result
            )
            self._moves.add(self._prototypes[constructor, number])
        return self._prototypes[constructor, number]

    def results_of(self, term: Term) -> list[Value | None]:
        """A nameless value for each result of an op."""
        if (eclass := term.eclass) in self.tuples:
            return [value and in_dtype(value, value.dtype) for value in self.tuples[eclass].results]
        shape, estimate = self.shapes[eclass], self.likely_shapes[eclass]
        return [Value("", self.dtypes[eclass], shape, estimate=estimate)]

    def signature_of(self, term: Term) -> Signature:
        assert term.prototype
        if self.is_move(term):
            return Signature((self.dtypes[term.children[0]],), (self.dtypes[term.eclass],))
        return term.prototype.signature

    def _read(self, tables: _Tables, number: Callable[[bindings.Value], int]) -> int:
        items, terms = self.lifted.numbering.items, self.terms
        tensors: list[Any] = [*self.lifted.values]
        for row in tables.pop("Named").rows:
            tensors[number(row.inputs[0])] = row.output
        classes: dict[Any, int] = {}

        def class_of(tensor: Hashable) -> int:
            return classes.setdefault(tensor, len(classes))

        self._value_classes = list(map(class_of, tensors))
        #: The classes that hold a value of the model come first.
        self.model_class_count = len(classes)
        for at in self.lifted.untouched:
            terms.append(Term(self._value_classes[at], leaf=tensors[at]))
        for row in tables.pop("Leaf").rows:
            terms.append(Term(class_of(row.output), leaf=items[number(row.inputs[0])]))
        for constructor in sorted(tables):
            prototypes: dict[Any, Node] = {}
            for row in tables.pop(constructor).rows:
                head, *operands = row.inputs
                if head not in prototypes:
                    prototypes[head] = self.prototype(constructor, number(head))
                node, eclass, children = (
                    prototypes[head],
                    class_of(row.output),
                    tuple(map(class_of, operands)),
                )
                if len(node.results) == 1:
                    terms.append(Term(eclass, children, node))
                    continue
                if (whole := class_of((node, children))) not in self.tuples:
                    self.tuples[whole] = node
                    terms.append(Term(whole, children, node))
                terms.append(Term(eclass, (whole,), result=items[number(head)].index))
        return len(classes)

    def _find_types(
        self, shape_of: Callable[[Value], Shape | None]
    ) -> tuple[list[DType], list[Shape | None]]:
        """From the model's values, or else from an op, or else through casts and moves."""
        dtypes = dict.fromkeys(self.tuples, DType.OPAQUE)
        shapes: dict[int, Shape | None] = dict.fromkeys(self.tuples)
        for value, eclass in zip(self.lifted.values, self._value_classes, strict=True):
            if shapes.get(eclass) is None:
                dtypes[eclass], shapes[eclass] = value.dtype, shape_of(value)
        followers: dict[int, list[Term]] = {}
        for term in self.terms:
            node = term.prototype
            if term.eclass in dtypes:
                continue
            if node and (node in self._moves or converts_per_tensor(node)):
                followers.setdefault(term.children[0], []).append(term)
            else:
                result = term.leaf or (node or self.tuples[term.children[0]]).results[term.result]
                assert result
                dtypes[term.eclass], shapes[term.eclass] = result.dtype, shape_of(result)
        known = list(dtypes)
        for source in known:
            for term in followers.get(source, ()):
                if term.eclass not in dtypes and (node := term.prototype):
                    dtype, shape = dtypes[source], shapes[source]
                    if axes := node.attributes.get("perm"):
                        shape = permute(shape, axes) if shape and len(shape) == len(axes) else None
                    elif "shape" in node.attributes:
                        shape = node.result.shape
                    else:
                        dtype = node.result.dtype
                    dtypes[term.eclass], shapes[term.eclass] = dtype, shape
                    known.append(term.eclass)
        classes = range(self.class_count)
        return [dtypes[eclass] for eclass in classes], [shapes[eclass] for eclass in classes]

    def _find_constants(self) -> list[bool]:
        """Which classes only constants feed."""
        is_constant = [False] * len(self.dtypes)
        # Most terms read a run-time value first, so each waits on one child at a time.
        waiting: dict[int, list[Term]] = {}
        ready = [term for term in self.terms if term.leaf is None or term.leaf.load]
        for term in ready:
            for child in term.children:
                if not is_constant[child]:
                    waiting.setdefault(child, []).append(term)
                    break
            else:
                if not is_constant[term.eclass] and (
                    not term.prototype or may_fold(term.prototype)
                ):
                    is_constant[term.eclass] = True
                    ready += waiting.pop(term.eclass, ())
        return is_constant
