"""A saturated e-graph, from which programs can be extracted under any cost model."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from egraph.api.result import Result
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.pricing import Pricer
from egraph.errors import NoLegalProgramError
from egraph.extractors import Candidates, Extractor
from egraph.files import PathLike
from egraph.pipeline import select
from egraph.report.eclasses import EClass, Inspector
from egraph.report.misses import Miss, why_not
from egraph.report.serialized import as_json
from egraph.selection.measured import measured
from egraph.selection.saturated import Saturated
from egraph.stages import DEFAULT_TIME_LIMIT, Stages, checked_time_limit, collector_paused
from egraph.targets import Target

#: Of the time limit, a stricter level's extraction gets at least one part in this many.
_LEAST_SHARE = 8


class Space(Saturated):
    """Every program that the rules reach from one model. Make one with `egraph.saturate`."""

    def __init__(self, levels: Sequence[Saturated], stages: Stages) -> None:
        super().__init__(levels[0].prepared, levels[0].terms, levels[0].run)
        self._stricter, self._stages = [Space([level], stages) for level in levels[1:]], stages

    @collector_paused()
    def extract(
        self,
        cost: CostSpec | None = None,
        target: PathLike | Target | None = None,
        *,
        time_limit: float = DEFAULT_TIME_LIMIT,
        extractor: Extractor | None = None,
    ) -> Result:
        """The cheapest program of this space that the target can run.

        `extractor` takes the place of the optimal one: `extract.greedy` is an example.
        """
        chosen, stages = self.target(target), self._stages.branch()
        deadline = time.monotonic() + checked_time_limit(time_limit)
        model = cost_model(cost, chosen)
        found = [select(self, chosen, model, stages, time_limit, extractor)]
        for level in self._stricter:
            left = max(deadline - time.monotonic(), time_limit / _LEAST_SHARE)
            with suppress(NoLegalProgramError):
                found.append(select(level, chosen, model, stages, left, extractor))
        best = min(found, key=lambda each: (not each.objective, each.cost))
        stops = [each.space.stop_reason for each in (best, *found)]
        stop_reason = next((stop for stop in stops if stop != "saturated"), "saturated")
        is_cheapest = all(each.optimal or each.lower_bound >= best.cost for each in found)
        ran_out = not is_cheapest and any(each.timed_out for each in found)
        best = replace(
            best,
            numerics=self.options.numerics,
            optimal=is_cheapest and stop_reason == "saturated",
            timed_out=ran_out or "time limit" in stops,
            stop_reason=stop_reason,
            lower_bound=min(each.lower_bound for each in found),
        )
        is_for_vela = chosen.vela and self.program.suffix == ".mlir" and best.changed
        # A cost or an objective that the user names has the last word.
        if is_for_vela and cost is None and not best.objective:
            with stages.timed("compile"):
                best = measured(best, deadline)
        return Result(**vars(best))

    def to_json(self, cost: CostSpec | None = None, target: PathLike | Target | None = None) -> str:
        """The e-nodes that the target can run, with their costs, as egraph-serialize JSON."""
        chosen = self.target(target)
        price = Pricer(cost_model(cost, chosen))
        return as_json(Candidates(self, chosen, price, *self.priced(chosen, price)))

    def eclass(
        self, name: str, cost: CostSpec | None = None, target: PathLike | Target | None = None
    ) -> EClass:
        """The ways to compute a value of the model, with their costs and why some are illegal."""
        chosen = self.target(target)
        return Inspector(self, chosen, cost_model(cost, chosen)).eclass(name)

    def why_not(self, rule: str) -> Miss:
        """Whether the pattern, a guard or the right side kept a rule from firing."""
        return why_not(self, rule)
