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
    futures = _finish(jobs, executor)
    if executor is None and len(jobs) > 1:
        # A process that dies takes every unfinished job with it. Alone, only the culprit fails.
        for index, future in enumerate(futures):
            if isinstance(future.exception(), BrokenExecutor):
                (futures[index],) = _finish([jobs[index]], None)
    return [f.result() if (error := f.exception()) is None else Failure.of(error) for f in futures]


def with_evaluated_annotations(rule: object) -> object:
    """egglog reads a rule's annotations, but cloudpickle leaves out the names that they use."""
    if not isinstance(rule, FunctionType) or str not in map(type, rule.__annotations__.values()):
        return rule
    copy = FunctionType(rule.__code__, rule.__globals__, None, rule.__defaults__, rule.__closure__)
    copy.__annotations__ = get_type_hints(rule)
    return copy


def _finish(jobs: Sequence[Callable[[], Any]], executor: Executor | None) -> list[Future[Any]]:
    # loky starts fresh interpreters, and unlike `multiprocessing` does not rerun the main script.
    pool: Any = executor or loky.ProcessPoolExecutor(max(min(loky.cpu_count(), len(jobs)), 1))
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
