"""Comparing two whole models on a target's real runtime."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from egraph import formats, targets
from egraph.errors import InputError
from egraph.files import PathLike
from egraph.formats.onnx import session
from egraph.formats.onnx.program import OnnxProgram
from egraph.formats.onnx.runtime_import import import_runtime
from egraph.ir import Node, NotEvaluableError, Role, Value, walk
from egraph.numerics import runs
from egraph.numerics.values import ValueSet
from egraph.verification.comparison import Tolerance
from egraph.verification.flow import downstream
from egraph.verification.loaded import LoadedModel, measure
from egraph.verification.pairing import FailureError, Pairing, UndefinedTrialError
from egraph.verification.result import Outcome, OutputReport, Runs, Verification
from egraph.verification.trials import Trial

#: The seconds after which a run of the first model is given up.
_LONGEST_RUN = 3600
#: The second model gets these seconds, plus so many times what the first took.
_PATIENCE, _SLOWDOWN = 60, 100
_PARTIAL = {"div", "floor_div", "mod", "fmod", "shift_left", "shift_right"}
_RANDOM = "it depends on a random op"
_OTHERWISE = "Without --target, models in any format are compared on castopt's evaluator."


class RuntimePairing(Pairing):
    """The first model runs on castopt's evaluator instead, if the runtime cannot run it.

    The runtime is given `models` themselves, and not what castopt read in them. Its processes and
    files last until `stack` closes.
    """

    def __init__(
        self,
        target: PathLike | targets.Target,
        models: Sequence[object],
        tolerance: Tolerance,
        stack: ExitStack,
    ) -> None:
        target = targets.load(target)
        if (runtime := target.runtime) not in session.PROVIDERS:
            raise InputError(
                f"--target {target.name}: castopt cannot run models on it. Name "
                f"{' or '.join(session.PROVIDERS)}, or a target file that extends it. {_OTHERWISE}"
            )
        # A runtime or provider that is missing is no fault of either model.
        session.PROVIDERS[runtime](import_runtime().SessionOptions())
        programs = [formats.read(model, copy_weights=False) for model in models]
        for model, program in zip(models, programs, strict=True):
            if model is program or not isinstance(program, OnnxProgram):
                raise InputError(f"{program.label}: {runtime} runs only ONNX models. {_OTHERWISE}")
        super().__init__(programs[0], programs[1], tolerance)
        self._runtime = runtime
        folder = stack.enter_context(TemporaryDirectory(prefix="castopt-"))
        self._old, self._new = (
            LoadedModel(session.file_of(model, Path(folder, name)), runtime, stack)
            for name, model in zip(("before.onnx", "after.onnx"), models, strict=True)
        )
        self.evaluates_before = not self._old.loads
        self._random = downstream(self.before, lambda node: node.op.kind.role is Role.RANDOM)
        nodes = [node for graph in walk(self.before.graphs) for node in graph.nodes]
        self._has_loops = any(node.op.name == "Loop" for node in nodes)
        self._is_partial = any(map(_may_be_undefined, nodes))
        self._limit: float = _LONGEST_RUN
        #: The first trial that the first model ran, or else the first that it was given.
        self._timed: Trial | None = None
        self._before_has_run = False

    def domains(self, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, ValueSet]:
        overridable = (self._old if self._old.loads else self._new).overridable
        return {
            value: domain
            for value, domain in super().domains(ranges).items()
            if value not in self.before.defaults or value.name in overridable
        }

    def verdict(self, compared: Callable[[Pairing], Verification]) -> Verification:
        result = compared(self)
        if self._old.failure and not self.evaluates_before:
            self.evaluates_before = True
            result = compared(self)
        has_random_output = any(report.detail == _RANDOM for report in result.outputs)
        if not self._new.loads:
            reason = f"{self.after_label} {self._new.failure}"
            result = replace(result, outcome=Outcome.FAILED, reason=reason)
        elif result.outcome is Outcome.NOT_VERIFIED and has_random_output:
            reason = (
                "the runtime draws other random numbers for each model. Without --target, both "
                "get the same ones."
            )
            result = replace(result, reason=reason)
        return replace(result, notes=[*self._notes(result), *result.notes], runtime=self._runs())

    def probe(self, trial: Trial, watcher: runs.Watcher) -> bool:
        evaluates = super().probe(trial, watcher)
        if self.evaluates_before:
            return evaluates
        try:
            self._run_before(trial)
        except UndefinedTrialError:
            return False
        return True

    def compare(self, trial: Trial) -> list[OutputReport]:
        self._timed = self._timed or trial
        start = time.perf_counter()
        expected = self._run_before(trial)
        self._limit = _PATIENCE + _SLOWDOWN * (time.perf_counter() - start)
        if not self._before_has_run:
            self._timed, self._before_has_run = trial, True
        actual = self._run_after(trial)
        reports = [
            OutputReport(old.name, Outcome.NOT_VERIFIED, 0, _RANDOM) if old in self._random else r
            for (old, _), r in zip(self.outputs, self._reports(expected, actual), strict=True)
        ]
        if any(report.outcome is Outcome.DIFFERENT for report in reports):
            self._require_defined(trial)
        return reports

    def explain(self, trial: Trial) -> dict[str, str]:
        """The runtime shows no tensor but the outputs."""
        return {}

    def _evaluate_before(self, trial: Trial) -> list[Any]:
        with self._memo.active():
            return self._expected(runs.Run(self.before, self._feeds(trial)[0], []))

    def _run_before(self, trial: Trial) -> list[Any]:
        if self.evaluates_before:
            return self._evaluate_before(trial)
        # The runtime could loop for ever, or crash again and have to load the model again.
        if self._has_loops or self._old.worker.has_crashed:
            self._require_defined(trial)
        try:
            return self._old.run(self._feeds(trial)[0], _LONGEST_RUN)
        except NotEvaluableError as error:
            raise UndefinedTrialError(str(error)) from error

    def _run_after(self, trial: Trial) -> list[Any]:
        if not self._new.loads:
            raise FailureError
        try:
            return self._new.run(self._feeds(trial)[1], self._limit)
        except NotEvaluableError as error:
            if self._old.loads and self.evaluates_before:
                raise  # The runtime runs neither model, so the inputs may be at fault.
            self._require_defined(trial)
            raise FailureError(str(error)) from error

    def _require_defined(self, trial: Trial) -> None:
        """Where the specification gives no result, the runtime may give any, and says nothing."""
        if self.evaluates_before or not self._is_partial:
            return
        try:
            self._evaluate_before(trial)
        except UndefinedTrialError as error:
            # An op that only the evaluator lacks must not excuse a difference.
            cause = error.__cause__
            if isinstance(cause, runs.NodeError) and _may_be_undefined(cause.node):
                raise

    def _notes(self, result: Verification) -> Iterator[str]:
        if not self.evaluates_before:
            return
        yield f"{self.before_label} {self._old.failure}"
        if result.trials:
            yield (
                f"So this compares {self.after_label} on the runtime with {self.before_label} on "
                "castopt's evaluator."
            )
        reports = zip(self.outputs, result.outputs, strict=False)
        if any(r.outcome is Outcome.DIFFERENT and not v.dtype.is_integer for (v, _), r in reports):
            yield (
                "Last bits can differ between those two. To allow that, use --atol or --rtol, "
                "with --no-edge-values or --only-inputs."
            )

    def _runs(self) -> Runs | None:
        if self._timed is None:
            return None
        feeds = dict(zip((self._old, self._new), self._feeds(self._timed), strict=True))
        before, after = measure(feeds, self._limit)
        reference = "evaluator" if self.evaluates_before else "runtime"
        return Runs(self._runtime, session.version(), reference, self._timed.name, before, after)


def _may_be_undefined(node: Node) -> bool:
    """Whether the specification gives it no result on some operands."""
    if node.op.name == "Loop":
        return True
    if not any(value and value.dtype.is_integer for value in node.results):
        return False
    is_float_cast = node.op.kind.role is Role.CAST and node.reads()[0].dtype.is_float
    return is_float_cast or node.op.kind.name in _PARTIAL
