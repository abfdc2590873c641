"""Running each tool on a model, and judging every output with the same oracles."""

import glob
import hashlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import egraph
from egraph.errors import CastoptError

from .corpus import Model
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
    #: Under castopt's `traffic` model: the one figure that no outside oracle gives.
    cost: float | None = None
    #: How far `cost` is above castopt's lower bound at like numerics.
    gap: float | None = None
    #: The median CPU seconds of one run, and the distance between the quartiles.
    latency: float | None = None
    latency_spread: float | None = None
    #: The peak of a process that loads the result and runs it twice.
    runtime_bytes: int | None = None


def compare(
    model: Model, tools: Sequence[Tool], warm_up: Model | None = None, latency_seconds: float = 0
) -> list[Row]:
    """Tools are timed only with a model to warm up on, and outputs only with `latency_seconds`."""
    rows = [Row(model.name, INPUT)]
    files = {INPUT: model.path}
    tools = [tool for tool in tools if model.format in tool.formats]
    with TemporaryDirectory() as scratch:
        jobs = [tool.job(model, Path(scratch, tool.name, model.name), warm_up) for tool in tools]
        timings = take_turns(jobs) if warm_up else map(run_untimed, jobs)
        for tool, job, timing in zip(tools, jobs, timings, strict=True):
            rows.append(Row(model.name, tool.name, tool.group, tool.drops_roundings, timing))
            if not timing.failure:
                files[tool.name] = job.output
        _judge(model, {row.tool: row for row in rows}, files, latency_seconds)
    _add_gaps(rows)
    return rows


def _judge(model: Model, rows: dict[str, Row], files: dict[str, Path], seconds: float) -> None:
    inputs = load_sample(model)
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
        if output is not None and expected is not None:
            row.error = relative_error(output, expected.astype(np.float64))
        if output is not None and original is not None:
            row.same_bits = output.tobytes() == original.tobytes()
        row.judgement = replace(judgement, output=None)
        # A result has a folder to itself, and an input's weights are named after it.
        parts = path.parent.glob(f"{glob.escape(path.name)}*" if name == INPUT else "*")
        row.file_bytes = sum(part.stat().st_size for part in parts)
        row.cost = _cost(model, path) if judgement.legal else None
    for name, times in runtime.latencies(sessions, seconds).items():
        low, rows[name].latency, high = statistics.quantiles(times)
        rows[name].latency_spread = high - low


def load_sample(model: Model) -> dict[str, Array]:
    if not model.sample.exists():
        return runtime.make_sample(model.path) if model.format == ".onnx" else {}
    with np.load(model.sample) as arrays:
        return {"output" if name == "out" else name: arrays[name] for name in arrays}


def _cost(model: Model, path: Path) -> float | None:
    try:
        cost = egraph.score(path, target=model.target)
    except CastoptError:
        return None
    return cost if np.isfinite(cost) else None


def _add_gaps(rows: list[Row]) -> None:
    bounds = {row.tool: row.timing.reported.get("lower_bound") for row in rows}
    for row in rows:
        like = "castopt-relaxed" if row.drops_roundings else "castopt-exact"
        bound = bounds.get(row.tool if row.group == "ours" else like)
        if bound and row.cost is not None and row.tool != INPUT:
            row.gap = row.cost / bound - 1
