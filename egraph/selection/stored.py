"""The forms of a constant that can be computed now and stored in the file."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from egraph.ir import Value, walk
from egraph.ir.graph import Array
from egraph.numerics.casts import convert
from egraph.numerics.chains import after_cast, is_settled
from egraph.numerics.values import ValueSet
from egraph.passes.folding import MOVES, NEGLIGIBLE_BYTES, stored_bytes
from egraph.saturation.terms import Term, Terms


class _Recipe(NamedTuple):
    constant: Value
    #: The last step. Its operand is the constant, or has a recipe of its own.
    step: Term | None
    values: ValueSet


class StoredForms:
    """Each class that casts, transposes and reshapes lead to from one of the model's constants."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._recipes: dict[int, _Recipe] = {}
        steps: dict[int, list[Term]] = {}
        for term in terms.terms:
            if term.leaf and term.leaf.load and term.leaf.static_shape is not None:
                if values := terms.lifted.sets.get(term.leaf):
                    self._recipes.setdefault(term.eclass, _Recipe(term.leaf, None, values))
            elif terms.is_move(term) and terms.is_constant[term.eclass]:
                steps.setdefault(term.children[0], []).append(term)
        reached = list(self._recipes)
        for source in reached:
            for step in steps.get(source, ()):
                if step.eclass not in self._recipes and (recipe := self._extended(source, step)):
                    self._recipes[step.eclass] = recipe
                    reached.append(step.eclass)
        self._shared = _shared_constants(terms)

    def steps(self) -> dict[int, Term]:
        """The classes that can be stored, each with the last op that it would otherwise take."""
        return {eclass: recipe.step for eclass, recipe in self._recipes.items() if recipe.step}

    def grows_file(self, eclass: int) -> bool:
        constant = self._recipes[eclass].constant
        size = stored_bytes(replace(constant, dtype=self._terms.dtypes[eclass]))
        return size > max(
            NEGLIGIBLE_BYTES, 0 if constant in self._shared else stored_bytes(constant)
        )

    def value(self, eclass: int) -> Value:
        constant, dtype = self._recipes[eclass].constant, self._terms.dtypes[eclass]
        steps = []
        source = eclass
        while step := self._recipes[source].step:
            steps.append((step.prototype, self._terms.dtypes[step.children[0]]))
            source = step.children[0]

        def load() -> Array:
            assert constant.load
            array = constant.load()
            for node, before in reversed(steps):
                assert node
                if "mode" in node.attributes:
                    array = convert(array, before, node.result.dtype, node.attributes["mode"])
                elif "perm" in node.attributes:
                    array = array.transpose(node.attributes["perm"])
                else:
                    array = array.reshape(node.attributes["shape"])
            return array if array.flags.c_contiguous else array.copy()

        suffix = "moved" if dtype is constant.dtype else dtype
        return Value(f"{constant.name}_{suffix}", dtype, self._terms.shapes[eclass], load)

    def _extended(self, source: int, step: Term) -> _Recipe | None:
        constant, _, values = self._recipes[source]
        shape = self._terms.shapes[step.eclass]
        if step.prototype is None or shape is None or not all(isinstance(n, int) for n in shape):
            return None
        if mode := step.prototype.attributes.get("mode"):
            cast = values, self._terms.dtypes[source], self._terms.dtypes[step.eclass], mode
            return _Recipe(constant, step, after_cast(*cast)) if is_settled(*cast) else None
        return _Recipe(constant, step, values)


def _shared_constants(terms: Terms) -> set[Value]:
    """The constants that would stay in the file even if one reader took another form."""
    shared: set[Value] = set()
    for graph in walk(terms.lifted.graphs):
        shared.update(graph.captures)
        #: The constant of which a value is another form.
        sources: dict[Value, Value] = {}
        uses: list[Value] = [*graph.outputs, *graph.kept]
        for node in graph.nodes:
            reads = node.reads()
            if node.op.kind.name in MOVES and (reads[0].load or reads[0] in sources):
                sources[node.result] = sources.get(reads[0], reads[0])
            else:
                uses += reads
        counts = Counter(sources.get(value, value) for value in uses)
        shared.update(value for value, count in counts.items() if count > 1 and value.load)
    return shared
