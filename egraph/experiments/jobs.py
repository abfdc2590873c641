"""Running jobs on any executor, so that one job's failure is no other's."""

import multiprocessing
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import loky

from egraph.errors import CastoptError, NoLegalProgramError
from egraph.saturation.forks import egglog_would_hang
from egraph.verification.worker import Worker

Outcome = TypeVar("Outcome")


class Failure(NamedTuple):
    #: `infeasible` if the target has no legal program, or else `error`.
    status: str
    reason: str


def attempt(job: Callable[[], Outcome]) -> Outcome | Failure:
    try:
        return job()
    except NoLegalProgramError as error:
        return Failure("infeasible", str(error))
    except CastoptError as error:
        return Failure("error", str(error))
    except Exception as error:  # Rules, cost models and their pickling are the user's code.
        return Failure("error", f"{type(error).__name__}: {error}")


def run_all(
    jobs: Sequence[Callable[[], Outcome]], executor: Executor | None
) -> list[Outcome | Failure]:
    """What each job returns, or why it did not. Without an executor, a process for each core."""
    if executor is None and multiprocessing.current_process().daemon:
        # A worker of a `multiprocessing.Pool` may not start a pool of its own.
        with ThreadPoolExecutor(1) as thread:
            return run_all(jobs, thread)
    # loky starts fresh interpreters, and unlike `multiprocessing` does not rerun the main script.
    pool: Any = executor or loky.ProcessPoolExecutor(min(loky.cpu_count(), len(jobs)))
    futures: list[Future[Any]] = []
    try:
        futures.extend(_submit(job, pool) for job in jobs)
        wait(futures)
    finally:
        if executor is None:
            # Cancelling futures first would make loky fail before it kills its workers.
            pool.shutdown(kill_workers=sum(future.done() for future in futures) < len(jobs))
        else:
            for future in futures:
                future.cancel()
    # A process that dies takes every unfinished job with it. Alone, only the culprit fails.
    may_retry = executor is None and len(jobs) > 1
    return [
        run_all([job], None)[0]
        if may_retry and isinstance(future.exception(), BrokenExecutor)
        else attempt(future.result)
        for job, future in zip(jobs, futures, strict=True)
    ]


def _submit(job: Callable[[], Any], executor: Executor) -> Future[Any]:
    try:
        return executor.submit(_run, cloudpickle.dumps(job))
    except Exception as error:  # Pickling runs the user's code, which can raise anything.
        failed: Future[Any] = Future()
        failed.set_exception(error)
        return failed


def _run(payload: bytes) -> Any:
    if not egglog_would_hang():
        # Not every exception survives the way back.
        return attempt(lambda: pickle.loads(payload)())
    fresh = Worker(bytes, payload)
    try:
        return attempt(lambda: fresh.call(_run))
    finally:
        fresh.stop()
