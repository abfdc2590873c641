"""Every combination of models, targets, numerics and cost models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Unpack

from egraph.api import SaturateOptions, TargetSpec, saturate
from egraph.api.result import Result
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.models import CostModel
from egraph.experiments.jobs import Failure, run_all
from egraph.experiments.subjects import Subject, named, subjects
from egraph.experiments.table import Row, Table
from egraph.passes.levels import Numerics
from egraph.stages import DEFAULT_TIME_LIMIT, checked_time_limit
from egraph.targets import Target, load

_TALLIED = ("cost", "ops", "casts", "cast_bytes", "transposes", "transpose_bytes")
_FIGURES = (
    *_TALLIED,
    *(f"{name}_before" for name in (*_TALLIED, "illegal_ops")),
    *("traffic", "lower_bound", "optimal", "unchecked_ops", "lossy_steps"),
    *("e_nodes", "stop_reason", "saturate_seconds", "extract_seconds"),
)


def sweep(
    models: object,
    targets: TargetSpec | Iterable[TargetSpec] | Mapping[str, TargetSpec] = "any",
    numerics: str | Iterable[str] = "exact",
    costs: CostSpec | Iterable[CostSpec] | Mapping[str, CostSpec] = "traffic",
    *,
    executor: Executor | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    per_model: Mapping[str, SaturateOptions] | None = None,
    **options: Unpack[SaturateOptions],
) -> Table:
    """Optimize under every combination, with a row for each. One that fails has its `reason`.

    Each of the four axes takes one item, several, or a mapping from labels to items. A model is
    saturated once for each target and level, and extracted under every cost model.

    Args:
        executor: Any `concurrent.futures` executor. By default, a process for each core.
        time_limit: Seconds for each saturation, and for each extraction.
        per_model: Options for single models, by label. They replace the shared ones.
        options: Those of `saturate`.
    """
    checked_time_limit(time_limit)
    by_label = named("target", targets, lambda target: load(target).name)
    loaded = {label: load(target) for label, target in by_label.items()}
    levels = [str(Numerics.parse(level)) for level in named("level", numerics, str).values()]
    priced = {name: cost_model(cost) for name, cost in named("cost", costs, _cost_name).items()}
    spaces = list(product(subjects(models, options, per_model), loaded, levels))
    jobs = [
        partial(_explore, subject, loaded[target], level, list(priced.values()), time_limit)
        for subject, target, level in spaces
    ]
    table = Table()
    for (subject, target, level), outcome in zip(spaces, run_all(jobs, executor), strict=True):
        cells = [outcome] * len(priced) if isinstance(outcome, Failure) else outcome
        for cost, cell in zip(priced, cells, strict=True):
            row = {"model": subject.name, "target": target, "numerics": level, "cost_model": cost}
            if isinstance(cell, Failure):
                table.append(row | vars(cell) | dict.fromkeys(_FIGURES))
            else:
                table.append(row | {"status": "ok", "reason": ""} | {k: cell[k] for k in _FIGURES})
    return table


def _explore(
    subject: Subject, target: Target, level: str, costs: Sequence[CostModel], time_limit: float
) -> list[Row | Failure]:
    """Saturate once, and give the figures under each cost model."""
    space = saturate(subject.model, target, level, time_limit=time_limit, **subject.options)
    cells: list[Row | Failure] = []
    for cost in costs:
        try:
            cells.append(_figures(space.extract(cost, time_limit=time_limit)))
        except Exception as error:  # A cost model is the user's code.
            cells.append(Failure.of(error))
    return cells


def _figures(result: Result) -> Row:
    summary = result.summary()
    extracting = result.timings["extract"] + result.timings["rebuild"]
    return {
        **vars(summary.after),
        **{f"{name}_before": figure for name, figure in vars(summary.before).items()},
        "traffic": result.score("traffic"),
        "lower_bound": result.lower_bound,
        "optimal": result.optimal,
        "lossy_steps": len(summary.lossy_steps),
        "e_nodes": result.space.node_count,
        "stop_reason": summary.stop_reason,
        "saturate_seconds": sum(result.timings.values()) - extracting,
        "extract_seconds": extracting,
    }


def _cost_name(cost: CostSpec) -> str:
    if isinstance(cost, str | os.PathLike):
        return Path(cost).name
    return getattr(cost, "__name__", type(cost).__name__)
