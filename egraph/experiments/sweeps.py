"""Every combination of models, targets, numerics and cost models."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import Unpack

from egraph.api import SaturateOptions, TargetSpec
from egraph.api.precision import LoweringSpace
from egraph.api.space import Space
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.models import CostModel
from egraph.errors import InputError
from egraph.experiments.jobs import Failure, attempt, run_all
from egraph.experiments.subjects import Subject, named, subjects
from egraph.experiments.table import Row, Table
from egraph.passes.levels import Numerics
from egraph.stages import DEFAULT_TIME_LIMIT
from egraph.targets import Target, load

_TALLIED = ("cost", "ops", "casts", "cast_bytes", "transposes", "transpose_bytes")
_COLUMNS = (
    *("status", "reason", *_TALLIED),
    *(f"{name}_before" for name in (*_TALLIED, "illegal_ops")),
    *("traffic", "lower_bound", "optimal", "unchecked_ops", "lossy_steps"),
    *("e_nodes", "stop_reason", "saturate_seconds", "extract_seconds"),
)
_OF_PRECISION = ("tolerance", "error", "rounded_values", "narrow_weights")


def sweep(
    models: object,
    targets: TargetSpec | Iterable[TargetSpec] | Mapping[str, TargetSpec] = "any",
    numerics: str | Iterable[str] = "exact",
    costs: CostSpec | Iterable[CostSpec] | Mapping[str, CostSpec] = "traffic",
    *,
    tolerances: Iterable[float | None] = (),
    executor: Executor | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    per_model: Mapping[str, SaturateOptions] | None = None,
    **options: Unpack[SaturateOptions],
) -> Table:
    """Optimize under every combination, with a row for each. One that fails has its `reason`.

    Each of the four axes takes one item, several, or a mapping from labels to items. A model is
    saturated once for each target and level, and extracted under every cost model.

    Args:
        tolerances: A fifth axis, for `precision`. They share one calibration.
        executor: Any `concurrent.futures` executor. By default, a process for each core.
        time_limit: Seconds for each saturation, and for each extraction.
        per_model: Options for single models, by label. They replace the shared ones.
        options: Those of `saturate`.
    """
    by_label = named("target", targets, lambda target: load(target).name)
    loaded = {label: load(target) for label, target in by_label.items()}
    levels = [str(Numerics.parse(level)) for level in named("level", numerics).values()]
    priced = {name: cost_model(cost) for name, cost in named("cost", costs).items()}
    spaces = list(product(subjects(models, time_limit, options, per_model), loaded, levels))
    tolerances = list(tolerances)
    is_lowered = any(subject.options.get("precision") for subject, _, _ in spaces)
    if tolerances and not is_lowered:
        raise InputError('tolerances serve a precision. Add precision="f16" or "bf16".')
    jobs = [
        partial(_explore, subject, loaded[target], level, list(priced.values()), tolerances)
        for subject, target, level in spaces
    ]
    table, columns = Table(), (*_COLUMNS, *(_OF_PRECISION if is_lowered else ()))
    for (subject, target, level), outcome in zip(spaces, run_all(jobs, executor), strict=True):
        settings = list(product(priced, tolerances or [subject.options.get("tolerance")]))
        cells = [outcome] * len(settings) if isinstance(outcome, Failure) else outcome
        for (cost, tolerance), cell in zip(settings, cells, strict=True):
            known = cell._asdict() if isinstance(cell, Failure) else cell
            known["tolerance"] = tolerance
            row = {"model": subject.name, "target": target, "numerics": level, "cost_model": cost}
            table.append(row | {column: known.get(column) for column in columns})
    return table


def _explore(
    subject: Subject,
    target: Target,
    level: str,
    costs: Sequence[CostModel],
    tolerances: Sequence[float | None],
) -> list[Row | Failure]:
    """Saturate once, and give the figures under each cost model at each tolerance."""
    space = subject.saturate(target, level)
    spaces = [
        space.within(each) if isinstance(space, LoweringSpace) else space for each in tolerances
    ]
    return [
        attempt(partial(_figures, each, cost, subject.time_limit))
        for cost, each in product(costs, spaces or [space])
    ]


def _figures(space: Space, cost: CostModel, time_limit: float) -> Row:
    result = space.extract(cost, time_limit=time_limit)
    summary = result.summary()
    extracting = result.timings["extract"] + result.timings["rebuild"]
    return {
        **vars(summary),
        **vars(summary.after),
        **(vars(summary.precision) if summary.precision else {}),
        **{f"{name}_before": figure for name, figure in vars(summary.before).items()},
        "status": "ok",
        "reason": "",
        "traffic": result.score("traffic"),
        "lossy_steps": len(summary.lossy_steps),
        "e_nodes": result.space.node_count,
        "saturate_seconds": sum(result.timings.values()) - extracting,
        "extract_seconds": extracting,
    }
