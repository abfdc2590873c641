"""Timing one tool on one model, in a process that shares no memory or crash with another."""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.corpus import Model
from benchmarks.oracles import first_line
from benchmarks.tools import Tool

MOST_RUNS = 7

# A child of the harness itself would inherit its peak memory.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__])


@dataclass
class Timing:
    #: Empty if the tool wrote its output.
    failure: str = ""
    #: The medians from load to save, without the first run.
    seconds: float | None = None
    cpu_seconds: float | None = None
    #: Of the whole process, with its libraries.
    peak_bytes: int | None = None
    #: What the tool returned.
    reported: Mapping[str, Any] = field(default_factory=dict)


def measure(
    tool: Tool, model: Model, output: Path, warm_up: Model | None, timeout: float = 600
) -> Timing:
    """Without a model to warm up on, the tool runs once, in this process, and is not timed."""
    if not tool.installed:
        return Timing(f"missing: {tool.needs} is not installed")
    if not warm_up:
        return _attempt(lambda: Timing(reported=tool.run(model, output) or {}))
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_child, args=(sender, tool, model, output, warm_up))
    process.start()
    sender.close()
    with receiver:
        try:
            timing = receiver.recv() if receiver.poll(timeout) else Timing(f"over {timeout:g} s")
        except EOFError:
            timing = Timing("crashed")
    process.kill()
    process.join()
    return timing


def _attempt(run: Callable[[], Timing]) -> Timing:
    try:
        return run()
    except Exception as error:  # A tool's failure is a result.
        return Timing(f"{type(error).__name__}: {first_line(error)}")


def _child(sender: Connection, tool: Tool, model: Model, output: Path, warm_up: Model) -> None:
    # Some peers print from C++.
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    measure(tool, warm_up, output, warm_up=None)
    sender.send(_attempt(lambda: _timed(tool, model, output)))


def _timed(tool: Tool, model: Model, output: Path) -> Timing:
    """Repeats runs for about a second. The peak is read after the first."""
    wall: list[float] = []
    cpu: list[float] = []
    timing = Timing()
    while len(wall) < MOST_RUNS and sum(wall) < 1:
        start, cpu_start = time.perf_counter(), _cpu_seconds()
        timing.reported = tool.run(model, output) or {}
        wall.append(time.perf_counter() - start)
        cpu.append(_cpu_seconds() - cpu_start)
        timing.peak_bytes = timing.peak_bytes or _peak_bytes()
    timing.seconds, timing.cpu_seconds = statistics.median(wall), statistics.median(cpu)
    return timing


def _usages() -> list[resource.struct_rusage]:
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def _cpu_seconds() -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in _usages())


def _peak_bytes() -> int:
    return max(usage.ru_maxrss for usage in _usages()) * (1 if sys.platform == "darwin" else 1024)
