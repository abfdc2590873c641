"""Whether all the e-nodes of each class give the same tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Role, Value
from egraph.ir.edit import version_of
from egraph.ir.graph import Array
from egraph.ir.sizes import Sizes
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_graph, evaluate_node
from egraph.numerics.samples import edge_members
from egraph.numerics.values import ValueSet
from egraph.rules import terms as language
from egraph.rules.terms import Elements
from egraph.saturation.terms import Term, Terms
from egraph.soundness.instances import add_nodes
from egraph.verification.comparison import Tolerance, compare
from egraph.verification.result import Outcome

#: The ranges of the trials. Small numbers keep a cast to an integer defined, and edges find more.
_SPANS = ((0, 100), (-100, 100), (-30_000, 30_000), None, None)
_OPEN_SIZE = 3
_DEEPEST_SHOWN = 4


class Disagreement(NamedTuple):
    first: str
    second: str
    detail: str
    inputs: dict[str, Array]


def find_disagreement(terms: Terms, seed: int) -> Disagreement | None:
    generator = np.random.default_rng(seed)
    for span in _SPANS:
        if found := _Trial(terms, generator, span).disagreement():
            return found
    return None


class _Trial:
    """Each class takes the value of its first e-node, and every other e-node must match it."""

    def __init__(
        self, terms: Terms, generator: np.random.Generator, span: tuple[int, int] | None
    ) -> None:
        self._terms, self._generator, self._span = terms, generator, span
        self._sizes = Sizes(terms.lifted.graphs, default=_OPEN_SIZE)
        self._values: dict[int, Sequence[Array | None]] = {}
        self._firsts: dict[int, Term] = {}
        self._inputs: dict[str, Array] = {}

    def disagreement(self) -> Disagreement | None:
        undefined: dict[int, tuple[Term, str]] = {}
        for term in self._bottom_up():
            try:
                results = self._evaluate(term)
            except NotEvaluableError as error:
                undefined[term.eclass] = term, str(error)
                continue
            if term.eclass not in self._values:
                self._values[term.eclass], self._firsts[term.eclass] = results, term
            elif detail := _difference(self._values[term.eclass][0], results[0]):
                return self._found(term, detail)
        for eclass, (term, reason) in undefined.items():
            if eclass in self._values:
                return self._found(term, f"only the first is defined: {reason}")
        return None

    def _bottom_up(self) -> Iterator[Term]:
        """Each term once all its children have values, which the caller gives them as it goes."""
        waiting: dict[int, list[Term]] = {}
        ready = list(self._terms.terms)
        for term in ready:
            missing = next((child for child in term.children if child not in self._values), None)
            if missing is not None:
                waiting.setdefault(missing, []).append(term)
                continue
            yield term
            if term.eclass in self._values:
                ready += waiting.pop(term.eclass, ())

    def _evaluate(self, term: Term) -> Sequence[Array | None]:
        terms, prototype = self._terms, term.prototype
        if term.leaf:
            return [term.leaf.load() if term.leaf.load else self._draw(term.leaf)]
        if prototype is None:
            return [self._values[term.children[0]][term.result]]
        children = iter(term.children)
        classes = [next(children) if slot else None for slot in prototype.operands]
        operands = [
            None if c is None else Value("", terms.dtypes[c], terms.shapes[c]) for c in classes
        ]
        results = terms.results_of(term)
        if prototype.op.kind.role is Role.CAST:
            results = [Value("", prototype.result.dtype, None)]
        arrays = [None if eclass is None else self._values[eclass][0] for eclass in classes]
        if "settings" in prototype.attributes:
            return [_meaning(terms.lifted.program, prototype, arrays)]
        return evaluate_node(version_of(prototype, operands, results), arrays, terms.lifted.program)

    def _draw(self, value: Value) -> Array:
        if not value.dtype.is_numeric:
            raise NotEvaluableError(f"no values can be made up for {value.dtype}")
        values, shape = self._terms.lifted.sets[value], self._sizes.of(value.shape)
        if self._span and (near := values.within(*self._span)).has_finite:
            numbers = self._generator.uniform(float(near.low), float(near.high), shape)
            step = 2.0 ** max(near.quantum, -64)
            array = np.asarray(np.round(numbers / step) * step).astype(numpy_dtype(value.dtype))
            if ValueSet.of_array(array, value.dtype) <= values:
                return self._inputs.setdefault(value.name, array)
        exact = np.float64 if value.dtype.is_float else np.uint64 if values.low >= 0 else np.int64
        edges = np.array(edge_members(values), exact).astype(numpy_dtype(value.dtype))
        drawn = np.resize(self._generator.permutation(edges), shape)
        return self._inputs.setdefault(value.name, drawn)

    def _found(self, term: Term, detail: str) -> Disagreement:
        first = self._firsts[term.eclass]
        return Disagreement(self._text(first), self._text(term), detail, self._inputs)

    def _text(self, term: Term, depth: int = 0) -> str:
        dtype = self._terms.dtypes[term.eclass]
        if term.leaf:
            return f"{term.leaf.name}:{term.leaf.dtype}"
        if depth == _DEEPEST_SHOWN:
            return f"...:{dtype}"
        operands = ", ".join(self._text(self._firsts[c], depth + 1) for c in term.children)
        if term.prototype is None:
            return f"{operands}[{term.result}]"
        typed = "" if dtype is DType.OPAQUE else f":{dtype}"
        return f"{term.prototype.op.name}({operands}){typed}"


def _meaning(program: Program, declared: Node, arrays: Sequence[Array | None]) -> Array:
    """What a declared op gives, by the term that it was declared with."""
    given = {
        str(at): Value("", value.dtype, array.shape, array.view)
        for at, (value, array) in enumerate(zip(declared.reads(), arrays, strict=True))
        if array is not None
    }
    operands = [language.matched(name, Elements.of(v.dtype), v.shape) for name, v in given.items()]
    nodes: list[Node] = []
    result = add_nodes(program, declared.fingerprint(*operands), given, nodes)  # type: ignore[operator]
    return evaluate_graph(Graph([], nodes, [result]), [], [], program)[0]


def _difference(first: Array | None, second: Array | None) -> str | None:
    if first is None or second is None:
        return None
    if first.dtype != second.dtype:
        return f"dtype {first.dtype} became {second.dtype}"
    report = compare("", first, second, Tolerance())
    return None if report.outcome is Outcome.SAME_BITS else report.detail
