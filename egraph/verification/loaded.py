"""A model that a runtime has loaded in a process of its own: its outputs, latency and memory."""

import re
import statistics
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from egraph.formats.onnx.session import Session
from egraph.ir import NotEvaluableError
from egraph.ir.graph import Array
from egraph.numerics.runs import Feeds
from egraph.verification.result import Measurement
from egraph.verification.worker import Worker, WorkerError, peak_memory

#: Models take turns at being timed, so that drift falls on all alike.
_TURNS, _RUNS_PER_TURN, _SECONDS_PER_TURN = 5, 40, 0.15
_ERROR_CODE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?")


class LoadedModel:
    def __init__(self, path: Path, runtime: str, stack: ExitStack) -> None:
        self._runtime = runtime
        self.worker = Worker(Session, path, runtime)
        stack.callback(self.worker.stop)
        #: Why the model does not load, or why it has yet to run on any inputs.
        self.failure: str | None = None
        self.overridable: set[str] = set()
        try:
            self.overridable = self.worker.call(Session.overridable)
        except WorkerError as error:
            self.failure = f"does not load on {runtime}: {_plain(error)}"
            self.worker.stop()
        self.loads, self._has_run = self.failure is None, False

    def run(self, feeds: Feeds, limit: float) -> list[Any]:
        try:
            outputs: list[Any] = self.worker.call(Session.run, _named(feeds), limit)
        except WorkerError as error:
            if not (self._has_run or self.failure):
                self.failure = f"does not run on {self._runtime}: {_plain(error)}"
            raise NotEvaluableError(_plain(error)) from error
        self._has_run, self.failure = True, None
        return outputs


def measure(feeds: Mapping[LoadedModel, Feeds], limit: float) -> list[Measurement]:
    results = {model: Measurement(failure=model.failure) for model in feeds}
    times: dict[LoadedModel, list[float]] = {model: [] for model in feeds if model.loads}
    for model in times:
        # A new process has not held other sizes, nor copies of the outputs.
        model.worker.stop()
    for turn in range(_TURNS + 1):
        # The runtime plans its memory in the first run, and allocates it in the second.
        plan = (_RUNS_PER_TURN, _SECONDS_PER_TURN) if turn else (2, limit)
        for model in list(times):
            try:
                seconds = model.worker.call(Session.latencies, _named(feeds[model]), *plan, limit)
                peak = model.worker.call(peak_memory)
            except WorkerError as error:
                results[model] = Measurement(failure=f"could not be timed: {_plain(error)}")
                del times[model]
                continue
            if turn:
                times[model] += seconds
                results[model] = Measurement(statistics.median(times[model]), peak)
    return list(results.values())


def _named(feeds: Feeds) -> dict[str, Array]:
    return {value.name: array for value, array in feeds.items()}


def _plain(error: WorkerError) -> str:
    return _ERROR_CODE.sub("", str(error))
