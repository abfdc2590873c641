"""The stages in order: passes, saturation, pricing, extraction, and back to graphs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from egraph.costs.models import CostModel
from egraph.costs.pricing import Pricer
from egraph.errors import NoLegalProgramError
from egraph.extract import InfeasibleError, solve
from egraph.extractors import Candidates, run_extractor
from egraph.extractors import Extractor as Extractor
from egraph.ir import Graph, Program
from egraph.ir.sizes import Sizes
from egraph.passes.interface import size_bounds
from egraph.passes.options import Options
from egraph.passes.prepare import Prepared, prepare, with_lossy_steps
from egraph.saturation import engine
from egraph.saturation.lift import Lifted
from egraph.selection import diagnosis
from egraph.selection.problem import favouring_the_model
from egraph.selection.saturated import Saturated, Selection
from egraph.stages import Stages
from egraph.targets import Target

#: The share of its time limit that an extraction without a proof may spend on smaller e-graphs.
_OVERTIME = 0.25


def saturate_levels(
    program: Program, targets: Sequence[Target], options: Options, stages: Stages, deadline: float
) -> Iterator[Saturated]:
    """An e-graph for the level that was asked for, then for each stricter one that differs.

    Roundings are dropped before any cost is known, and keeping them can be cheaper.
    """
    with stages.timed("analyse"):
        sizes = Sizes(
            program.graphs, options.dims, bounds=size_bounds(program.graphs[0], options.ranges)
        )
        for value in program.graphs[0].inputs:
            sizes.of(value.shape or ())  # So that their names are the first guessed.
    seen = set()
    for level in (options.numerics, *options.numerics.stricter):
        with stages.timed("analyse"):
            prepared = prepare(program, targets, replace(options, numerics=level), sizes)
        if (key := (prepared.dropped_roundings, prepared.support.leaves_widened_ops)) not in seen:
            seen.add(key)
            yield saturate_prepared(prepared, stages, deadline)


def saturate_prepared(prepared: Prepared, stages: Stages, deadline: float) -> Saturated:
    options, targets = prepared.options, prepared.support.targets
    with stages.timed("analyse"):
        lifted = Lifted(prepared)
        if options.allow_lossy and options.has_only_our_rules:
            # The lossy steps that are sure to be needed, which spares a saturation.
            sure = [
                (n, target) for target in targets for n in diagnosis.sure_culprits(lifted, target)
            ]
            if (changed := with_lossy_steps(prepared, sure)) is not prepared:
                prepared, lifted = changed, Lifted(changed)
        lifted.add_rows()
    with stages.timed("saturate"):
        saturated = Saturated(prepared, *engine.saturate(lifted, options.families, deadline))
    lossy_targets = targets if options.allow_lossy else ()
    culprits = [(node, target) for target in lossy_targets for node in saturated.culprits(target)]
    changed = with_lossy_steps(prepared, culprits)
    return saturated if changed is prepared else saturate_prepared(changed, stages, deadline)


def select(
    space: Saturated,
    target: Target,
    cost: CostModel,
    stages: Stages,
    time_limit: float,
    extractor: Extractor | None,
) -> Selection:
    """The cheapest legal program of one e-graph, or the input if that is no worse.

    A search that runs out of time can do worse than one of a smaller e-graph. So those at which a
    shorter time limit would have stopped are then searched too, from the smallest on.
    """
    best = _select(space, target, cost, stages, time_limit, extractor)
    deadline = time.monotonic() + time_limit * _OVERTIME
    for iterations in range(space.run.iterations + 1 if best.timed_out else 0):
        if iterations and time.monotonic() > deadline:
            break
        with stages.timed("saturate"):
            lifted = Lifted(space.prepared)
            lifted.add_rows()
            reached = engine.saturate(lifted, space.options.families, deadline, iterations)
        smaller = Saturated(space.prepared, *reached)
        with suppress(NoLegalProgramError):
            left = max(deadline - time.monotonic(), time_limit * _OVERTIME / 2)
            if (found := _select(smaller, target, cost, stages, left, None)).cost < best.cost:
                best = replace(best, graphs=found.graphs, cost=found.cost)
    return best


def _select(
    space: Saturated,
    target: Target,
    cost: CostModel,
    stages: Stages,
    time_limit: float,
    extractor: Extractor | None,
) -> Selection:
    """An extractor that states an objective has the last word, as only it can measure that."""
    price, start = Pricer(cost), time.monotonic()
    with stages.timed("extract"):
        if lines := diagnosis.unstorable_ends(space.prepared.graphs[0], target):
            raise space.refusal(target, lines)
        usable, problem = space.priced(target, price)
        problem, surcharge = favouring_the_model(problem, space.terms)
        candidates = Candidates(space, target, price, usable, problem)
        try:
            if extractor:
                solution = run_extractor(extractor, candidates)
            else:
                solution = solve(candidates.problem, time_limit)
        except InfeasibleError:
            raise space.refusal(target) from None
    # A part of the problem is given up once it has had half of the time.
    timed_out = time.monotonic() - start >= time_limit / 2 and not (extractor or solution.optimal)
    optimal = solution.optimal
    gap = solution.cost - solution.lower_bound + (0 if optimal else surcharge)

    with stages.timed("rebuild"):
        graphs = candidates.graphs(solution.choice)
        if placed := candidates.placed:
            # The homes of pinned ops were taken as they are in the input.
            real = price.total(space.enodes[target].copies(graphs))
            if (unforeseen := real - placed.cost_of_copies(solution.choice)) > 0:
                optimal, gap = False, gap + unforeseen
        total = space.legal_cost(graphs, target, price)
        if solution.objective and total < inf:
            figures = solution.cost, solution.lower_bound, solution.optimal, False
            given, level = list(space.program.graphs), space.options.numerics
            graphs = given if space.may_keep_input and _is_same(graphs, given) else graphs
            return Selection(
                space, target, cost, graphs, *figures, level, stages, objective=solution.objective
            )
        if total == inf:
            # Pinned ops and the copies under outputs are not in the problem.
            optimal, gap = False, inf
        if space.may_keep_input:
            given = list(space.program.graphs)
            before = total if _is_same(graphs, given) else space.legal_cost(given, target, price)
            if before <= total:
                graphs, total = given, before
        if total == inf:
            raise space.refusal(target)
    bound, level = max(total - gap, 0.0), space.options.numerics
    return Selection(space, target, cost, graphs, total, bound, optimal, timed_out, level, stages)


def _is_same(graphs: Sequence[Graph], others: Sequence[Graph]) -> bool:
    return all(list(a.nodes) == list(b.nodes) for a, b in zip(graphs, others, strict=True))
