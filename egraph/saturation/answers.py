"""The answers to the questions that layout rules ask between rounds."""

from collections.abc import Iterator

from egraph.ir import Graph, Node, Role, Value, walk
from egraph.saturation import geometry
from egraph.saturation.geometry import Permutation, invert, is_reshape_target, permute
from egraph.saturation.lift import Lifted
from egraph.saturation.permuting import Arrangement, Permuted, permuted, reduced_first
from egraph.saturation.vocabulary import KEEP, Operator, Step, converts_per_tensor

_Answers = Iterator[tuple[str, tuple[int, ...]]]


class Answers:
    """A method `NAME` answers `ask_NAME`, with tables and the columns that follow the question."""

    def __init__(self, lifted: Lifted, *, may_reorder_sums: bool) -> None:
        self._lifted, self._vocabulary = lifted, lifted.vocabulary
        self._shapes = lifted.vocabulary.shapes
        self._permutations = lifted.vocabulary.permutations.items
        self._may_reorder_sums = may_reorder_sums
        self._permuted: dict[tuple[Node, Permutation], Permuted | None] = {}

    def answer(self, table: str, question: tuple[int, ...]) -> None:
        for name, columns in getattr(self, table.removeprefix("ask_"))(*question):
            self._vocabulary.rows[name].append((*question, *columns))

    def composed(self, first: int, second: int) -> _Answers:
        both = permute(self._permutations[first], self._permutations[second])
        yield "composed", (self._vocabulary.permutation(both),)

    def permuted_shape(self, number: int, permutation: int) -> _Answers:
        shape, axes = self._shapes.items[number], self._permutations[permutation]
        known = (None,) * len(axes) if shape is None or len(shape) != len(axes) else shape
        result = permute(known, axes)
        yield "permuted_shape", (self._shapes.number(result),)
        if geometry.keeps_order(known, axes) and is_reshape_target(result):
            yield "keeps_order", (self._shapes.number(result),)

    def permuted_op(self, op: int, permutation: int) -> _Answers:
        prototype, index = self._vocabulary.operators.items[op]
        if found := self._permute(prototype, self._permutations[permutation]):
            plan = self._vocabulary.plan([self._step(change) for change in found.arrangements])
            yield "permuted_op", (self._derived(found.node, prototype, index), plan)

    def reduced_first(self, op: int, permutation: int) -> _Answers:
        prototype, index = self._vocabulary.operators.items[op]
        axes = self._permutations[permutation]
        if "layout" in self._vocabulary.scopes[prototype].barred:
            return
        if found := reduced_first(prototype, axes, may_reorder_sums=self._may_reorder_sums):
            after = self._vocabulary.permutation(found[1])
            yield "reduced_first", (self._derived(found[0], prototype, index), after)

    def transpose_first(self, source: int, target: int, permutation: int) -> _Answers:
        before, after = self._shapes.items[source], self._shapes.items[target]
        axes = self._permutations[permutation]
        if before is None or after is None or geometry.keeps_order(after, axes):
            return
        if (early := geometry.transpose_first(before, after, axes)) is not None:
            final = self._shapes.number(permute(after, axes))
            yield "transpose_first", (self._vocabulary.permutation(early), final)

    def fused(self, source: int, first: int, target: int, second: int) -> _Answers:
        before, after = self._shapes.items[source], self._shapes.items[target]
        early, late = self._permutations[first], self._permutations[second]
        if before is None or after is None or len(before) != len(early):
            return
        if geometry.keeps_order(before, early) or geometry.keeps_order(after, late):
            return
        if found := geometry.fuse(before, early, after, late):
            split, final = self._shapes.number(found[0]), self._shapes.number(permute(after, late))
            yield "fused", (split, self._vocabulary.permutation(found[1]), final)

    def add_sinks(self) -> None:
        """Say where the model's own transposes could sink to, if there is a gain on the way."""
        for graph in walk(self._lifted.graphs):
            for value, axes in self._sinks(graph):
                numbers = map(self._vocabulary.permutation, (axes, invert(axes)))
                self._vocabulary.rows["sinks"].append((self._lifted.numbers[value], *numbers))

    def _sinks(self, graph: Graph) -> Iterator[tuple[Value, Permutation]]:
        reach: dict[Value, dict[Permutation, None]] = {}
        passed: list[tuple[Node, Permutation]] = []
        wanted: set[tuple[Value, Permutation]] = set()
        for node in graph.nodes:
            if node in self._lifted.pinned:
                continue
            arriving = [(v, axes) for v in node.operands if v and v in reach for axes in reach[v]]
            if node.op.kind.name == "transpose" and node not in self._lifted.prototypes:
                reach[node.result] = {node.attributes["perm"]: None}
            for axes in dict.fromkeys(axes for _, axes in arriving):
                sources = {value for value, other in arriving if other == axes}
                if self._passes(node, axes):
                    passed.append((node, axes))
                    for result in filter(None, node.results):
                        reach.setdefault(result, {})[axes] = None
                        if len(sources) > 1 or _shrinks(node):
                            wanted.add((result, axes))
                elif _may_absorb(node):
                    wanted.update((value, axes) for value in sources)
        for node, axes in reversed(passed):
            for result in filter(None, node.results):
                if (result, axes) in wanted:
                    wanted.update((value, axes) for value in node.reads())
                    yield result, axes

    def _passes(self, node: Node, axes: Permutation) -> bool:
        if node not in self._lifted.prototypes:
            return node.op.kind.name in ("cast", "identity")
        prototype = self._lifted.prototypes[node]
        return converts_per_tensor(node) or self._permute(prototype, invert(axes)) is not None

    def _permute(self, prototype: Node, axes: Permutation) -> Permuted | None:
        if "layout" in self._vocabulary.scopes[prototype].barred:
            return None
        if (prototype, axes) not in self._permuted:
            found = permuted(prototype, axes, may_reorder_sums=self._may_reorder_sums)
            self._permuted[prototype, axes] = found
        return self._permuted[prototype, axes]

    def _derived(self, node: Node, original: Node, index: int) -> int:
        prototype = self._vocabulary.prototype_like(node, original)
        return self._lifted.op_facts.number(Operator(prototype, index))

    def _step(self, arrangement: Arrangement | None) -> Step:
        if arrangement is None:
            return KEEP
        permutation = self._vocabulary.permutation(arrangement.permutation)
        if arrangement.aligned is None:
            return "transpose_step", permutation
        return "align_step", self._shapes.number(arrangement.aligned), permutation


def _shrinks(node: Node) -> bool:
    kind = node.op.kind
    if kind.role is Role.CAST or kind.name in ("quantize", "rescale"):
        return node.result.dtype.bits < node.reads()[0].dtype.bits
    return kind.role is Role.COMPARISON or kind.name.startswith(("reduce_", "slice", "gather"))


def _may_absorb(node: Node) -> bool:
    return node.op.kind.name.startswith(("transpose", "reshape", "gemm", "reduce_", "arg"))
