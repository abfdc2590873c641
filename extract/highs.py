"""HiGHS in a child process.

HiGHS can run for many seconds without looking at its clock or its interrupt callback. A process
can be killed at any moment, so time limits and Ctrl-C take effect at once.
"""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from types import SimpleNamespace
from typing import IO, NamedTuple, cast


@dataclass
class BinaryProgram:
    """Minimize `costs` over columns that are 0 or 1. The rows are in compressed sparse form."""

    costs: list[float]
    starts: list[int] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)

    def add_row(
        self, plus: Sequence[int], minus: Sequence[int] = (), lower: float = 0, upper: float = inf
    ) -> None:
        """Require `lower <= sum(plus) - sum(minus) <= upper`."""
        self.starts.append(len(self.columns))
        self.columns += (*plus, *minus)
        self.weights += [1] * len(plus) + [-1] * len(minus)
        self.lower.append(lower)
        self.upper.append(upper)


class Report(NamedTuple):
    bound: float
    #: The columns at 1 in a new solution. In a final report, None means that HiGHS failed.
    ones: list[int] | None
    final: bool


class Worker:
    """One child process, which solves one program at a time."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("highs_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                # NumPy would start threads that nothing here uses.
                "OPENBLAS_NUM_THREADS": "1",
            },
            # Ctrl-C is the parent's to handle.
            start_new_session=True,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._reports: SimpleQueue[Report] = SimpleQueue()
        self.busy = False
        Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, program: BinaryProgram, known: list[int]) -> None:
        """Begin to solve `program`, from the solution whose columns at 1 are `known`."""
        self.busy = True
        with suppress(BrokenPipeError):  # The listener reports the death.
            # The child does not import this module, so it gets plain data.
            pickle.dump((SimpleNamespace(**vars(program)), known), self._requests)
            self._requests.flush()

    def poll(self, seconds: float) -> Report | None:
        try:
            report = self._reports.get(timeout=seconds)
        except Empty:
            return None
        self.busy = not report.final
        return report

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stream:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._reports.put(Report(*pickle.load(stream)))
            self._reports.put(Report(-inf, None, final=True))


#: Idle workers, by the process that started them: a fork must not use its parent's.
_idle: dict[int, list[Worker]] = {}


@contextmanager
def borrowed_worker() -> Iterator[Worker]:
    """A worker that is killed if it is left busy, and otherwise kept for the next caller."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        worker = idle.pop()
    except IndexError:
        worker = Worker()
    if not worker.alive:
        worker.kill()
        worker = Worker()
    try:
        yield worker
    finally:
        if worker.busy:
            worker.kill()
        else:
            idle.append(worker)


@atexit.register
def _kill_idle_workers() -> None:
    for worker in _idle.pop(os.getpid(), ()):
        worker.kill()
