"""`precision=`: optimize, choose what to round, optimize again, and measure the result."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

from egraph.api.result import Result
from egraph.api.space import Space
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.pricing import Pricer
from egraph.errors import NoLegalProgramError
from egraph.extractors import Extractor
from egraph.files import PathLike
from egraph.ir import Graph, walk
from egraph.numerics.variants import half_floats
from egraph.passes.interface import keep_values
from egraph.pipeline import saturate_prepared
from egraph.precision.choice import NOTHING, Choice
from egraph.precision.lowering import Lowering
from egraph.precision.outcome import outcome
from egraph.precision.request import MARGIN, Request
from egraph.precision.samples import Measurement
from egraph.selection.saturated import Saturated
from egraph.stages import DEFAULT_TIME_LIMIT, Stages, collector_paused
from egraph.targets import Target


class LoweringSpace(Space):
    """The exact equals of a model. Each extraction also rounds what pays under its cost model."""

    def __init__(self, levels: Sequence[Saturated], stages: Stages, request: Request) -> None:
        super().__init__(levels, stages)
        self._exact, self._request = Space(levels, stages), request
        self._searches: dict[object, _Search] = {}

    def within(self, tolerance: float | None) -> Self:
        """This space with another tolerance. What was measured for one serves all."""
        other = copy(self)
        other._request = replace(self._request, tolerance=tolerance)
        return other

    @collector_paused()
    def extract(
        self,
        cost: CostSpec | None = None,
        target: PathLike | Target | None = None,
        *,
        time_limit: float = DEFAULT_TIME_LIMIT,
        extractor: Extractor | None = None,
    ) -> Result:
        chosen = self.target(target)
        # A search holds its cost model and its extractor, so no other can take their identity.
        key = id(cost), chosen, id(extractor), time_limit
        if key not in self._searches:
            extract = partial(
                Space.extract, cost=cost, target=chosen, time_limit=time_limit, extractor=extractor
            )
            price, stages = Pricer(cost_model(cost, chosen)), self._stages
            self._searches[key] = _Search(
                self._exact, extract, chosen, price, self._request, stages, time_limit
            )
        return self._searches[key].result(self._request)


class _Search:
    def __init__(
        self,
        space: Space,
        extract: Callable[[Space], Result],
        target: Target,
        price: Pricer,
        request: Request,
        stages: Stages,
        time_limit: float,
    ) -> None:
        self._space, self._extract, self._time_limit = space, extract, time_limit
        # Roundings are chosen on the optimized graph, where ops have their final forms and places.
        exact: Result | None = None
        with suppress(
            NoLegalProgramError
        ):  # The target may have some ops only in the narrow dtype.
            exact = extract(space)
        self._stages = (exact.stages if exact else stages).branch()
        main, *self._functions = exact.graphs if exact else space.prepared.graphs
        if main is space.program.graphs[0]:  # The model as it was read has no value marked as kept.
            main, *self._functions = keep_values(space.program.graphs, space.options.keep)
        with self._stages.timed("calibrate"):
            self._lowering = Lowering(
                space.prepared, main, target, price, request, stages.progress or (lambda _: None)
            )
        # A model with narrow floats of its own may overflow as it is, so it is no rival.
        results = (value for each in walk([main]) for node in each.nodes for value in node.results)
        self._rival = None if half_floats(results) else exact
        #: Of the cheapest choice, with and without narrow sums. Every tolerance starts from it.
        self._measurements: dict[bool, Measurement | None] = {}

    def result(self, request: Request) -> Result:
        choice, result = self._cheapest
        lowering, limit = self._lowering, request.largest_error
        # A tolerance is about the target. The default only keeps harmful roundings out.
        narrow_sums = bool(request.tolerance) and result.target.narrow_sums
        if narrow_sums not in self._measurements:
            self._measurements[narrow_sums] = self._measured(choice, result, narrow_sums)
        measured = self._measurements[narrow_sums]
        if measured and measured.error > limit / MARGIN:
            stages = result.stages.branch()
            with stages.timed("search"):
                choice = lowering.within(limit / MARGIN, measured.batch, narrow_sums=narrow_sums)
            choice, result = self._optimized(choice, stages)
            measured = self._measured(choice, result, narrow_sums)
        if measured and measured.error > limit:
            fault = f"its error is {measured.error:.1e}, which is above {limit:.1e}"
            raise NoLegalProgramError(
                f"{result.space.program.label}: even with only the roundings that "
                f"{result.target.name} and the model's interface demand, "
                f"{f'{measured.overflow!r} overflows' if measured.overflow else fault}."
            )
        precision = outcome(lowering, choice, request, result.graphs, result.cost, measured)
        return replace(result, precision=precision)

    @cached_property
    def _cheapest(self) -> tuple[Choice, Result]:
        return self._optimized(self._lowering.cheapest, self._stages)

    def _optimized(self, choice: Choice, stages: Stages) -> tuple[Choice, Result]:
        rival = self._rival
        if choice.rounded or not rival:
            result = self._extract(self._saturated(self._lowering.graph(choice), stages))
            if not rival or result.cost < rival.cost:
                return choice, result
            stages = result.stages
        return NOTHING, replace(rival, stages=stages)

    def _measured(self, choice: Choice, result: Result, narrow_sums: bool) -> Measurement | None:
        calibration = self._lowering.calibration
        if not calibration:
            return None
        if self._rival and choice is NOTHING:
            return Measurement(0.0, 0)
        with result.stages.timed("measure"):
            return calibration.measure(result.graphs[0], "measure", narrow_sums=narrow_sums)

    def _saturated(self, graph: Graph, stages: Stages) -> Space:
        prepared = self._space.prepared.with_graphs([graph, *self._functions])
        deadline = time.monotonic() + self._time_limit
        return Space(
            [saturate_prepared(replace(prepared, is_lowered=True), stages, deadline)], stages
        )
