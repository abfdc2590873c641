"""The saturated e-graph, read back from egglog as plain lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from egraph.ir import DType, Node, Shape, Signature, Value
from egraph.ir.edit import accumulator_for, in_dtype, new_node
from egraph.passes.folding import may_fold
from egraph.saturation.engine import Tables
from egraph.saturation.geometry import permute
from egraph.saturation.lift import Lifted
from egraph.saturation.vocabulary import DTYPES, conversion_of, converts_per_tensor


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
    """Classes are numbered from 0. Those in `bundles` stand for all the results of an op."""

    def __init__(self, tables: Tables, lifted: Lifted) -> None:
        self.lifted = lifted
        self.terms: list[Term] = []
        self.dtypes: list[DType] = []
        self.bundles: dict[int, Sequence[DType | None]] = {}
        #: The prototypes of casts, transposes and reshapes, which any scope can use.
        self.moves: dict[tuple[str, int], Node] = {}
        self._read(tables)
        self._moves = set(self.moves.values())
        #: The leaf of each class that is one of the model's constants.
        self.constants = {term.eclass: term for term in self.terms if term.leaf and term.leaf.load}
        self.shapes = self.likely_shapes = self._find_shapes(attrgetter("shape"))
        if any(value.estimate is not None for value in lifted.values):
            self.likely_shapes = self._find_shapes(attrgetter("likely_shape"))
        self.is_constant = self._find_constants()

    def class_of(self, value: Value) -> int:
        return self._value_classes[self.lifted.numbers[value]]

    def is_move(self, term: Term) -> bool:
        return term.prototype in self._moves

    def results_of(self, term: Term) -> list[Value | None]:
        """A nameless value for each result of an op."""
        assert term.prototype
        if (eclass := term.eclass) not in self.bundles:
            shape, estimate = self.shapes[eclass], self.likely_shapes[eclass]
            return [Value("", self.dtypes[eclass], shape, estimate=estimate)]
        pairs = zip(self.bundles[term.eclass], term.prototype.results, strict=True)
        return [in_dtype(value, dtype) if dtype and value else None for dtype, value in pairs]

    def signature_of(self, term: Term) -> Signature:
        assert term.prototype
        present = (self.dtypes[child] for child in term.children)
        operands = tuple([next(present) if value else None for value in term.prototype.operands])
        results = tuple([result.dtype if result else None for result in self.results_of(term)])
        accumulator = term.prototype.attributes.get("accumulator")
        return Signature(operands, results, accumulator_for(accumulator, operands))

    def _read(self, tables: Tables) -> None:
        number, values, terms = tables.number, self.lifted.values, self.terms
        tensors: list[Any] = [None] * len(values)
        for row in tables.take("Value"):
            tensors[number(row.inputs[0])] = row.output
        classes: dict[Any, int] = {}
        self._value_classes = [classes.setdefault(tensor, len(classes)) for tensor in tensors]
        #: The classes that hold a value of the model come first.
        self.model_class_count = len(classes)
        typed = {
            classes.setdefault(row.inputs[0], len(classes)): number(row.output)
            for row in tables.take("dtype")
        }
        self.dtypes = [DTYPES[typed[eclass]] for eclass in range(len(classes))]

        for row in tables.take("Leaf"):
            terms.append(Term(classes[row.output], leaf=values[number(row.inputs[0])]))
        self._read_ops(tables, classes)
        for table in ("Cast", "Reshape", "Transpose"):
            prototypes: dict[int, Node] = {}
            for row in tables.take(table):
                if not row.subsumed:
                    operand, column = row.inputs
                    if (key := number(column)) not in prototypes:
                        prototypes[key] = self._move(table.lower(), key)
                    terms.append(Term(classes[row.output], (classes[operand],), prototypes[key]))

    def _read_ops(self, tables: Tables, classes: dict[Any, int]) -> None:
        cells = {row.output: row.inputs for row in tables.take("Cons")}
        forks = {row.output: row.inputs for row in tables.take("Joined")}

        def listed(operands: Any) -> tuple[int, ...]:
            children, parts = [], [operands]
            while parts:
                rest = parts.pop()
                while cell := cells.get(rest):
                    children.append(classes[cell[0]])
                    rest = cell[1]
                if forks:
                    parts += reversed(forks.get(rest, ()))
            return tuple(children)

        operators = self.lifted.vocabulary.operators.items
        bundled: dict[tuple[Node, tuple[int, ...]], int] = {}
        for row in tables.take("Apply"):
            if row.subsumed:
                continue
            op, _, operands = row.inputs
            prototype, index = operators[tables.number(op)]
            eclass, children = classes[row.output], listed(operands)
            if len(prototype.results) == 1:
                self.terms.append(Term(eclass, children, prototype))
                continue
            if (prototype, children) not in bundled:
                bundled[prototype, children] = len(self.dtypes)
                self.terms.append(Term(len(self.dtypes), children, prototype))
                self.bundles[len(self.dtypes)] = prototype.signature.results
                self.dtypes.append(DType.OPAQUE)
            self._add_result(eclass, bundled[prototype, children], prototype, index)

    def _add_result(self, eclass: int, bundle: int, prototype: Node, index: int) -> None:
        """A result that no rule has reached has the dtype of any that shares its variable."""
        variable, own = prototype.op.result_variable, self.dtypes[eclass]
        if variable(index) and self.bundles[bundle][index] is not own:
            self.bundles[bundle] = [
                own if dtype and variable(at) == variable(index) else dtype
                for at, dtype in enumerate(self.bundles[bundle])
            ]
        self.terms.append(Term(eclass, (bundle,), result=index))

    def _move(self, kind: str, column: int) -> Node:
        """The prototype of a cast, a transpose or a reshape."""
        if (kind, column) not in self.moves:
            program, vocabulary = self.lifted.program, self.lifted.vocabulary
            result = Value(kind, DType.OPAQUE, None)
            attributes: dict[str, Any]
            if kind == "cast":
                result.dtype, mode = conversion_of(column, program.cast_mode)
                attributes = {"mode": mode}
            elif kind == "transpose":
                attributes = {"perm": vocabulary.permutations.items[column]}
            else:
                result.shape = vocabulary.shapes.items[column]
                sizes = (size if isinstance(size, int) else -1 for size in result.shape or ())
                attributes = {"shape": tuple(sizes)}
            self.moves[kind, column] = new_node(program, kind, [result], result, None, attributes)
        return self.moves[kind, column]

    def _find_shapes(self, shape_of: Callable[[Value], Shape | None]) -> list[Shape | None]:
        shapes: dict[int, Shape | None] = {}
        for value, eclass in zip(self.lifted.values, self._value_classes, strict=True):
            if shapes.get(eclass) is None:
                shapes[eclass] = shape_of(value)
        followers: dict[int, list[Term]] = {}
        moves = {node for (kind, _), node in self.moves.items() if kind != "reshape"}
        bundle_ops = {
            term.eclass: term.prototype for term in self.terms if term.eclass in self.bundles
        }
        for term in self.terms:
            prototype = term.prototype
            if term.eclass in shapes:
                continue
            if prototype is None:
                bundle = bundle_ops[term.children[0]]
                result = bundle and bundle.results[term.result]
                shapes[term.eclass] = shape_of(result) if result else None
            elif prototype in moves or converts_per_tensor(prototype):
                followers.setdefault(term.children[0], []).append(term)
            else:
                shapes[term.eclass] = shape_of(prototype.result)
        known = list(shapes)
        for source in known:
            for term in followers.get(source, ()):
                if term.eclass not in shapes and term.prototype:
                    shape, axes = shapes[source], term.prototype.attributes.get("perm")
                    if axes:
                        shape = permute(shape, axes) if shape and len(shape) == len(axes) else None
                    shapes[term.eclass] = shape
                    known.append(term.eclass)
        return [shapes.get(eclass) for eclass in range(len(self.dtypes))]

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
