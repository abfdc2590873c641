"""A saturated e-graph with all that is needed to price it, and a program chosen from one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from egraph.costs.models import CostModel, ENode, traffic
from egraph.costs.pricing import ENodeBuilder, Pricer
from egraph.errors import InputError, NoLegalProgramError
from egraph.extract import Problem, producible
from egraph.files import PathLike
from egraph.formats.tosa.vela import Estimates
from egraph.ir import Graph, Node
from egraph.passes.levels import Numerics
from egraph.passes.prepare import Prepared
from egraph.saturation.engine import RuleStats, Run
from egraph.saturation.export import as_egg
from egraph.saturation.terms import Term, Terms
from egraph.selection import diagnosis
from egraph.selection.origins import Origins
from egraph.selection.placed import Placed
from egraph.selection.problem import price_terms
from egraph.selection.rebuild import Rebuilder
from egraph.selection.stored import StoredForms
from egraph.stages import Stages
from egraph.targets import Target, load
from egraph.targets.legality import survey
from egraph.targets.runtime_patterns import with_casts_apart
from egraph.targets.support import Leaving

if TYPE_CHECKING:
    from egraph.precision.outcome import Precision


class Saturated:
    def __init__(self, prepared: Prepared, terms: Terms, run: Run) -> None:
        self.prepared, self.terms, self.run = prepared, terms, run
        self.program, self.options, self.sizes = prepared.program, prepared.options, prepared.sizes
        self.targets = tuple(prepared.support.targets)
        self.class_count, self.node_count = terms.class_count, len(terms.terms)
        #: Each rule's matches, time and refusals, by name.
        self.rules: Mapping[str, RuleStats] = run.rules
        #: `saturated`, `iteration limit`, `node limit` or `time limit`.
        self.stop_reason = run.stop_reason
        self.enodes = {target: ENodeBuilder(target, self.sizes) for target in self.targets}

    def to_egg(self) -> str:
        """A program that egglog runs to this e-graph: the rules, the model and the schedule."""
        return as_egg(self.terms.lifted, self.run)

    def __repr__(self) -> str:
        return (
            f"<Space of {self.program.label}: {self.class_count:,} classes, {self.node_count:,} "
            f"e-nodes, {self.stop_reason} after {self.run.iterations} iterations>"
        )

    def target(self, target: PathLike | Target | None) -> Target:
        names = ", ".join(known.name for known in self.targets)
        if target is None and len(self.targets) > 1:
            raise InputError(f"this space has several targets. Name one of {names}.")
        wanted = self.targets[0] if target is None else load(target)
        if wanted not in self.targets:
            raise InputError(
                f"this space was saturated for {names}, and not for {wanted.name}. "
                "Pass every target to `saturate`."
            )
        return wanted

    def priced(self, target: Target, price: Pricer) -> tuple[list[Term], Problem]:
        enodes, wide = self.enodes[target], self.options.wide_weights
        return price_terms(self.terms, self.stored, target, enodes, price, wide_weights=wide)

    def placed(self, usable: list[Term], problem: Problem, target: Target, price: Pricer) -> Placed:
        terms, enodes = self.terms, self.enodes[target]

        def copy_cost(eclass: int, to_host: bool) -> float:
            tensor = enodes.tensor(terms.dtypes[eclass], terms.likely_shapes[eclass], False)
            return price(enodes.copy(tensor, to_host))

        given = enodes.placement(tuple(self.prepared.graphs))
        return Placed(terms, usable, problem, target, given, copy_cost)

    def rebuilt(self, choice: dict[int, Term], target: Target) -> list[Graph]:
        choice = self.terms.constants | choice  # Settings are not in the problem.
        rebuilder = Rebuilder(self.terms, self._origins, self.stored, choice, target)
        graphs = rebuilder.graphs(self.prepared.graphs)
        if target.merges_casts and self.program.op("shape"):
            return with_casts_apart(self.program, graphs, self.prepared.support.left_to_runtime)
        return graphs

    def as_run(self, graphs: Sequence[Graph], target: Target) -> Iterator[tuple[Node, ENode]]:
        return self.enodes[target].as_run(self.program, graphs)

    def legal_cost(self, graphs: Sequence[Graph], target: Target, price: Pricer) -> float:
        """Infinite for a program that the target cannot run as it is."""
        legality, leaving = survey(graphs, target), self.options.leaving
        is_left = legality.ok and (not legality.widened or Leaving.WIDENED in leaving)
        if not (is_left or Leaving.ILLEGAL in leaving):
            return inf
        is_as_written = not (legality.widened or target.host)
        return price.total(
            self.enodes[target].nodes(graphs) if is_as_written else self.as_run(graphs, target)
        )

    @property
    def may_keep_input(self) -> bool:
        # The runtime would skip the rounding of a kept value in the input.
        must_round = self.options.keep and self.prepared.support.leaves_widened_ops
        return not (self.prepared.retyped or self.prepared.is_lowered or must_round)

    def culprits(self, target: Target) -> list[Node]:
        reachable = producible(self.priced(target, Pricer(traffic))[1])
        return diagnosis.culprits(self.prepared.graphs, self.terms, target, reachable)

    def refusal(self, target: Target, lines: Sequence[str] = ()) -> NoLegalProgramError:
        if not lines and (culprits := self.culprits(target)):
            was_lossy = self.options.allow_lossy
            lines = diagnosis.describe(culprits, self.terms, target, was_lossy=was_lossy)
        lines = lines or diagnosis.unstorable_constants(self.prepared.graphs, target)
        reasons = "\n".join(lines) or "  The rules and the cost model leave no way to some output."
        if advice := survey(self.prepared.graphs, target).advice_to_quantize:
            reasons += f"\n{advice}"
        return NoLegalProgramError(
            f"{self.program.label}: {target.name} has no legal program for it.\n{reasons}"
        )

    @cached_property
    def stored(self) -> StoredForms:
        return StoredForms(self.terms)

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.terms)


@dataclass(eq=False, repr=False)
class Selection:
    space: Saturated
    target: Target
    cost_model: CostModel
    graphs: Sequence[Graph]
    #: The cost of this program under the cost model that chose it, or else the `objective`.
    cost: float
    #: No program that saturation reached costs less than this.
    lower_bound: float
    #: Whether saturation ran to its end, and no program that it reached costs less than `cost`.
    optimal: bool
    #: Whether the time limit cut saturation short, or extraction before it had a proof.
    timed_out: bool
    #: The level that was asked for. That of `space` is stricter if its program was cheaper.
    numerics: Numerics
    stages: Stages
    #: The size of its files, once it has been saved.
    file_bytes: int | None = None
    #: What `cost` measures, if an extractor stated an objective of its own.
    objective: str = ""
    #: `saturated`, or the budget that ran out in any e-graph that was searched.
    stop_reason: str = "saturated"
    #: For a target that Vela compiles for: its figures, or why there are none.
    vela: Estimates | None = None
    #: What `precision=` rounded, and the error that was measured.
    precision: "Precision | None" = None

    @property
    def changed(self) -> bool:
        """False if the input was legal, and nothing was cheaper."""
        program = self.space.program
        return bool(program.repairs) or list(self.graphs) != list(program.graphs)

    @property
    def timings(self) -> Mapping[str, float]:
        """The seconds that each stage took."""
        return self.stages.seconds
