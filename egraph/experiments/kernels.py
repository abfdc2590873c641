"""Which one kernel or cast, added to a target, would save the most."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from math import fsum
from typing import NamedTuple, Unpack, cast

from egraph.api import SaturateOptions, TargetSpec
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.models import CostModel
from egraph.errors import InputError, NoLegalProgramError
from egraph.experiments.jobs import Failure, Outcome, run_all
from egraph.experiments.subjects import Subject, subjects
from egraph.experiments.table import Row, Table
from egraph.ir import DType, Op, Role, Signature, walk
from egraph.passes.levels import Numerics
from egraph.stages import DEFAULT_TIME_LIMIT
from egraph.targets import Target, Verdict, load
from egraph.targets.rows import data_dtypes

#: The `op` and `dtypes` of `Target.with_kernel`.
_Kernel = tuple[str, str]


class _Best(NamedTuple):
    #: None if there is no legal program.
    cost: float | None
    is_proven: bool


def missing_kernels(
    models: object,
    target: TargetSpec,
    numerics: str = "exact",
    cost: CostSpec = "traffic",
    *,
    executor: Executor | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    per_model: Mapping[str, SaturateOptions] | None = None,
    **options: Unpack[SaturateOptions],
) -> Table:
    """A row for each kernel and cast that the target lacks and the models could use, best first.

    Those that make the most models legal lead, then those that save the most. Each figure comes
    from optimizing for `target.with_kernel(row["op"], row["dtypes"])`. The arguments are those of
    `sweep`, with one target, level and cost model.
    """
    base, level, price = load(target), str(Numerics.parse(numerics)), cost_model(cost)
    chosen = subjects(models, time_limit, options, per_model)
    wanted = _run([partial(_candidates, subject, base, level) for subject in chosen], executor)
    trials = [
        (subject, kernel)
        for subject, kernels in zip(chosen, wanted, strict=True)
        for kernel in (None, *kernels)
    ]
    outcomes = _run([partial(_best, *trial, base, level, price) for trial in trials], executor)
    found: dict[_Kernel | None, dict[str, _Best]] = {}
    for (subject, kernel), best in zip(trials, outcomes, strict=True):
        found.setdefault(kernel, {})[subject.name] = best
    rows = [_row(kernel, found[None], bests) for kernel, bests in found.items() if kernel]
    rows.sort(key=lambda row: (-row["made_legal"], -row["saving"], row["op"], row["dtypes"]))
    return Table(rows)


def _run(jobs: Sequence[partial[Outcome]], executor: Executor | None) -> list[Outcome]:
    """Each job's first argument is its model. A ranking that left one out would mislead."""
    outcomes = run_all(jobs, executor)
    for job, outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            raise InputError(f"cannot rank kernels on {job.args[0].name!r}: {outcome.reason}")
    return cast(list[Outcome], outcomes)


def _candidates(subject: Subject, target: Target, level: str) -> list[_Kernel]:
    """What the target rules out of the model, and of the programs that the rules reach from it."""
    space = subject.saturate([target, "any"], level)
    terms, graphs = space.terms, walk([*space.program.graphs, *space.prepared.graphs])
    written = [(node.op, node.signature) for graph in graphs for node in graph.nodes]
    reached = [(t.prototype.op, terms.signature_of(t)) for t in terms.terms if t.prototype]
    uses = dict.fromkeys(written + reached)
    lacking = dict.fromkeys(use for use in uses if target.judge(*use) is Verdict.ILLEGAL)
    # An op could run in any wide dtype, but would gain nothing by one that no other op has.
    familiar = {DType.F32}.union(*(_dtypes(signature) for _, signature in written))
    reachable = familiar.union(
        *(_dtypes(s) for op, s in uses if (op, s) not in lacking and op.kind.role is not Role.CAST)
    )
    kernels = [
        _kernel(op, signature)
        for op, signature in lacking
        if _dtypes(signature) <= (reachable if op.kind.role is Role.CAST else familiar)
        and all(map(target.stores, _dtypes(signature)))
    ]
    return list(dict.fromkeys(kernels))


def _dtypes(signature: Signature) -> set[DType]:
    return {dtype for dtype in (*signature.operands, *signature.results) if dtype}


def _kernel(op: Op, signature: Signature) -> _Kernel:
    if op.kind.role is Role.CAST:
        return "cast", f"{signature.operands[0]} -> {signature.results[0]}"
    name, data = f"{op.dialect}.{op.name}", set(data_dtypes(op, signature))
    if len(data) == 1:
        return name, data.pop().label
    sides = (" ".join(str(dtype or "_") for dtype in side) for side in signature[:2])
    return name, " -> ".join(sides)


def _best(
    subject: Subject, kernel: _Kernel | None, base: Target, level: str, cost: CostModel
) -> _Best:
    # A kernel changes what is folded and which roundings go, so it needs a space of its own.
    space = subject.saturate(base.with_kernel(*kernel) if kernel else base, level)
    is_saturated = space.stop_reason == "saturated"
    try:
        result = space.extract(cost, time_limit=subject.time_limit)
    except NoLegalProgramError:
        return _Best(None, is_saturated)
    return _Best(result.cost, is_saturated and result.optimal)


def _row(kernel: _Kernel, before: Mapping[str, _Best], changed: Mapping[str, _Best]) -> Row:
    after = {**before, **changed}
    costs = {name: (before[name].cost, after[name].cost) for name in before}
    made_legal = [name for name, (old, new) in costs.items() if old is None and new is not None]
    savings = {
        name: old - new for name, (old, new) in costs.items() if old is not None and new is not None
    }
    total, saving = fsum(old or 0 for old, _ in costs.values()), fsum(savings.values())
    return {
        "op": kernel[0],
        "dtypes": kernel[1],
        "made_legal": len(made_legal),
        "still_illegal": sum(new is None for _, new in costs.values()),
        "saving": saving,
        "saving_share": saving / total if total else 0.0,
        "helps": ", ".join([*made_legal, *(name for name in savings if savings[name] > 0)]),
        "optimal": all(best.is_proven for best in (*before.values(), *after.values())),
    }
