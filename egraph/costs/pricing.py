"""The cost of a program, op by op."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import fsum, isnan, prod
from numbers import Real

from egraph.costs.models import CostModel, ENode, TensorView, casts, traffic
from egraph.costs.roofline import Roofline
from egraph.costs.table import CostTable
from egraph.errors import InputError
from egraph.formats.attributes import attributes_of, name_of
from egraph.ir import DType, Graph, Node, Op, Program, Role, Shape, Trait, Value, walk
from egraph.ir.sizes import Sizes
from egraph.passes.folding import may_fold
from egraph.targets import Target
from egraph.targets.placement import place
from egraph.targets.widening import as_runtime_runs


class ENodeBuilder:
    """Shows tensors and ops as a cost model sees them. Equal ones share one view."""

    def __init__(self, target: Target, sizes: Sizes) -> None:
        self._target, self._sizes = target, sizes
        self._tensors: dict[tuple[DType, Shape | None, bool], TensorView] = {}
        self._ops: dict[tuple[object, ...], ENode] = {}
        #: An extraction asks more than once where the ops of the input and of its result run.
        self.placement = lru_cache(2)(partial(place, target=target))

    def tensor(self, dtype: DType, shape: Shape | None, is_constant: bool) -> TensorView:
        view = self._tensors.get((dtype, shape, is_constant))
        if view is None:
            sizes = self._sizes.of(shape)
            view = TensorView(dtype.label, sizes, -(-prod(sizes) * dtype.bits // 8), is_constant)
            self._tensors[dtype, shape, is_constant] = view
        return view

    def op(
        self, node: Node, operands: Sequence[TensorView], results: Sequence[TensorView]
    ) -> ENode:
        key = (node.op, len(operands), *map(id, operands), *map(id, results))
        view = self._ops.get(key)
        if view is None:
            is_fed = may_fold(node) and all(operand.is_constant for operand in operands)
            view = self._ops[key] = ENode(
                node.op.name,
                node.op.kind.name,
                tuple(operands),
                tuple(results),
                *_traffic(node.op, operands, results),
                is_fed and self._target.folds_constants,
            )
        return view

    def copy(self, tensor: TensorView, to_host: bool) -> ENode:
        name, waited = ("CopyToHost", self._target.stall_bytes) if to_host else ("CopyToDevice", 0)
        copy = ENode(name, "copy", (tensor,), (tensor,), tensor.bytes, tensor.bytes, False, waited)
        return self._ops.setdefault((name, id(tensor)), copy)

    def copies(self, graphs: Sequence[Graph]) -> Iterator[tuple[Node, ENode]]:
        """Each copy between a device and its host, with its first reader. Inputs go up anyway."""
        placement = self.placement(tuple(graphs))
        for copies in (placement.to_host, placement.to_device):
            for copy in (copy for copy in copies if copy.producer):
                tensor = self.tensor(copy.value.dtype, copy.value.likely_shape, False)
                yield copy.readers[0], self.copy(tensor, copies is placement.to_host)

    def as_run(self, program: Program, graphs: Sequence[Graph]) -> Iterator[tuple[Node, ENode]]:
        """Each op that the runtime runs, with the casts and copies that it adds."""
        yield from self.nodes(as_runtime_runs(program, graphs, self._target))
        yield from self.copies(graphs)

    def nodes(self, graphs: Iterable[Graph]) -> Iterator[tuple[Node, ENode]]:
        """Every node, those of bodies once each."""
        tensor = self.tensor
        for graph in walk(graphs):
            views: dict[Value, TensorView] = {}
            for node in graph.nodes:
                operands, results, is_fed = [], [], True
                for value in node.operands:
                    if value:
                        view = views.get(value) or tensor(
                            value.dtype, value.likely_shape, bool(value.load)
                        )
                        operands.append(view)
                        is_fed = is_fed and view.is_constant
                is_fed = is_fed and may_fold(node)
                for value in node.results:
                    if value:
                        view = views[value] = tensor(value.dtype, value.likely_shape, is_fed)
                        results.append(view)
                yield node, self.op(node, operands, results)


def _traffic(
    op: Op, operands: Sequence[TensorView], results: Sequence[TensorView]
) -> tuple[int, int]:
    written = sum(result.bytes for result in results)
    read = [operand.bytes for operand in operands]
    if Trait.VIEW in op.kind.traits:
        return 0, 0
    if op.kind.role is Role.SHAPE:
        return 0, written
    if Trait.SPARSE_READ in op.kind.traits and read:
        read[0] = written
    return sum(read), written


def in_full(view: ENode, node: Node) -> ENode:
    """With the attributes and origin of the node, which the views that nodes share leave out."""
    if view.kind == "copy":
        return view
    return replace(view, attributes=attributes_of(node), origin=name_of(node))


class Pricer:
    """Asks a cost model about each distinct view once, and checks what it says."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        #: Most of ours go by types alone, so repeated layers share their costs.
        self.tells_nodes_apart = (
            model.reads_attributes
            if type(model) is CostTable
            else not (model in (traffic, casts) or type(model) is Roofline)
        )
        # The views are kept so that no other can take their identity.
        self._shared: dict[int, tuple[float, ENode]] = {}
        self._in_full: dict[ENode, float] = {}

    def __call__(self, view: ENode, node: Node | None = None) -> float:
        if self.tells_nodes_apart:
            view = in_full(view, node) if node else view
            if view not in self._in_full:
                self._in_full[view] = self._ask(view)
            return self._in_full[view]
        known = self._shared.get(id(view))
        if known is None:
            known = self._shared[id(view)] = self._ask(view), view
        return known[0]

    def total(self, views: Iterable[tuple[Node, ENode]]) -> float:
        return fsum([self(view, node) for node, view in views])

    def _ask(self, view: ENode) -> float:
        cost = self._model(view)
        if not isinstance(cost, Real) or isnan(cost) or cost < 0:
            raise InputError(
                f"the cost model gave {cost!r} for {view.op} on {view.dtype}. "
                "A cost must be a number that is zero or more; infinity rules the node out."
            )
        return float(cost)
