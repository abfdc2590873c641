"""An extracted program, with its cost and what is proven of it."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egraph import formats
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.pricing import Pricer
from egraph.extractors import Step, schedule
from egraph.files import PathLike
from egraph.ir import Value
from egraph.report.eclasses import EClass, Inspector
from egraph.report.explanations import Explanation, explain
from egraph.report.summary import Summary, summarize
from egraph.selection.saturated import Selection
from egraph.stages import collector_paused

if TYPE_CHECKING:
    from egraph.api.space import Space


class Result(Selection):
    """What `egraph.optimize` and `Space.extract` return. Print it for a summary."""

    space: Space

    @cached_property
    def model(self) -> Any:
        """The program, of the kind that came in.

        A path gives an `onnx_ir.Model`, MLIR text or an `ExportedProgram`.
        """
        return self.space.program.build(self.graphs)

    @collector_paused()
    def save(self, path: PathLike) -> list[Path]:
        """Write the program, whole or not at all. Returns its file, and any file of its weights."""
        formats.check_output(path, self.space.program.suffix)
        with self.stages.timed("write"):
            files = [Path(path), *(self.space.program.save(self.graphs, path) or ())]
        self.file_bytes = sum(file.stat().st_size for file in files[:2])
        return files

    def score(self, cost: CostSpec) -> float:
        """The cost of this program under another cost model."""
        return Pricer(cost_model(cost)).total(self.space.as_run(self.graphs, self.target))

    def schedule(self) -> list[Step]:
        """Each op in the order of the file, with the tensors that it reads and writes."""
        return schedule(self.space, self.graphs, self.target)

    def summary(self) -> Summary:
        """The figures before and after, the proof, and every assumption that was used."""
        return summarize(self)

    def explain(self) -> list[Explanation]:
        """Each cast, transpose and fallback that stays, with the reason, the costliest first."""
        return explain(self)

    def eclass(self, value: str | Value) -> EClass:
        """As `Space.eclass`, with this program's choices marked. It takes its new values too."""
        return Inspector(self.space, self.target, self.cost_model, self.graphs).eclass(value)

    def report(self, path: PathLike) -> None:
        """Write the summary and the costliest casts as one HTML page, whole or not at all."""
        from egraph.report.page import write_page

        write_page(self, path)

    def _repr_html_(self) -> str:
        from egraph.report.page import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        return str(self.summary())
