"""Two models side by side: which inputs and outputs go together, and how one trial compares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from egraph.ir import NotEvaluableError, Program, Role, Value, walk
from egraph.ir.graph import Array
from egraph.numerics import runs
from egraph.numerics.casts import convert
from egraph.numerics.memo import Memo
from egraph.numerics.values import ValueSet
from egraph.passes.interface import input_ranges
from egraph.verification.comparison import Tolerance, compare, dtype_names, mismatch, vacancy
from egraph.verification.result import Outcome, OutputReport, Verification
from egraph.verification.trials import Trial


class UndefinedTrialError(Exception):
    """The first model has no result on a trial's inputs, so they prove nothing."""


class FailureError(Exception):
    """The real runtime cannot run the second model on a trial that the first model ran."""


class Pairing:
    """Raises `NotEvaluableError` if the two models do not take and give as many tensors."""

    #: Whether the first model's outputs come from castopt's evaluator.
    evaluates_before = True

    def __init__(self, before: Program, after: Program, tolerance: Tolerance) -> None:
        self.before, self.after, self._tolerance = before, after, tolerance
        self.before_label, self.after_label = before.label, after.label
        if before.label == after.label:
            self.before_label, self.after_label = "the first model", "the second model"
        old, new = before.graphs[0], after.graphs[0]
        self.inputs = _pairs(old.inputs, new.inputs, "inputs")
        self.outputs = _pairs(old.outputs, new.outputs, "outputs")
        self._memo = Memo()
        nodes = (node for graph in walk(after.graphs) for node in graph.nodes)
        self._is_random = any(node.op.kind.role is Role.RANDOM for node in nodes)

    def domains(self, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, ValueSet]:
        """What each numeric input may hold: what is in its range, and in both its dtypes."""
        bounded = input_ranges(self.before.graphs[0], ranges)
        domains = {
            old: bounded.get(old, ValueSet.of(old.dtype)) & ValueSet.of(new.dtype)
            for old, new in self.inputs
            if old.dtype.is_numeric and new.dtype.is_numeric
        }
        return {value: domain for value, domain in domains.items() if domain.has_finite}

    def verdict(self, compared: Callable[[Pairing], Verification]) -> Verification:
        """`compared` runs every trial on a pairing."""
        return compared(self)

    def probe(self, trial: Trial, watcher: runs.Watcher) -> bool:
        """Whether the first model runs."""
        try:
            with self._memo.active():
                runs.Run(self.before, self._feeds(trial)[0], [], watcher=watcher).outputs()
        except NotEvaluableError:
            return False
        return True

    def compare(self, trial: Trial) -> list[OutputReport]:
        """A report for each output. Raises `NotEvaluableError` if the second model cannot run."""
        draws: list[runs.Draw] = []
        old_feeds, new_feeds = self._feeds(trial)
        old, new = runs.Run(self.before, old_feeds, draws), runs.Run(self.after, new_feeds, draws)
        with self._memo.active():
            # The first model must be the one to draw the random numbers.
            while not self._is_random and self._take_turn(old) and self._take_turn(new):
                pass
            expected, actual = self._expected(old), new.defined_outputs()
        if new.drawn != old.drawn:
            raise NotEvaluableError(f"its count of random draws is {new.drawn}, not {old.drawn}")
        return self._reports(expected, actual)

    def explain(self, trial: Trial) -> dict[str, str]:
        """For each output, the first tensor on the way to it whose values differ."""
        draws: list[runs.Draw] = []
        old_feeds, new_feeds = self._feeds(trial)
        with self._memo.active():
            old = {v.name: x for v, x in runs.Run(self.before, old_feeds, draws).digests().items()}
            new = runs.Run(self.after, new_feeds, draws).digests()
        first: dict[Value, tuple[int, str]] = {}
        for order, (value, (shape, digest)) in enumerate(new.items()):
            old_shape, old_digest = old.get(value.name, (None, None))
            if shape == old_shape and digest != old_digest:
                first[value] = order, value.name
        for node in self.after.graphs[0].nodes:
            if earlier := [first[value] for value in node.reads() if value in first]:
                first.update({value: min(earlier) for value in node.results if value})
        return {old.name: first[new][1] for old, new in self.outputs if new in first}

    def _take_turn(self, run: runs.Run) -> bool:
        """It pauses while the memo still holds its results, for the other model to use."""
        generation = self._memo.generation
        return run.advance(lambda: self._memo.generation > generation)

    def _expected(self, run: runs.Run) -> list[Array]:
        try:
            return run.defined_outputs()
        except NotEvaluableError as error:
            raise UndefinedTrialError(str(error)) from error

    def _reports(self, expected: Sequence[Any], actual: Sequence[Any]) -> list[OutputReport]:
        found = dict(zip(self.after.graphs[0].outputs, actual, strict=True))
        pairs = zip(self.outputs, expected, strict=True)
        return [self._report(old, new, array, found[new]) for (old, new), array in pairs]

    def _report(self, old: Value, new: Value, expected: Any, actual: Any) -> OutputReport:
        if old.dtype is new.dtype:
            was, now = dtype_names(expected), dtype_names(actual)
            if was and now and was != now:
                return mismatch(old.name, f"dtype {min(was)} became {min(now)}")
        elif old.dtype.is_float and new.dtype.is_float:
            expected = convert(expected, old.dtype, new.dtype, self.after.cast_mode)
        report = compare(old.name, expected, actual, self._tolerance)
        if report.outcome is Outcome.SAME_BITS and (why := vacancy(expected)):
            return OutputReport(old.name, Outcome.NOT_VERIFIED, 0, why)
        return report

    def _feeds(self, trial: Trial) -> tuple[runs.Feeds, runs.Feeds]:
        """The same numbers for both models, even where an input was retyped."""
        mode = self.after.cast_mode
        old_inputs, new_inputs = {}, {}
        for old, new in self.inputs:
            if old in trial.arrays or new not in self.after.defaults:
                array = trial.arrays[old] if old in trial.arrays else self.before.defaults[old]()
                new_inputs[new] = convert(array, old.dtype, new.dtype, mode)
                old_inputs[old] = convert(new_inputs[new], new.dtype, old.dtype, mode)
        return old_inputs, new_inputs


def _pairs(old: Sequence[Value], new: Sequence[Value], what: str) -> list[tuple[Value, Value]]:
    """By name if the names are the same, and else by position."""
    if len(old) != len(new):
        raise NotEvaluableError(f"the first model has {len(old)} {what}, the second {len(new)}.")
    by_name = {value.name: value for value in new}
    if len(by_name) == len(new) and by_name.keys() == {value.name for value in old}:
        new = [by_name[value.name] for value in old]
    return list(zip(old, new, strict=True))
