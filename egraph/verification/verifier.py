"""`verify`: runs the trials, and keeps the worst that each output did."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from egraph import formats
from egraph.errors import InputError
from egraph.files import PathLike
from egraph.ir import NotEvaluableError, Value
from egraph.ir.sizes import Sizes
from egraph.verification.comparison import Tolerance, severity
from egraph.verification.given import read_given
from egraph.verification.pairing import Pairing, UndefinedTrialError
from egraph.verification.result import Outcome, OutputReport, Verification
from egraph.verification.trials import GIVEN, Trial, Trials

if TYPE_CHECKING:
    from egraph.ir.graph import Array

#: Small sizes are quick, but a model that halves an image five times cannot run on them.
_DEFAULT_SIZES = (8, 64)


def verify(
    before: object,
    after: object,
    *,
    dims: Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    inputs: PathLike | Mapping[str, Any] | None = None,
    seed: int = 0,
    atol: float = 0.0,
    rtol: float = 0.0,
    edge_values: bool = True,
) -> Verification:
    """Run two models on the same inputs, and compare their outputs.

    Each is a path or a model, as for `optimize`. `inputs` is an .npz file or a mapping from input
    names to arrays, tried before the generated ones. Unless `atol` or `rtol` allows an error of
    `atol + rtol * |before|`, the outputs must have the same bits, NaN payloads aside.
    """
    for option, number in (("--seed", seed), ("--atol", atol), ("--rtol", rtol)):
        if not number >= 0:
            raise InputError(f"{option} must be 0 or more, not {number}.")
    programs = formats.read(before), formats.read(after)
    try:
        pairing = Pairing(*programs, Tolerance(atol, rtol))
    except NotEvaluableError as error:
        return Verification(Outcome.NOT_VERIFIED, reason=str(error))

    graph = pairing.before.graphs[0]
    given, unused = ({}, []) if inputs is None else read_given(inputs, graph.inputs)
    domains, optional = pairing.domains(ranges or {}), pairing.before.defaults
    for value in graph.inputs:
        if not (value in domains or value in given or value in optional):
            reason = f"cannot make up values for input {value}. Give them with --inputs."
            return Verification(Outcome.NOT_VERIFIED, reason=reason)

    graphs = [graph for program in programs for graph in program.graphs]
    results = []
    for default in _DEFAULT_SIZES:
        sizes = Sizes(graphs, {**(dims or {}), **_sizes_of(given)}, default)
        trials = Trials(graph, domains, given, sizes, seed, optional)
        result = _run_trials(pairing, trials(edge_values=edge_values))
        results.append(replace(result, guessed_sizes=trials.guessed))
        if result.trials or not result.dropped_trials or default not in trials.guessed.values():
            break
    return replace(results[-1], notes=list(_notes(pairing, unused)))


def _run_trials(pairing: Pairing, trials: Iterable[Trial]) -> Verification:
    worst: dict[int, tuple[OutputReport, Trial]] = {}
    compared, undefined, reason = 0, [], None
    for trial in trials:
        try:
            reports = pairing.compare(trial)
        except UndefinedTrialError as error:
            undefined.append(f"{pairing.before.label} cannot run on {trial.name}: {error}")
            if trial.name == GIVEN:
                reason = undefined[-1]
            continue
        except NotEvaluableError as error:
            reason = reason or f"{pairing.after.label} cannot run on {trial.name}: {error}"
            continue
        compared += 1
        for position, report in enumerate(reports):
            if position not in worst or _weight(report) > _weight(worst[position][0]):
                worst[position] = report, trial

    outputs = list(_explained(pairing, worst.values()))
    if not compared:
        reason = reason or undefined[0]
    outcomes = [report.outcome for report in outputs] + [Outcome.NOT_VERIFIED] * bool(reason)
    outcome = max(outcomes, key=lambda outcome: outcome.rank, default=Outcome.NOT_VERIFIED)
    if outcome is Outcome.NOT_VERIFIED and not reason:
        reason = "an output never held a number. Give inputs that suit the model with --inputs."
    return Verification(outcome, outputs, reason, compared, len(undefined))


def _weight(report: OutputReport) -> tuple[int, float]:
    """A trial that said nothing about an output gives way to any that did."""
    return (-1, 0) if report.outcome is Outcome.NOT_VERIFIED else severity(report)


def _explained(
    pairing: Pairing, worst: Iterable[tuple[OutputReport, Trial]]
) -> Iterator[OutputReport]:
    partings: dict[int, dict[str, str]] = {}
    for report, trial in worst:
        if report.outcome in (Outcome.SAME_BITS, Outcome.NOT_VERIFIED):
            yield report
            continue
        if id(trial) not in partings:
            partings[id(trial)] = pairing.explain(trial)
        yield replace(report, trial=trial.name, parts_at=partings[id(trial)].get(report.name))


def _sizes_of(given: Mapping[Value, Array]) -> dict[str, int]:
    return {
        dim: size
        for value, array in given.items()
        for dim, size in zip(value.shape or (), array.shape, strict=False)
        if isinstance(dim, str)
    }


def _notes(pairing: Pairing, unused: list[str]) -> Iterator[str]:
    for what, pairs in (("Inputs", pairing.inputs), ("Outputs", pairing.outputs)):
        retyped: dict[str, list[str]] = {}
        for old, new in pairs:
            if old.dtype is not new.dtype:
                retyped.setdefault(f"{old.dtype} to {new.dtype}", []).append(old.name)
        for change, names in retyped.items():
            yield f"{what} retyped from {change}: {', '.join(names)}."
    if unused:
        yield f"Given arrays that name no input: {', '.join(unused)}."
