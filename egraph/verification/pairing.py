"""Two models side by side: which inputs and outputs go together, and how one trial compares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from egraph.ir import NotEvaluableError, Program, Value
from egraph.numerics.casts import convert
from egraph.numerics.interface import input_ranges
from egraph.numerics.values import ValueSet
from egraph.verification import runs
from egraph.verification.comparison import Tolerance, compare, is_all_nan
from egraph.verification.result import Outcome, OutputReport
from egraph.verification.trials import Trial

if TYPE_CHECKING:
    from egraph.ir.graph import Array


class UndefinedTrialError(Exception):
    """The first model has no result on a trial's inputs, so they prove nothing."""


class Pairing:
    """Raises `NotEvaluableError` if the two models do not take and give as many tensors."""

    def __init__(self, before: Program, after: Program, tolerance: Tolerance) -> None:
        self.before, self.after, self._tolerance = before, after, tolerance
        old, new = before.graphs[0], after.graphs[0]
        #: For each input and output of the first model, the position of its twin in the second.
        self._inputs = _positions(old.inputs, new.inputs, "inputs")
        self._outputs = _positions(old.outputs, new.outputs, "outputs")
        self.inputs = [(v, new.inputs[i]) for v, i in zip(old.inputs, self._inputs, strict=True)]
        self.outputs = [
            (v, new.outputs[i]) for v, i in zip(old.outputs, self._outputs, strict=True)
        ]

    def domains(self, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, ValueSet]:
        """What each numeric input may hold: what is in its range, and in both its dtypes."""
        bounded = input_ranges(self.before.graphs[0], ranges)
        domains = {
            old: bounded.get(old, ValueSet.of(old.dtype)) & ValueSet.of(new.dtype)
            for old, new in self.inputs
            if old.dtype.is_numeric and new.dtype.is_numeric
        }
        return {value: domain for value, domain in domains.items() if domain.has_finite}

    def compare(self, trial: Trial) -> list[OutputReport]:
        """A report for each output. Raises `NotEvaluableError` if the second model cannot run."""
        draws: list[runs.Draw] = []
        try:
            old_inputs, new_inputs = self._feeds(trial)
            expected, expected_draws = runs.run(self.before, old_inputs, draws)
        except NotEvaluableError as error:
            raise UndefinedTrialError(str(error)) from error
        actual, drawn = runs.run(self.after, new_inputs, draws)
        if drawn != expected_draws:
            raise NotEvaluableError(f"its count of random draws is {drawn}, not {expected_draws}")

        reports = []
        for (old, new), array, position in zip(self.outputs, expected, self._outputs, strict=True):
            if old.dtype is not new.dtype and old.dtype.is_float and new.dtype.is_float:
                array = convert(array, old.dtype, new.dtype, self.after.cast_mode)
            report = compare(old.name, array, actual[position], self._tolerance)
            if report.outcome is Outcome.SAME_BITS and is_all_nan(array):
                report = OutputReport(old.name, Outcome.NOT_VERIFIED, 0, "it was only ever NaN")
            reports.append(report)
        return reports

    def explain(self, trial: Trial) -> dict[str, str]:
        """For each output, the first tensor on the way to it whose values differ."""
        draws: list[runs.Draw] = []
        old_inputs, new_inputs = self._feeds(trial)
        old = {v.name: facts for v, *facts in runs.digests(self.before, old_inputs, draws)}
        first: dict[Value, tuple[int, str]] = {}
        for order, (value, shape, digest) in enumerate(runs.digests(self.after, new_inputs, draws)):
            old_shape, old_digest = old.get(value.name, (None, None))
            if shape == old_shape and digest != old_digest:
                first[value] = order, value.name
        for node in self.after.graphs[0].nodes:
            if earlier := [first[value] for value in node.reads() if value in first]:
                first.update({value: min(earlier) for value in node.results if value})
        return {old.name: first[new][1] for old, new in self.outputs if new in first}

    def _feeds(self, trial: Trial) -> tuple[list[Array], list[Array]]:
        """The same numbers for both models, even where an input was retyped."""
        mode = self.after.cast_mode
        old_inputs, new_inputs = [], {}
        for (old, new), position in zip(self.inputs, self._inputs, strict=True):
            array = trial.arrays[old] if old in trial.arrays else self.before.defaults[old]()
            if old not in trial.arrays and new in self.after.defaults:
                new_inputs[position] = self.after.defaults[new]()
                old_inputs.append(array)
                continue
            new_inputs[position] = convert(array, old.dtype, new.dtype, mode)
            old_inputs.append(convert(new_inputs[position], new.dtype, old.dtype, mode))
        return old_inputs, [new_inputs[position] for position in sorted(new_inputs)]


def _positions(old: Sequence[Value], new: Sequence[Value], what: str) -> list[int]:
    """By name if the names are the same, and else by position."""
    if len(old) != len(new):
        raise NotEvaluableError(f"the first model has {len(old)} {what}, the second {len(new)}.")
    by_name = {value.name: position for position, value in enumerate(new)}
    if len(by_name) == len(new) and by_name.keys() == {value.name for value in old}:
        return [by_name[value.name] for value in old]
    return list(range(len(new)))
