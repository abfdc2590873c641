"""From a choice of e-nodes back to graphs. A node that did not change is the very same object."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from egraph.ir import Graph, Node, Role, Trait, Value
from egraph.ir.edit import new_cast, new_node, origin_of, version_of
from egraph.saturation.terms import Term, Terms
from egraph.selection.origins import Origins
from egraph.selection.stored import StoredForms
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
        self.target = target
        #: The model's node behind each chosen op, and the classes of the chosen ops of each node.
        self.versions: dict[int, Node | None] = {}
        self.chosen_for: dict[Node, list[int]] = {}
        #: The class of each chosen result of an op that has several, by tuple and position.
        self.taken: dict[tuple[int, int], int] = {}
        for eclass in sorted(choice):
            term = choice[eclass]
            if term.prototype is None and term.children:
                self.taken[term.children[0], term.result] = eclass
            elif term.prototype is not None:
                origin = origins.version(term)
                if origin and (not terms.is_move(term) or origins.exact(term)):
                    self.chosen_for.setdefault(origin, []).append(eclass)
                # A prototype can be emitted, but may stand before the op's operands exist.
                self.versions[eclass] = origin or (term.prototype.source and term.prototype)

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
        self._tuples: dict[int, Sequence[Value | None]] = {}
        self._producers: dict[Value, Node] = {}
        self._first_readers: dict[int, int] = {}
        copies_outputs = rebuilder.target.copies_outputs or self._program.views_alias
        self._must_copy = self._outputs_to_copy() if copies_outputs else set()
        #: The output or kept value whose name each class must bear.
        self._named: dict[int, Value] = {}
        for value in (*graph.outputs, *graph.kept):
            if value not in self._must_copy:
                self._named.setdefault(self._terms.class_of(value), value)

    def build(self) -> Graph:
        graph = self._graph
        for node in graph.nodes:
            if node in self._terms.lifted.pinned:
                self._emit_pinned(node)
            for eclass in self._rebuilder.chosen_for.get(node, ()):
                self._compute(eclass)
        finished: dict[Value, Value] = {}
        for value in dict.fromkeys([*graph.kept, *graph.outputs]):
            found = self._read(value)
            may_forward = self._program.outputs_may_forward and value not in graph.kept
            if found is not value and (value in self._must_copy or not may_forward):
                self._append(self._copy(found, value))
                found = value
            finished[value] = found
        return replace(graph, nodes=self._nodes, outputs=[finished[v] for v in graph.outputs])

    def _copy(self, operand: Value, result: Value) -> Node:
        """An identity, or a cast to the same dtype on a target that has none."""
        copies = (
            new_node(self._program, "identity", [operand], result, None),
            new_cast(self._program, operand, result, None),
        )
        support, target = self._terms.lifted.support, self._rebuilder.target
        return next((n for n in copies if support.permits(target, n.op, n.signature)), copies[0])

    def _outputs_to_copy(self) -> set[Value]:
        """The outputs that would now share memory with an input or output that they did not."""
        views = {node.result: node.reads()[0] for node in self._graph.nodes if _is_view(node)}
        read = self._terms.lifted.numbers
        owners = {self._terms.class_of(v): v for v in self._graph.inputs if v in read}
        copied = set()
        for value in self._graph.outputs:
            base = value
            while base in views:
                base = views[base]
            term = self._choice[self._terms.class_of(value)]
            while term.prototype and _is_view(term.prototype):
                term = self._choice[term.children[0]]
            if owners.setdefault(term.eclass, base) is not base:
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
        return self._operand(eclass, value)

    def _operand(self, eclass: int, written: Value) -> Value:
        """Equal constants share a class, but each reader keeps its own."""
        is_constant = written.load and written in self._terms.lifted.numbers
        if is_constant and self._choice[eclass].leaf and self._terms.class_of(written) == eclass:
            return written
        return self._values[eclass]

    def _compute(self, root: int) -> None:
        values, tuples = self._values, self._tuples
        stack = [root]
        while stack:
            eclass = stack[-1]
            if eclass in values or eclass in tuples:
                stack.pop()
                continue
            term = self._choice[eclass]
            missing = [c for c in term.children if c not in values and c not in tuples]
            if missing:
                stack += reversed(missing)
                self._first_readers |= dict.fromkeys(missing, eclass)
            elif term.prototype:
                self._emit(term, term.prototype)
            elif term.children:
                result = tuples[term.children[0]][term.result]
                assert result
                values[eclass] = result
            else:
                leaf = term.leaf or self._rebuilder.stored.value(eclass)
                # Each graph needs its own copy of a constant that a rule made.
                values[eclass] = leaf if leaf in self._terms.lifted.numbers else replace(leaf)

    def _emit(self, term: Term, prototype: Node) -> None:
        origin = self._rebuilder.versions[term.eclass]
        model = origin or prototype
        children = iter(term.children)
        operands = [
            self._operand(next(children), written) if written else None
            for written in model.operands
        ]
        results = self._results(term, origin, operands)
        if origin is None:
            serving = self._served(term, prototype, self._values[term.children[0]])
            node = replace(prototype, operands=operands, results=results, serves=serving)
        elif (operands, results) == (list(origin.operands), list(origin.results)):
            node = origin
        else:
            # A rule may have remapped its axes.
            model = (
                origin
                if self._terms.is_move(term)
                else replace(origin, attributes=prototype.attributes)
            )
            node = version_of(model, operands, results)
        self._append(node)

    def _results(
        self, term: Term, origin: Node | None, operands: Sequence[Value | None]
    ) -> list[Value | None]:
        is_tuple = term.eclass in self._terms.tuples
        results: list[Value | None] = []
        for index, typed in enumerate(self._terms.results_of(term)):
            eclass = self._rebuilder.taken.get((term.eclass, index)) if is_tuple else term.eclass
            written = origin.results[index] if origin else None
            if eclass is not None:
                value = self._model_value(eclass, written)
            else:
                is_as_written = origin and list(origin.operands) == operands
                value = written if is_as_written and self._is_unused(written) else None
            if value is None and typed:
                like = written or operands[0]
                value, typed.name = typed, f"{like.name if like else ''}_{typed.dtype}"
            results.append(value)
        if is_tuple:
            self._tuples[term.eclass] = results
        elif results[0]:
            self._values[term.eclass] = results[0]
        return results

    def _is_unused(self, value: Value | None) -> bool:
        """A result that nothing reads may as well keep its name."""
        return value is not None and self._terms.class_of(value) not in self._choice

    def _model_value(self, eclass: int, written: Value | None) -> Value | None:
        """The model's own value for a class: an output first, as that must keep its name."""
        if eclass in self._named:
            return self._named[eclass]
        own = [
            value
            for value in self._rebuilder.origins.values.get(eclass, ())
            if not value.load and value not in self._must_copy
        ]
        return written if written in own else next(iter(own), None)

    def _served(self, term: Term, prototype: Node, operand: Value) -> object:
        """A cast down serves the op that ran wide, and any other cast its first reader."""
        is_cast = prototype.op.kind.role is Role.CAST
        producer = self._producers.get(operand)
        served = (
            (None if is_cast else self._rebuilder.origins.neighbour(term))
            or (producer if operand.source is None else None)
            or self._rebuilder.versions.get(self._first_readers.get(term.eclass, -1))
            or producer
        )
        return served and origin_of(served)

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        for value in node.results:
            if value:
                self._producers[value] = node


def _is_view(node: Node) -> bool:
    return Trait.VIEW in node.op.kind.traits and node.op.kind.name != "identity"
