"""An extracted program, with its cost and what is proven of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egraph import formats
from egraph.costs.lookup import CostSpec
from egraph.costs.models import CostModel
from egraph.extract import Solution
from egraph.files import PathLike
from egraph.ir import Graph
from egraph.report.explanations import Explanation, explain
from egraph.report.summary import Summary, summarize
from egraph.stages import Stages, collector_paused
from egraph.targets import Target

if TYPE_CHECKING:
    from egraph.space import Space


class Result:
    """What `egraph.optimize` and `Space.extract` return. Print it for a summary."""

    def __init__(
        self,
        space: Space,
        target: Target,
        cost_model: CostModel,
        graphs: Sequence[Graph],
        cost: float,
        solution: Solution,
        stages: Stages,
        timed_out: bool,
    ) -> None:
        self.space, self.target, self.cost_model, self.graphs = space, target, cost_model, graphs
        #: The level that was asked for. That of `space` is stricter if its program was cheaper.
        self.numerics = space.options.numerics
        #: The cost of this program under the cost model that chose it.
        self.cost = cost
        #: Whether it is proven that no program in the space costs less.
        self.optimal = solution.optimal
        #: No program in the space costs less than this.
        self.lower_bound = max(cost - (solution.cost - solution.lower_bound), 0.0)
        #: Whether extraction reached its time limit before it had a proof.
        self.timed_out = timed_out
        #: The size of its files, once it has been saved.
        self.file_bytes: int | None = None
        self._stages = stages

    @cached_property
    def model(self) -> Any:
        """The program, of the kind that came in.

        A path gives an `onnx_ir.Model`, MLIR text or an `ExportedProgram`.
        """
        return self.space.program.build(self.graphs)

    @property
    def changed(self) -> bool:
        """False if the input was legal, and nothing was cheaper."""
        program = self.space.program
        return bool(program.repairs) or list(self.graphs) != list(program.graphs)

    @property
    def timings(self) -> Mapping[str, float]:
        """The seconds that each stage took."""
        return self._stages.seconds

    @collector_paused()
    def save(self, path: PathLike) -> list[Path]:
        """Write the program, whole or not at all. Returns its file, and any file of its weights."""
        formats.check_output(path, self.space.program.suffix)
        with self._stages.timed("write"):
            files = [Path(path), *(self.space.program.save(self.graphs, path) or ())]
        self.file_bytes = sum(file.stat().st_size for file in files[:2])
        return files

    def score(self, cost: CostSpec) -> float:
        """The cost of this program under another cost model."""
        return self.space.score(self.graphs, self.target, cost)

    def summary(self) -> Summary:
        """The figures before and after, the proof, and every assumption that was used."""
        return summarize(self)

    def explain(self) -> list[Explanation]:
        """Each cast that stays, with the reason why, the costliest first."""
        return explain(self)

    def report(self, path: PathLike) -> None:
        """Write the summary and the costliest casts as one HTML page, whole or not at all."""
        from egraph.report.page import write_page

        write_page(self, path)

    def _repr_html_(self) -> str:
        from egraph.report.page import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        return str(self.summary())


def cheapest(results: Sequence[Result]) -> Result:
    """The best of several levels, with what is proven of them all. The first was asked for."""
    best = min(results, key=lambda result: result.cost)
    best.numerics = results[0].numerics
    best.optimal = all(result.optimal or result.lower_bound >= best.cost for result in results)
    best.timed_out = not best.optimal and any(result.timed_out for result in results)
    best.lower_bound = min(result.lower_bound for result in results)
    return best
