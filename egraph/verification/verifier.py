"""`verify`: runs the trials, and keeps the worst that each output did."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from egraph import formats
from egraph.errors import InputError
from egraph.files import PathLike
from egraph.ir import NotEvaluableError, Value, walk
from egraph.ir.graph import Array
from egraph.ir.sizes import Sizes, require_within
from egraph.numerics.given import read_given
from egraph.passes.interface import size_bounds
from egraph.verification.comparison import ONLY_EMPTY, Tolerance, severity, worst_of
from egraph.verification.flow import downstream, is_call, is_filter
from egraph.verification.pairing import FailureError, Pairing, UndefinedTrialError
from egraph.verification.result import Outcome, OutputReport, Verification
from egraph.verification.sizing import choose_sizes
from egraph.verification.trials import GIVEN, Trial, Trials

if TYPE_CHECKING:
    from egraph.targets import Target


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
    only_inputs: bool = False,
    target: PathLike | Target | None = None,
) -> Verification:
    """Run two models on the same inputs, and compare their outputs.

    Each is a path or a model, as for `optimize`. `inputs` is an .npz file or a mapping from input
    names to arrays, tried before the generated ones, or in their place with `only_inputs`. Unless
    `atol` or `rtol` allows an error of `atol + rtol * |before|`, the outputs must have the same
    bits, NaN payloads aside.

    With a `target`, both run on its real runtime and not on castopt's evaluator, and the result's
    `runtime` has their latency and peak memory.
    """
    for option, number in (("--seed", seed), ("--atol", atol), ("--rtol", rtol)):
        if not number >= 0:
            raise InputError(f"{option} must be 0 or more, not {number}.")
    if only_inputs and inputs is None:
        raise InputError("--only-inputs needs your arrays. Give them with --inputs.")
    tolerance = Tolerance(atol, rtol)

    def compared(pairing: Pairing) -> Verification:
        graph, optional = pairing.before.graphs[0], pairing.before.defaults
        given, unused = ({}, []) if inputs is None else read_given(inputs, graph.inputs)
        domains, bounds = pairing.domains(ranges or {}), size_bounds(graph, ranges or {})
        for value, array in given.items():
            for name, size in _sizes_of({value: array}).items():
                require_within("--inputs", name, size, bounds)
        for value in graph.inputs:
            if value in given or value in optional:
                continue
            if only_inputs:
                raise InputError(f"--only-inputs: there is no array for input {value}. Add one.")
            if value not in domains:
                reason = f"cannot make up values for input {value}. Give them with --inputs."
                return Verification(Outcome.NOT_VERIFIED, reason=reason)
        if (repairs := pairing.after.repairs) and not pairing.before.repairs:
            reason = f"{pairing.after_label} is ill-typed, and needs a repair: {repairs[0]}."
            return Verification(Outcome.FAILED, reason=reason)
        notes = list(_notes(pairing, unused))
        if only_inputs:
            return replace(_run_trials(pairing, [Trial(GIVEN, given)]), notes=notes)

        def trials_at(size: int, batch: int) -> Trials:
            graphs = [*pairing.before.graphs, *pairing.after.graphs]
            sizes = Sizes(graphs, {**(dims or {}), **_sizes_of(given)}, size, batch, bounds)
            return Trials(graph, domains, given, sizes, seed, optional)

        trials, objection, note = choose_sizes(pairing, trials_at)
        result = _run_trials(pairing, trials(edge_values=edge_values), objection)
        return replace(result, guessed_sizes=trials.guessed, notes=[*notes, *filter(None, [note])])

    with ExitStack() as stack:
        try:
            if target is None:
                old, new = (formats.read(model, copy_weights=False) for model in (before, after))
                pairing = Pairing(old, new, tolerance)
            else:
                # onnx is slow to import, and other formats do not need it.
                from egraph.verification.runtime import RuntimePairing

                pairing = RuntimePairing(target, (before, after), tolerance, stack)
        except NotEvaluableError as error:
            return Verification(Outcome.NOT_VERIFIED, reason=str(error))
        return pairing.verdict(compared)


def _run_trials(
    pairing: Pairing, trials: Iterable[Trial], objection: str | None = None
) -> Verification:
    worst: dict[int, tuple[OutputReport, Trial]] = {}
    compared, undefined, reason, has_given = 0, [], None, False
    for trial in trials:
        has_given |= trial.name == GIVEN
        try:
            reports = pairing.compare(trial)
        except UndefinedTrialError as error:
            undefined.append(f"{pairing.before_label} cannot run on {trial.name}: {error}")
            if trial.name == GIVEN:
                reason = undefined[-1]
            continue
        except FailureError as error:
            if objection and pairing.evaluates_before:
                # The evaluator accepts empty tensors that the runtime refuses in any model.
                return Verification(Outcome.NOT_VERIFIED, reason=objection)
            reason = f"{pairing.after_label} cannot run on {trial.name}: {error}"
            outputs = list(_explained(pairing, worst.values()))
            return Verification(Outcome.FAILED, outputs, reason, compared, len(undefined))
        except NotEvaluableError as error:
            reason = reason or f"{pairing.after_label} cannot run on {trial.name}: {error}"
            continue
        compared += 1
        for position, report in enumerate(reports):
            held, shown_by = worst.get(position, (report, trial))
            is_worse = severity(report) > severity(held)
            worst[position] = worst_of([held, report]), trial if is_worse else shown_by

    outputs = list(_explained(pairing, worst.values()))
    if not compared:
        reason = reason or undefined[0]
    else:
        outputs = _excusing_empty(pairing, outputs, has_given=has_given)
    if all(report.outcome is not Outcome.DIFFERENT for report in outputs):
        reason = reason or objection or _lack_of_evidence(outputs)
    outcomes = [report.outcome for report in outputs] + [Outcome.NOT_VERIFIED] * bool(reason)
    outcome = max(outcomes, key=lambda outcome: outcome.rank)
    return Verification(outcome, outputs, reason, compared, len(undefined))


def _excusing_empty(
    pairing: Pairing, outputs: list[OutputReport], *, has_given: bool
) -> list[OutputReport]:
    """An empty output counts beside a full one, unless made-up inputs matched nothing.

    A detector finds no object in noise, so its boxes are empty whatever its weights are.
    """
    if all(report.detail == ONLY_EMPTY for report in outputs):
        return outputs
    filtered = set() if has_given else downstream(pairing.before, is_filter)
    return [
        OutputReport(report.name, Outcome.SAME_BITS)
        if report.detail == ONLY_EMPTY and old not in filtered
        else report
        for report, (old, _) in zip(outputs, pairing.outputs, strict=True)
    ]


def _lack_of_evidence(outputs: list[OutputReport]) -> str | None:
    if any(report.outcome is Outcome.NOT_VERIFIED for report in outputs):
        return "an output never held a number. Give inputs that suit the model with --inputs."
    return None if outputs else "the models have no output to compare."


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
    if pairing.before.repairs and pairing.evaluates_before:
        yield f"{pairing.before_label} is ill-typed, and was run as castopt repairs it."
    main, *others = pairing.before.graphs
    # An ONNX function is read only if it is called. A TOSA module can have several entry points.
    if others and not any(is_call(node) for graph in walk([main]) for node in graph.nodes):
        yield "Only the main function was run. The others count only where it calls them."
    if unused:
        yield f"Given arrays that name no input: {', '.join(unused)}."
