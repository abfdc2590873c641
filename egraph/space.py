"""A saturated e-graph, from which programs can be extracted under any cost model."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import inf

from egraph import targets as target_files
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.models import CostModel, traffic
from egraph.costs.pricing import Pricer, Viewer
from egraph.errors import InputError, NoLegalProgramError
from egraph.extract import InfeasibleError, Problem, Solution, producible, solve, to_json
from egraph.files import PathLike
from egraph.ir import Graph, Node, Program
from egraph.ir.sizes import Sizes
from egraph.options import Options
from egraph.passes.prepare import Prepared, lift, prepare, with_lossy_steps
from egraph.result import Result, cheapest
from egraph.saturation import engine
from egraph.saturation.answers import Answers
from egraph.saturation.lift import Lifted
from egraph.saturation.quantized import add_requantizations
from egraph.saturation.terms import Term, Terms
from egraph.selection import diagnosis
from egraph.selection.origins import Origins
from egraph.selection.problem import favouring_the_model, price_terms
from egraph.selection.rebuild import Rebuilder
from egraph.selection.stored import StoredForms
from egraph.stages import DEFAULT_TIME_LIMIT, Stages, checked_time_limit, collector_paused
from egraph.targets import Target
from egraph.targets.legality import survey
from egraph.targets.menu import Leaving
from egraph.targets.runtime_patterns import with_casts_apart
from egraph.targets.widening import as_runtime_runs

Extractor = Callable[[Problem], Solution]

#: Of the time limit, a stricter level's extraction gets at least one part in this many.
_LEAST_SHARE = 8


class Space:
    """Every program that the rules reach from one model. Make one with `egraph.saturate`."""

    @collector_paused()
    def __init__(
        self,
        program: Program,
        targets: Sequence[Target],
        options: Options,
        stages: Stages,
        deadline: float,
        prepared: Prepared | None = None,
    ) -> None:
        self.program, self.targets, self.options = program, tuple(targets), options
        self._stages, self._deadline = stages, deadline
        is_asked_for = prepared is None
        with stages.timed("saturate"):
            self._rules = engine.compiled(options.families)
        with stages.timed("analyse"):
            self.sizes = Sizes(program.graphs, options.dims)
            for value in program.graphs[0].inputs:
                self.sizes.of(value.shape or ())  # So that their names are the first guessed.
            self._viewers = {target: Viewer(target, self.sizes) for target in targets}
            prepared = prepared or prepare(program, targets, options, self.sizes)
        self._saturate(prepared)
        while options.allow_lossy:
            culprits = [(node, target) for target in targets for node in self._culprits(target)]
            prepared = with_lossy_steps(self.prepared, culprits)
            if prepared is self.prepared:
                break
            self._saturate(prepared)
        self._stricter = list(self._stricter_spaces()) if is_asked_for else []

    @property
    def class_count(self) -> int:
        return len(self.terms.dtypes)

    @property
    def node_count(self) -> int:
        return len(self.terms.terms)

    @property
    def rules(self) -> Mapping[str, engine.RuleStats]:
        """Each rule's matches and time, by name."""
        return self._run.rules

    @property
    def stop_reason(self) -> str:
        """`saturated`, `round limit`, `node limit` or `time limit`."""
        return self._run.stop_reason

    @collector_paused()
    def extract(
        self,
        cost: CostSpec = "traffic",
        target: PathLike | Target | None = None,
        *,
        time_limit: float = DEFAULT_TIME_LIMIT,
        extractor: Extractor | None = None,
    ) -> Result:
        """The cheapest program of this space that the target can run.

        `extractor` takes the place of the optimal one: `extract.greedy` is an example.
        """
        chosen, stages = self._target(target), self._stages.branch()
        deadline, model = time.monotonic() + checked_time_limit(time_limit), cost_model(cost)
        results = [self._extract(model, chosen, stages, time_limit, extractor)]
        for space in self._stricter:
            left = max(deadline - time.monotonic(), time_limit / _LEAST_SHARE)
            with suppress(NoLegalProgramError):
                results.append(space._extract(model, chosen, stages, left, extractor))
        return cheapest(results)

    def _extract(
        self,
        model: CostModel,
        chosen: Target,
        stages: Stages,
        time_limit: float,
        extractor: Extractor | None,
    ) -> Result:
        price, start = Pricer(model), time.monotonic()
        with stages.timed("extract"):
            if lines := diagnosis.unstorable_ends(self.prepared.graphs[0], chosen):
                raise self._refusal(chosen, lines)
            usable, problem = self._priced(chosen, price)
            problem, surcharge = favouring_the_model(problem, self.terms)
            try:
                solution = extractor(problem) if extractor else solve(problem, time_limit)
            except InfeasibleError:
                raise self._refusal(chosen) from None
            if not solution.optimal:
                solution = replace(solution, lower_bound=solution.lower_bound - surcharge)
        # A part of the problem is given up once it has had half of the time.
        is_late = time.monotonic() - start >= time_limit / 2
        timed_out = is_late and not (extractor or solution.optimal)
        with stages.timed("rebuild"):
            choice = {eclass: usable[node] for eclass, node in solution.choice.items()}
            choice = self.terms.constants | choice  # Settings are not in the problem.
            rebuilder = Rebuilder(self.terms, self._origins, self.stored, choice, chosen)
            graphs = rebuilder.graphs(self.terms.lifted.graphs)
            if chosen.merges_casts and self.program.op("shape"):
                graphs = with_casts_apart(self.program, graphs, self.prepared.menu.left_to_runtime)
            total = self._cost(graphs, chosen, price)
            if total == inf:
                # Pinned ops and the copies under outputs are not in the problem.
                solution = replace(solution, lower_bound=-inf, optimal=False)
            # The runtime would skip the rounding of a kept value in the input.
            must_round = self.options.keep and self.prepared.menu.leaves_widened_ops
            if not (self.prepared.retyped or must_round):
                before = self._cost(self.program.graphs, chosen, price)
                if before <= total:
                    graphs, total = list(self.program.graphs), before
            if total == inf:
                raise self._refusal(chosen)
        return Result(self, chosen, model, graphs, total, solution, stages, timed_out)

    def score(self, graphs: Sequence[Graph], target: Target, cost: CostSpec) -> float:
        run = as_runtime_runs(self.program, graphs, target)
        return Pricer(cost_model(cost)).total(self.viewer(target).nodes(run))

    def viewer(self, target: Target) -> Viewer:
        return self._viewers[target]

    def to_json(self, cost: CostSpec = "traffic", target: PathLike | Target | None = None) -> str:
        """The e-nodes that the target can run, with their costs, as egraph-serialize JSON."""
        usable, problem = self._priced(self._target(target), Pricer(cost_model(cost)))
        return to_json(problem, [self._label(term) for term in usable])

    def to_egg(self) -> str:
        """A program that egglog runs to this e-graph: the rules, the facts and the schedule."""
        return engine.as_egg(self._rules, self._run)

    def __repr__(self) -> str:
        return (
            f"<Space of {self.program.label}: {self.class_count:,} classes, "
            f"{self.node_count:,} e-nodes, {self.stop_reason} after {self._run.rounds} rounds>"
        )

    def _stricter_spaces(self) -> Iterator["Space"]:
        """Roundings are dropped before any cost is known, and keeping them can be cheaper.

        So a level also has the programs of each stricter one that keeps other roundings.
        """
        seen = {(self.prepared.dropped_roundings, False)}
        for level in self.options.numerics.stricter:
            options = replace(self.options, numerics=level)
            with self._stages.timed("analyse"):
                prepared = prepare(self.program, self.targets, options, self.sizes)
            key = prepared.dropped_roundings, prepared.menu.leaves_widened_ops
            if key not in seen:
                seen.add(key)
                stages, deadline = self._stages, self._deadline
                yield Space(self.program, self.targets, options, stages, deadline, prepared)

    def _saturate(self, prepared: Prepared) -> None:
        with self._stages.timed("analyse"):
            prepared, lifted = self._lifted(prepared)
            answers = Answers(lifted, may_reorder_sums=self.options.numerics.drops_roundings)
            answers.add_sinks()
            add_requantizations(lifted)
        with self._stages.timed("saturate"):
            self._run, tables = engine.saturate(
                self._rules, lifted.vocabulary.take_rows, answers.answer, self._deadline
            )
            self.terms = Terms(tables, lifted)
            self.prepared, self.stored = prepared, StoredForms(self.terms)

    def _lifted(self, prepared: Prepared) -> tuple[Prepared, Lifted]:
        """Takes the lossy steps that are sure to be needed, which spares a saturation."""
        lifted = lift(prepared)
        if not self.options.allow_lossy or not self.options.has_only_our_rules:
            return prepared, lifted
        culprits = [
            (node, target)
            for target in self.targets
            for node in diagnosis.sure_culprits(prepared.graphs, lifted, target)
        ]
        changed = with_lossy_steps(prepared, culprits)
        return changed, lifted if changed is prepared else lift(changed)

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.terms)

    def _target(self, target: PathLike | Target | None) -> Target:
        names = ", ".join(known.name for known in self.targets)
        if target is None:
            if len(self.targets) > 1:
                raise InputError(f"this space has several targets. Name one of {names}.")
            return self.targets[0]
        wanted = target_files.load(target)
        if wanted not in self.targets:
            raise InputError(
                f"this space was saturated for {names}, and not for {wanted.name}. "
                "Pass every target to `saturate`."
            )
        return wanted

    def _priced(self, target: Target, price: Pricer) -> tuple[list[Term], Problem]:
        viewer, wide = self._viewers[target], self.options.wide_weights
        return price_terms(self.terms, self.stored, target, viewer, price, wide_weights=wide)

    def _culprits(self, target: Target) -> list[Node]:
        reachable = producible(self._priced(target, Pricer(traffic))[1])
        return diagnosis.culprits(self.prepared.graphs, self.terms, target, reachable)

    def _refusal(self, target: Target, lines: Sequence[str] = ()) -> NoLegalProgramError:
        if not lines and (culprits := self._culprits(target)):
            lines = diagnosis.describe(
                culprits, self.terms, target, was_lossy=self.options.allow_lossy
            )
        lines = lines or diagnosis.unstorable_constants(self.prepared.graphs, target)
        reasons = "\n".join(lines) or "  The rules and the cost model leave no way to some output."
        return NoLegalProgramError(
            f"{self.program.label}: {target.name} has no legal program for it.\n{reasons}"
        )

    def _cost(self, graphs: Sequence[Graph], target: Target, price: Pricer) -> float:
        """Infinite for a program that the target cannot run as it is."""
        legality = survey(graphs, target)
        leaving = self.options.leaving
        is_left = legality.ok and (not legality.widened or Leaving.WIDENED in leaving)
        if not (is_left or Leaving.ILLEGAL in leaving):
            return inf
        run = as_runtime_runs(self.program, graphs, target) if legality.widened else graphs
        return price.total(self._viewers[target].nodes(run))

    def _label(self, term: Term) -> str:
        dtype = self.terms.dtypes[term.eclass]
        if term.prototype:
            return f"{term.prototype.op.name} {self.terms.signature_of(term)}"
        if term.children:
            return f"result {term.result}"
        return f"{term.leaf.name if term.leaf else 'constant'} {dtype}"
