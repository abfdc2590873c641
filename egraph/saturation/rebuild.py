"""From a choice of e-nodes back to graphs. A node that did not change is the very same object."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from egraph.ir import Graph, Node, Role, Trait, Value
from egraph.ir.edit import new_node, origin_of, version_of
from egraph.saturation.origins import Origins
from egraph.saturation.stored import StoredForms
from egraph.saturation.terms import Term, Terms
from egraph.targets import Target


class Rebuilder:
    def __init__(
        self,
        terms: Terms,
        origins: Origins,
        stored: StoredForms,
        choice: Mapping[int, Term],
        target: Target,
    ) -> None:
        self.terms, self.origins, self.stored, self.choice = terms, origins, stored, choice
        self.copies_outputs = target.copies_outputs or terms.lifted.program.views_alias
        #: The model's node behind each chosen op, and the classes of the chosen ops of each node.
        self.versions: dict[int, Node | None] = {}
        self.chosen_for: dict[Node, list[int]] = {}
        for eclass in sorted(choice):
            term = choice[eclass]
            if term.prototype is not None:
                origin = self.versions[eclass] = origins.version(term)
                if origin and (origin in terms.lifted.prototypes or origins.exact(term)):
                    self.chosen_for.setdefault(origin, []).append(eclass)

    def graphs(self, graphs: Iterable[Graph]) -> list[Graph]:
        return [_GraphBuilder(self, graph).build() for graph in graphs]


class _GraphBuilder:
    """Emits each op where its origin stood, and each new one just before its first reader."""

    def __init__(self, rebuilder: Rebuilder, graph: Graph) -> None:
        self._rebuilder, self._graph = rebuilder, graph
        self._terms, self._choice = rebuilder.terms, rebuilder.choice
        self._program = rebuilder.terms.lifted.program
        self._nodes: list[Node] = []
        self._values: dict[int, Value] = {}
        self._bundles: dict[int, Sequence[Value | None]] = {}
        self._producers: dict[Value, Node] = {}
        self._named: dict[int, Value] = {}
        for value in (*graph.outputs, *graph.kept):
            self._named.setdefault(self._terms.class_of(value), value)
        self._taken: dict[tuple[int, int], int] = {
            (term.children[0], term.result): eclass
            for eclass, term in (self._choice.items() if self._terms.bundles else ())
            if term.children and term.prototype is None
        }

    def build(self) -> Graph:
        graph = self._graph
        must_copy = self._outputs_to_copy()
        for value in must_copy:
            if self._named.get(self._terms.class_of(value)) is value:
                del self._named[self._terms.class_of(value)]
        self._reserved = set(must_copy)
        for node in graph.nodes:
            if node in self._terms.lifted.pinned:
                self._emit_pinned(node)
            for eclass in self._rebuilder.chosen_for.get(node, ()):
                self._compute(eclass)
        finished: dict[Value, Value] = {}
        for value in dict.fromkeys([*graph.kept, *graph.outputs]):
            found = self._read(value)
            may_forward = self._program.outputs_may_forward and value not in graph.kept
            if found is not value and (value in must_copy or not may_forward):
                self._append(new_node(self._program, "identity", [found], value, None))
                found = value
            finished[value] = found
        return replace(graph, nodes=self._nodes, outputs=[finished[v] for v in graph.outputs])

    def _outputs_to_copy(self) -> set[Value]:
        """The outputs that had memory of their own, and would now share an input's."""
        if not self._rebuilder.copies_outputs:
            return set()
        views = {node.result: node.reads()[0] for node in self._graph.nodes if _is_view(node)}
        given = set(self._graph.inputs)
        copied = set()
        for value in self._graph.outputs:
            base = value
            while base in views:
                base = views[base]
            term = self._choice[self._terms.class_of(value)]
            while term.prototype and _is_view(term.prototype):
                term = self._choice[term.children[0]]
            if term.leaf in given and base not in given:
                copied.add(value)
        return copied

    def _emit_pinned(self, node: Node) -> None:
        operands = [value and self._read(value) for value in node.operands]
        captures = [self._read(value) for value in node.captures]
        results = list(node.results)
        for position, value in enumerate(node.results):
            if value:
                eclass = self._terms.class_of(value)
                results[position] = self._values[eclass] = self._named.get(eclass, value)
        bodies = self._rebuilder.graphs(node.bodies)
        if bodies or (operands, results) != (list(node.operands), list(node.results)):
            node = replace(
                node, operands=operands, results=results, captures=captures, bodies=bodies
            )
        self._append(node)

    def _read(self, value: Value) -> Value:
        eclass = self._terms.class_of(value)
        self._compute(eclass)
        return self._same_constant(value, eclass) or self._values[eclass]

    def _same_constant(self, value: Value | None, eclass: int) -> Value | None:
        """Equal constants share a class, but each reader keeps its own."""
        if value and value.load and self._choice[eclass].leaf:
            is_known = value in self._terms.lifted.numbers
            return value if is_known and self._terms.class_of(value) == eclass else None
        return None

    def _compute(self, root: int) -> None:
        values, bundles = self._values, self._bundles
        stack = [root]
        while stack:
            eclass = stack[-1]
            if eclass in values or eclass in bundles:
                stack.pop()
                continue
            term = self._choice[eclass]
            missing = [c for c in term.children if c not in values and c not in bundles]
            if missing:
                stack += reversed(missing)
            elif term.prototype:
                self._emit(term, term.prototype, stack)
            elif term.children:
                result = bundles[term.children[0]][term.result]
                assert result
                values[eclass] = result
            else:
                values[eclass] = term.leaf or self._rebuilder.stored.value(eclass)

    def _emit(self, term: Term, prototype: Node, readers: Sequence[int]) -> None:
        origin = self._rebuilder.versions[term.eclass]
        is_move = prototype not in self._terms.lifted.vocabulary.scopes
        model = origin or prototype
        # A move reads one tensor. Whatever else the model's node had is in its attributes.
        slots = (
            [prototype.operands[0], *[None] * (len(model.operands) - 1)]
            if is_move
            else prototype.operands
        )
        children = iter(term.children)
        operands: list[Value | None] = []
        for slot, written in zip(slots, model.operands, strict=True):
            child = next(children) if slot else None
            operands.append(
                None
                if child is None
                else self._same_constant(written, child) or self._values[child]
            )
        results = self._results(term, origin, operands)
        if origin is None:
            serving = self._served(term, operands[0], readers)
            node = replace(prototype, operands=operands, results=results, serves=serving)
        elif (operands, results) == (list(origin.operands), list(origin.results)):
            node = origin
        else:
            is_as_written = is_move or self._terms.lifted.prototypes.get(origin) is prototype
            model = origin if is_as_written else replace(origin, attributes=prototype.attributes)
            node = version_of(model, operands, results)
        self._append(node)

    def _results(
        self, term: Term, origin: Node | None, operands: Sequence[Value | None]
    ) -> list[Value | None]:
        is_bundle = term.eclass in self._terms.bundles
        results: list[Value | None] = []
        for index, typed in enumerate(self._terms.results_of(term)):
            eclass = self._taken.get((term.eclass, index)) if is_bundle else term.eclass
            written = origin.results[index] if origin else None
            value = None if eclass is None else self._model_value(eclass, written)
            if value is None and typed:
                # Nothing reads it, but it may as well keep its name.
                is_spare = written and is_bundle and written.dtype is typed[0]
                if (
                    is_spare
                    and origin
                    and list(origin.operands) == operands
                    and self._is_unused(written)
                ):
                    value = written
                else:
                    like = written or operands[0]
                    value = Value(f"{like.name if like else ''}_{typed[0]}", *typed)
            results.append(value)
        if is_bundle:
            self._bundles[term.eclass] = results
        elif results[0]:
            self._values[term.eclass] = results[0]
        return results

    def _is_unused(self, value: Value | None) -> bool:
        return value is not None and self._terms.class_of(value) not in self._choice

    def _model_value(self, eclass: int, written: Value | None) -> Value | None:
        """The model's own value for a class: an output first, as that must keep its name."""
        if eclass in self._named:
            return self._named[eclass]
        own = [
            value
            for value in self._rebuilder.origins.values.get(eclass, ())
            if not value.load and value not in self._reserved
        ]
        return written if written in own else next(iter(own), None)

    def _served(self, term: Term, operand: Value | None, readers: Sequence[int]) -> object:
        """A cast down serves the op that ran wide, and any other move its first reader."""
        assert term.prototype
        assert operand
        served = None
        if term.prototype.op.kind.role is not Role.CAST:
            served = self._rebuilder.origins.neighbour(term)
        producer = self._producers.get(operand)
        if not served and producer and operand.source is None:
            served = producer
        if not served:
            waiting = (
                eclass
                for eclass in reversed(readers)
                if term.eclass in self._choice[eclass].children
            )
            served = self._rebuilder.versions.get(next(waiting, -1)) or producer
        return served and origin_of(served)

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        for value in node.results:
            if value:
                self._producers[value] = node


def _is_view(node: Node) -> bool:
    return Trait.VIEW in node.op.kind.traits and node.op.kind.name != "identity"
