"""Running each tool on a model, and judging every output with the same oracles."""

import glob
import hashlib
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import egraph
from egraph import targets
from egraph.errors import CastoptError

from .corpus import Model
from .measures import measure
from .oracles import Array, Judgement, relative_error, runtime, tosa
from .timing import Timing, run_untimed, take_turns
from .tools import Tool

INPUT = "input"


@dataclass
class Row:
    """One tool on one model. The tool called `input` is the model as it came."""

    model: str
    tool: str
    group: str = ""
    drops_roundings: bool = False
    timing: Timing = field(default_factory=Timing)
    #: None if the tool failed.
    judgement: Judgement | None = None
    file_bytes: int | None = None
    #: Against the sample's output, as a share of its largest value.
    error: float | None = None
    #: Whether the output has the bits of the input model's, where both run.
    same_bits: bool | None = None
    #: Under castopt's cost model: the one figure that no outside oracle gives.
    cost: float | None = None
    #: How far `cost` is above castopt's lower bound at like numerics.
    gap: float | None = None
    #: The median CPU seconds of one run, and the distance between the quartiles.
    latency: float | None = None
    latency_spread: float | None = None
    #: The peak of a process that loads the result and runs it twice.
    runtime_bytes: int | None = None
    #: By castopt's own check, which is all there is for a target without an outside tool.
    fits_target: bool | None = None
    #: What the target's own runtime or compiler counted, by the names in `measures.py`.
    measured: Mapping[str, int] = field(default_factory=dict)


def compare(
    model: Model,
    tools: Sequence[Tool],
    warm_up: Model | None = None,
    latency_seconds: float = 0,
    **scoring: Any,
) -> list[Row]:
    """Tools are timed only with a model to warm up on, and outputs only with `latency_seconds`.

    `scoring` has keywords of `egraph.score`.
    """
    rows = [Row(model.name, INPUT)]
    files = {INPUT: model.path}
    tools = [tool for tool in tools if model.format in tool.formats]
    with TemporaryDirectory() as scratch:
        jobs = [
            t.job(model, Path(scratch, str(n), model.name), warm_up) for n, t in enumerate(tools)
        ]
        timings = take_turns(jobs) if warm_up else map(run_untimed, jobs)
        for tool, job, timing in zip(tools, jobs, timings, strict=True):
            rows.append(Row(model.name, tool.name, tool.group, tool.drops_roundings, timing))
            if not (timing.failure or job.output.is_file()):
                timing.runs, timing.failure = [], "wrote no file at the path that it was given"
            if not timing.failure:
                files[tool.name] = job.output
        by_tool, sample = {row.tool: row for row in rows}, load_sample(model, scoring.get("dims"))
        _judge(model, by_tool, files, sample, latency_seconds)
        for name, path in files.items():
            _judge_on_target(by_tool[name], path, sample, **{"target": model.target, **scoring})
    _add_gaps(rows)
    return rows


def _judge(
    model: Model,
    rows: dict[str, Row],
    files: dict[str, Path],
    inputs: dict[str, Array],
    seconds: float,
) -> None:
    expected = inputs.pop("output", None)
    sessions: dict[str, runtime.Session] = {}
    modules: dict[bytes, Judgement] = {}
    original = None
    for name, path in files.items():
        row = rows[name]
        if model.format == ".onnx":
            judgement, session = runtime.judge(path, inputs)
            if session and seconds:
                sessions[name] = session
                row.runtime_bytes = runtime.peak_bytes(path, inputs)
        else:
            # Many tools write the same module, and running one takes seconds.
            digest = hashlib.sha256(path.read_bytes()).digest()
            judgement = modules[digest] = modules.get(digest) or tosa.judge(path, inputs)
        output = judgement.output
        if name == INPUT:
            original = output
            expected = output if expected is None else expected
        if output is not None and expected is not None:
            row.error = relative_error(output, expected.astype(np.float64))
        if output is not None and original is not None:
            row.same_bits = output.tobytes() == original.tobytes()
        row.judgement = replace(judgement, output=None)
        # A result has a folder to itself, and an input's weights are named after it.
        parts = path.parent.glob(f"{glob.escape(path.name)}*" if name == INPUT else "*")
        row.file_bytes = sum(part.stat().st_size for part in parts)
    for name, times in runtime.latencies(sessions, seconds).items():
        low, rows[name].latency, high = statistics.quantiles(times)
        rows[name].latency_spread = high - low


def load_sample(model: Model, dims: Mapping[str, int] | None = None) -> dict[str, Array]:
    if not model.sample.exists():
        return runtime.make_sample(model.path, dims or {}) if model.format == ".onnx" else {}
    with np.load(model.sample) as arrays:
        return {"output" if name == "out" else name: arrays[name] for name in arrays}


def _judge_on_target(
    row: Row, path: Path, inputs: Mapping[str, Array], target: Any, **scoring: Any
) -> None:
    with suppress(CastoptError):
        row.fits_target = egraph.check(path, target).ok
        if row.fits_target and np.isfinite(cost := egraph.score(path, target, **scoring)):
            row.cost = cost
    row.measured = measure(path, targets.load(target), inputs)


def _add_gaps(rows: list[Row]) -> None:
    bounds = {row.tool: row.timing.reported.get("lower_bound") for row in rows}
    for row in rows:
        like = "castopt-relaxed" if row.drops_roundings else "castopt-exact"
        bound = bounds.get(row.tool if row.group == "ours" else like)
        if bound and row.cost is not None and row.tool != INPUT:
            row.gap = row.cost / bound - 1
