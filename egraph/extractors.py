"""What an extractor is given, and the check of what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isclose, isfinite
from numbers import Real
from typing import NamedTuple

from egraph.costs.models import ENode, TensorView
from egraph.costs.pricing import Pricer, in_full
from egraph.errors import InputError
from egraph.extract import ChoiceError, Problem, Solution, checked
from egraph.ir import Graph, Value
from egraph.saturation.terms import Term
from egraph.selection.problem import TermViews
from egraph.selection.saturated import Saturated
from egraph.targets import Target
from egraph.targets.widening import as_runtime_runs


class Step(NamedTuple):
    """One op of a program, with a number for the tensor in each operand and result."""

    node: ENode
    reads: tuple[int, ...]
    writes: tuple[int, ...]


def schedule(space: Saturated, graphs: Sequence[Graph], target: Target) -> list[Step]:
    """The ops in the order of the file, with the casts that the runtime adds."""
    numbers: dict[Value, int] = {}

    def numbered(values: Sequence[Value | None]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(value, len(numbers)) for value in values if value)

    views = space.enodes[target].nodes(as_runtime_runs(space.program, graphs, target))
    return [
        Step(in_full(view, node), numbered(node.operands), numbered(node.results))
        for node, view in views
    ]


class Candidates:
    """The e-nodes that a target can run, as a problem. With a fallback, each is in every place."""

    def __init__(
        self, space: Saturated, target: Target, price: Pricer, usable: list[Term], problem: Problem
    ) -> None:
        self.space, self.target, self._usable = space, target, usable
        self.placed = space.placed(usable, problem, target, price) if target.host else None
        self.problem = self.placed.problem if self.placed else problem
        #: The e-node that each node is. None for a copy, and for the root above a value's places.
        self.terms: Sequence[Term | None] = self.placed.terms if self.placed else usable

    def graphs(self, choice: Mapping[int, int]) -> list[Graph]:
        if self.placed:
            return self.space.rebuilt(self.placed.chosen_terms(choice), self.target)
        return self.space.rebuilt({c: self._usable[n] for c, n in choice.items()}, self.target)

    @cached_property
    def views(self) -> TermViews:
        return TermViews(self.space.terms, self.space.enodes[self.target])

    @cached_property
    def eclasses(self) -> Sequence[int]:
        """The e-class of the e-graph behind each class of the problem."""
        return self.placed.eclasses if self.placed else range(self.problem.class_count)

    def node(self, number: int) -> ENode | None:
        if self.placed and (copied := self.problem.node_class[number]) in self.placed.copies:
            tensor = self.views.tensors[self.eclasses[copied]]
            return self.space.enodes[self.target].copy(tensor, self.placed.copies[copied])
        term = self.terms[number]
        return self.views.in_full(term) if term and term.prototype else None

    def checked(self, choice: Mapping[int, int]) -> Solution:
        try:
            return checked(self.problem, choice)
        except ChoiceError as error:
            eclass = self.eclasses[error.eclass]
            raise InputError(
                f"the extractor's choice is no program: class {error.eclass} "
                f"({self.views.names[eclass]!r}, {self.views.tensors[eclass]}) {error.fault}."
            ) from None


@dataclass(frozen=True, eq=False, repr=False)
class TypedProblem(Problem):
    """An `extract.Problem` that also says what its nodes and classes are."""

    _candidates: Candidates = field(kw_only=True)

    @cached_property
    def nodes(self) -> list[ENode | None]:
        """None where no op runs: an input, a stored constant, or one of an op's results."""
        return list(map(self._candidates.node, range(len(self.node_class))))

    @cached_property
    def tensors(self) -> list[TensorView]:
        """The type of each class."""
        return [self._candidates.views.tensors[eclass] for eclass in self._candidates.eclasses]

    @cached_property
    def names(self) -> list[str]:
        """For each class, the model's value that it holds, perhaps in another dtype or layout."""
        return [self._candidates.views.names[eclass] for eclass in self._candidates.eclasses]

    def schedule(self, choice: Mapping[int, int]) -> list[Step]:
        """What `Result.schedule` will give if this is chosen, the ops outside the e-graph too."""
        source = self._candidates
        return schedule(source.space, source.graphs(source.checked(choice).choice), source.target)


Extractor = Callable[[TypedProblem], Solution]


def run_extractor(extractor: Extractor, candidates: Candidates) -> Solution:
    """Its solution, checked, and without a proof that was about other costs than ours."""
    ours = candidates.problem
    copies = list(ours.node_class), list(ours.node_children), list(ours.node_cost), list(ours.roots)
    given = extractor(TypedProblem(ours.class_count, *copies, _candidates=candidates))
    if not (isinstance(given, Solution) and isinstance(given.choice, Mapping)):
        raise InputError(
            "an extractor must return an `extract.Solution`, whose `choice` maps classes to nodes. "
            f"This one returned a {type(given).__name__}."
        )
    if not (isinstance(given.cost, Real) and isfinite(given.cost)):
        raise InputError(f"the extractor's cost is {given.cost!r}. Give a finite number.")
    summed = candidates.checked(given.choice)
    if given.objective:
        bound = given.cost if given.optimal else min(given.lower_bound, given.cost)
        return replace(given, choice=summed.choice, lower_bound=bound)
    if not isclose(given.cost, summed.cost):
        return replace(summed, lower_bound=-inf, optimal=False)
    bound = summed.cost if given.optimal else min(given.lower_bound, summed.cost)
    return replace(summed, lower_bound=bound, optimal=given.optimal)
