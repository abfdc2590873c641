"""The legal e-nodes of an e-graph, with their costs, as an extraction problem."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from math import inf

from egraph.costs.models import ENode
from egraph.costs.pricing import ENodeBuilder, Pricer, in_full
from egraph.extract import Problem
from egraph.ir import Node
from egraph.numerics.grid import quantum_of
from egraph.saturation.terms import Term, Terms
from egraph.selection.origins import Origins
from egraph.selection.stored import StoredForms
from egraph.targets import Target


class TermViews:
    """E-nodes and e-classes as a cost model sees them."""

    def __init__(self, terms: Terms, enodes: ENodeBuilder) -> None:
        self._terms, self._enodes = terms, enodes
        self.tensors = list(
            map(enodes.tensor, terms.dtypes, terms.likely_shapes, terms.is_constant)
        )

    def shared(self, term: Term) -> ENode:
        assert term.prototype
        is_fed, tensor = self._terms.is_constant[term.eclass], self._enodes.tensor
        results = [
            tensor(v.dtype, v.likely_shape, is_fed) for v in self._terms.results_of(term) if v
        ]
        return self._enodes.op(term.prototype, [self.tensors[c] for c in term.children], results)

    def node(self, term: Term) -> Node:
        """The e-node's op, under the name that it has in a result."""
        assert term.prototype
        origin = self.origins.version(term)
        return replace(origin, attributes=term.prototype.attributes) if origin else term.prototype

    def in_full(self, term: Term) -> ENode:
        return in_full(self.shared(term), self.node(term))

    @cached_property
    def origins(self) -> Origins:
        return Origins(self._terms)

    @cached_property
    def names(self) -> list[str]:
        """The model's value that each class holds, or else one that it is a move away from."""
        names = {eclass: values[0].name for eclass, values in self.origins.values.items()}
        neighbours: dict[int, list[int]] = {}
        for term in self._terms.terms:
            if self._terms.is_move(term) or (term.children and not term.prototype):
                neighbours.setdefault(term.eclass, []).append(term.children[0])
                neighbours.setdefault(term.children[0], []).append(term.eclass)
        for eclass in (reached := list(names)):
            for neighbour in neighbours.get(eclass, ()):
                if neighbour not in names:
                    names[neighbour] = names[eclass]
                    reached.append(neighbour)
        return [names.get(eclass, "") for eclass in range(self._terms.class_count)]


def price_terms(
    terms: Terms,
    stored: StoredForms,
    target: Target,
    enodes: ENodeBuilder,
    price: Pricer,
    *,
    wide_weights: bool = False,
) -> tuple[list[Term], Problem]:
    """The terms that the target can use, and the problem whose nodes they are.

    A term with neither a leaf nor children nor a prototype is a stored form of a constant.
    """
    support, unstorable = terms.lifted.support, target.unstorable
    views = TermViews(terms, enodes)
    view_id = list(map(id, views.tensors)).__getitem__
    costs: dict[tuple[object, ...], float] = {}

    def cost_of(term: Term, prototype: Node) -> float:
        if not support.permits(target, prototype.op, terms.signature_of(term)):
            return inf
        return price(views.shared(term), views.node(term) if price.tells_nodes_apart else None)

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
            and support.permits(target, step.prototype.op, terms.signature_of(step))
        )
    ]
    node_costs = [0.0] * len(usable)
    for term in terms.terms:
        eclass, children, prototype = term.eclass, term.children, term.prototype
        if eclass in children:
            continue
        if prototype is None:
            cost = inf if term.leaf and term.leaf.load and term.leaf.dtype in unstorable else 0.0
        elif price.tells_nodes_apart:
            cost = cost_of(term, prototype)
        else:
            key = (prototype, view_id(eclass), *map(view_id, children))
            if (cost := costs.get(key, -1.0)) < 0:
                cost = costs[key] = cost_of(term, prototype)
        if cost < inf:
            usable.append(term)
            node_costs.append(cost)
    unheld = {eclass for eclass in terms.constants if terms.dtypes[eclass] in unstorable}
    problem = Problem(
        terms.class_count,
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
