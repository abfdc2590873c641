"""Running jobs on any executor, so that one job's failure is no other's."""

import io
import multiprocessing
import pickle
import pkgutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar, get_type_hints

import cloudpickle
import loky
from egglog.runtime import RuntimeClass, RuntimeFunction

from egraph.errors import CastoptError, InputError, NoLegalProgramError

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Failure:
    #: `infeasible` if the target has no legal program, or else `error`.
    status: str
    reason: str

    @staticmethod
    def of(error: BaseException) -> "Failure":
        status = "infeasible" if isinstance(error, NoLegalProgramError) else "error"
        is_ours = isinstance(error, CastoptError)
        return Failure(status, str(error) if is_ours else f"{type(error).__name__}: {error}")


def run_all(
    jobs: Sequence[Callable[[], Outcome]], executor: Executor | None
) -> list[Outcome | Failure]:
    """What each job returns, or why it did not. Without an executor, a process for each core."""
    if executor is not None:
        return [_outcome(future) for future in _finish(jobs, executor)]
    futures = _finish_locally(jobs)
    # A process that dies takes every unfinished job with it. Alone, only the culprit fails again.
    return [
        _outcome(_finish_locally([job])[0] if _was_lost(future) and len(jobs) > 1 else future)
        for job, future in zip(jobs, futures, strict=True)
    ]


def with_evaluated_annotations(rule: object) -> object:
    """egglog reads a rule's annotations, but cloudpickle leaves out the names that they use."""
    if not isinstance(rule, FunctionType) or str not in map(type, rule.__annotations__.values()):
        return rule
    copy = FunctionType(rule.__code__, rule.__globals__, None, rule.__defaults__, rule.__closure__)
    copy.__annotations__ = get_type_hints(rule)
    return copy


def _finish(jobs: Sequence[Callable[[], Any]], executor: Executor) -> list[Future[Any]]:
    futures = []
    try:
        for job in jobs:
            futures.append(_submit(job, executor))
        wait(futures)
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return futures


def _finish_locally(jobs: Sequence[Callable[[], Any]]) -> list[Future[Any]]:
    # loky starts fresh interpreters, and unlike `multiprocessing` does not rerun the main script.
    pool = loky.ProcessPoolExecutor(max(min(loky.cpu_count(), len(jobs)), 1))
    try:
        futures = [_submit(job, pool) for job in jobs]
        wait(futures)
    except BaseException:
        # Cancelling futures first would make loky fail before it kills its workers.
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()
    return futures


def _submit(job: Callable[[], Any], executor: Executor) -> Future[Any]:
    try:
        payload = io.BytesIO()
        _Pickler(payload).dump(job)
        return executor.submit(_run, payload.getvalue())
    except Exception as error:  # Pickling runs the user's code, which can raise anything.
        failed: Future[Any] = Future()
        failed.set_exception(error)
        return failed


def _was_lost(future: Future[Any]) -> bool:
    return isinstance(future.exception(), BrokenExecutor)


def _outcome(future: Future[Outcome]) -> Outcome | Failure:
    error = future.exception()
    return future.result() if error is None else Failure.of(error)


def _run(payload: bytes) -> Any:
    try:
        job = pickle.loads(payload)
        # egglog waits for ever in a fork of a process that has run it, as its threads are gone.
        if multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork":
            return run_all([job], None)[0]
        return job()
    except Exception as error:  # Not every exception survives the way back.
        return Failure.of(error)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the sorts and functions of the rule language by name, as copies cannot be rebuilt."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, RuntimeClass | RuntimeFunction):
            for home, module in list(sys.modules.items()):
                if home.partition(".")[0] in ("egglog", "rules"):
                    for name, member in vars(module).items():
                        if member is value:
                            return pkgutil.resolve_name, (f"{home}:{name}",)
            raise InputError(
                f"cannot send {value} to a worker. Declare it in a module that the workers can "
                "import, together with the rules that use it."
            )
        return super().reducer_override(value)
