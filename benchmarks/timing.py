"""Timing jobs that take turns, each in a process that shares no memory or crash with another."""

import gc
import os
import pickle
import random
import resource
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from egraph.verification.worker import peak_memory

from .oracles import first_line

FEWEST_ROUNDS, MOST_ROUNDS = 5, 101
#: Seconds for the average job: rounds go on until the first, and never start after the second.
ENOUGH_SECONDS, MOST_SECONDS = 2, 20
TIMEOUT_SECONDS = 600

# loky starts fresh interpreters, and unlike `multiprocessing` does not rerun the main script.
_PROCESSES = loky.backend.get_context("loky")

Run = Callable[[Path], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Job:
    #: Is given `output`. What it returns is kept in the JSON.
    run: Run
    #: In a folder that does not exist yet. Each run finds that folder empty.
    output: Path
    #: Runs first, untimed. What it returns is kept too, unless `run` returns the same keys.
    warm_up: Run | None = None


@dataclass
class Timing:
    #: Empty if the job ran to its end.
    failure: str = ""
    #: The seconds of each run, in order.
    runs: list[float] = field(default_factory=list)
    #: Of the whole process, with its libraries, after the first run.
    peak_bytes: int | None = None
    reported: Mapping[str, Any] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.runs) if self.runs else None


class _MissingError(Exception):
    """What a job needs is not installed."""


def needing(name: str, run: Run) -> Run:
    """`run`, or a failure that says that the package or program `name` is missing."""
    return run if shutil.which(name) or find_spec(name) else partial(_missing, name)


def _missing(name: str, output: Path) -> None:
    raise _MissingError(name)


def run_untimed(job: Job) -> Timing:
    """Once, in this process."""
    job.output.parent.mkdir(parents=True)
    return _attempt(job.run, job.output)


def take_turns(jobs: Sequence[Job], fewest_rounds: int = FEWEST_ROUNDS) -> list[Timing]:
    """Each round runs every job once, so that a machine's drift falls on all alike."""
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(job))) for job in jobs]
        for done in range(MOST_ROUNDS):
            if not (working := [worker for worker in workers if not worker.timing.failure]):
                break
            spent = statistics.mean(sum(worker.timing.runs) for worker in working)
            if spent > (MOST_SECONDS if done < fewest_rounds else ENOUGH_SECONDS):
                break
            # So that no job always follows the same one.
            for worker in random.Random(done).sample(working, len(working)):
                worker.take_turn()
    return [worker.timing for worker in workers]


class _Worker:
    def __init__(self, job: Job) -> None:
        job.output.parent.mkdir(parents=True)
        self._job, self.timing = job, Timing()
        self._pipe, theirs = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(theirs, job.output))
        self._process.start()
        theirs.close()
        self.timing.reported = self._ask(job.warm_up or _nothing).reported

    def take_turn(self) -> None:
        earlier, self.timing = self.timing, self._ask(self._job.run)
        if not self.timing.failure:
            self.timing.runs[:0] = earlier.runs
            self.timing.reported = {**earlier.reported, **self.timing.reported}
            self.timing.peak_bytes = earlier.peak_bytes or self.timing.peak_bytes

    def close(self) -> None:
        # It ends with its pipe, and frees its libraries' semaphores, which a kill would leave.
        self._pipe.close()
        self._process.join(1)
        self._process.terminate()
        self._process.join()

    def _ask(self, run: Run) -> Timing:
        # Writing over a file takes longer than writing a new one.
        shutil.rmtree(self._job.output.parent)
        self._job.output.parent.mkdir()
        try:
            payload = cloudpickle.dumps(run)
        except Exception as error:  # Pickling runs the user's code, which can raise anything.
            return Timing(f"cannot be sent to its process: {first_line(error)}")
        try:
            self._pipe.send_bytes(payload)
            if self._pipe.poll(TIMEOUT_SECONDS):
                timing: Timing = self._pipe.recv()
                return timing
        except (EOFError, ConnectionError):
            return Timing("crashed")
        self._process.terminate()
        return Timing(f"over {TIMEOUT_SECONDS} s")


def _serve(pipe: Connection, output: Path) -> None:
    # Some peers print from C++.
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    while True:
        run = pickle.loads(pipe.recv_bytes())
        start = time.perf_counter()
        timing = _attempt(run, output)
        # A run pays for freeing all that it made, in cycles or not, and for nothing older.
        gc.collect()
        if not timing.failure:
            timing.runs, timing.peak_bytes = [time.perf_counter() - start], _peak_bytes()
        gc.freeze()
        pipe.send(timing)


def _nothing(output: Path) -> None:
    pass


def _attempt(run: Run, output: Path) -> Timing:
    try:
        return Timing(reported=run(output) or {})
    except _MissingError as error:
        return Timing(f"missing: {error} is not installed")
    except (Exception, SystemExit) as error:  # A tool's failure is a result.
        return Timing(f"{type(error).__name__}: {first_line(error)}")


def _peak_bytes() -> int:
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return max(peak_memory(None) or 0, children * (1 if sys.platform == "darwin" else 1024))
