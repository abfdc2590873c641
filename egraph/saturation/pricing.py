"""Costs: of a whole program, and of each e-node as an extraction problem."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import fsum, inf, isnan, prod
from numbers import Real

from egraph.errors import InputError
from egraph.ir import DType, Graph, Node, Op, Role, Shape, Trait, Value, walk
from egraph.ir.sizes import Sizes
from egraph.numerics.folding import may_fold
from egraph.numerics.grid import quantum_of
from egraph.saturation.stored import StoredForms
from egraph.saturation.terms import Term, Terms
from egraph.targets import Target
from extract import Problem
from extract.costs import CostModel, ENode, TensorView


class Viewer:
    """Shows tensors and ops as a cost model sees them. Equal ones share one view."""

    def __init__(self, target: Target, sizes: Sizes) -> None:
        self._target, self._sizes = target, sizes
        self._tensors: dict[tuple[DType, Shape | None, bool], TensorView] = {}
        self._ops: dict[tuple[object, ...], ENode] = {}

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


class Pricer:
    """Asks a cost model about each distinct view once, and checks what it says."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        # The views are kept so that no other can take their identity.
        self._costs: dict[int, tuple[float, ENode]] = {}

    def __call__(self, view: ENode) -> float:
        known = self._costs.get(id(view))
        if known is None:
            cost = self._model(view)
            if not isinstance(cost, Real) or isnan(cost) or cost < 0:
                raise InputError(
                    f"the cost model gave {cost!r} for {view.op} on {view.dtype}. "
                    "A cost must be a number that is zero or more; infinity rules the node out."
                )
            known = self._costs[id(view)] = float(cost), view
        return known[0]

    def total(self, views: Iterable[tuple[Node, ENode]]) -> float:
        return fsum([self(view) for _, view in views])


def price_terms(
    terms: Terms,
    stored: StoredForms,
    target: Target,
    viewer: Viewer,
    price: Pricer,
    *,
    wide_weights: bool = False,
) -> tuple[list[Term], Problem]:
    """The terms that the target can use, and the problem whose nodes they are.

    A term with neither a leaf nor children nor a prototype is a stored form of a constant.
    """
    menu, bundles, unstorable = terms.lifted.menu, terms.bundles, target.unstorable
    views = list(map(viewer.tensor, terms.dtypes, terms.likely_shapes, terms.is_constant))
    view_id = list(map(id, views)).__getitem__
    costs: dict[tuple[object, ...], float] = {}

    def cost_of(term: Term, prototype: Node) -> float:
        if not menu.permits(target, prototype.op, terms.signature_of(term)):
            return inf
        is_fed = terms.is_constant[term.eclass]
        results = [
            viewer.tensor(v.dtype, v.likely_shape, is_fed) for v in terms.results_of(term) if v
        ]
        return price(viewer.op(prototype, [views[child] for child in term.children], results))

    usable = [
        Term(eclass)
        for eclass, step in stored.steps().items()
        if target.stores(terms.dtypes[eclass])
        and not (
            # The runtime would compute it at load, and the file stays small.
            target.folds_constants
            and not wide_weights
            and stored.grows_file(eclass)
            and step.prototype
            and menu.permits(target, step.prototype.op, terms.signature_of(step))
        )
    ]
    node_costs = [0.0] * len(usable)
    for term in terms.terms:
        eclass, children, prototype = term.eclass, term.children, term.prototype
        if eclass in children:
            continue
        if prototype is None:
            cost = inf if term.leaf and term.leaf.load and term.leaf.dtype in unstorable else 0.0
        else:
            key = (prototype, view_id(eclass), *map(view_id, children), *bundles.get(eclass, ()))
            if (cost := costs.get(key, -1.0)) < 0:
                cost = costs[key] = cost_of(term, prototype)
        if cost < inf:
            usable.append(term)
            node_costs.append(cost)
    unheld = {eclass for eclass in terms.constants if terms.dtypes[eclass] in unstorable}
    problem = Problem(
        len(views),
        [term.eclass for term in usable],
        [t.children if unheld.isdisjoint(t.children) else _needed(t, unheld) for t in usable],
        node_costs,
        list(dict.fromkeys(map(terms.class_of, terms.lifted.roots))),
    )
    return usable, problem


def _needed(term: Term, constants: Collection[int]) -> tuple[int, ...]:
    """The term's children, less those of these constants that are only settings of its op."""
    if term.prototype is None:
        return term.children
    positions = [at for at, value in enumerate(term.prototype.operands) if value]
    pairs = zip(positions, term.children, strict=True)
    return tuple(c for at, c in pairs if not (c in constants and term.prototype.op.is_setting(at)))


def favouring_the_model(problem: Problem, terms: Terms) -> tuple[Problem, float]:
    """The same problem, in which a tie goes to the program with the fewest new tensors.

    Also gives a bound on all the surcharges together, which is below any difference of true costs.
    """
    step = min((2.0 ** quantum_of(cost) for cost in set(problem.node_cost) if cost), default=0.0)
    surcharge, known = step / 2 ** (problem.class_count.bit_length() + 1), terms.model_class_count
    pairs = zip(problem.node_class, problem.node_cost, strict=True)
    costs = [cost + surcharge if eclass >= known else cost for eclass, cost in pairs]
    return replace(problem, node_cost=costs), step / 2
