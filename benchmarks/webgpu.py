"""Each tool's result on ONNX Runtime's WebGPU provider: its copies to the host, and its latency."""

import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

import egraph
from egraph.formats.onnx import session

from . import tools
from .compare import INPUT, load_sample
from .corpus import Model
from .oracles import Array, first_line, relative_error
from .oracles.runtime import typed_inputs
from .timing import TIMEOUT_SECONDS, run_untimed
from .tools import Tool

TARGET = "onnxruntime-webgpu"
TURNS, RUNS_A_TURN = 10, 10


@dataclass
class Placed:
    """One tool on one model. The tool called `input` is the model as it came."""

    model: str
    tool: str
    group: str = ""
    #: Empty if the tool's result ran on the provider.
    failure: str = ""
    #: What the tool was promised.
    ranges: Mapping[str, Sequence[int]] = field(default_factory=dict)
    #: The `MemcpyToHost` nodes in the profile of one run, and those that `check` expects.
    copies: int | None = None
    predicted: int | None = None
    #: Of every output, against the input model's on the provider.
    same_bits: bool | None = None
    error: float | None = None
    #: The median seconds of one run.
    latency: float | None = None


def castopt(model: Model, output: Path) -> Mapping[str, Sequence[int]]:
    tools.optimized(model, output, target=TARGET, ranges=model.ranges)
    return model.ranges


def transformer_optimizer(model: Model, output: Path) -> None:
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(model.path)).save_model_to_file(str(output))


PEERS = [
    *(tool for tool in tools.TOOLS if tool.name in ("onnxslim", "onnxsim", "onnxscript")),
    Tool("transformer-optimizer", "peers", transformer_optimizer, needs="onnxruntime"),
]
OURS = Tool("castopt", "ours", castopt)


def is_on_a_gpu() -> bool:
    """Where a software adapter is allowed, the provider may take it though there is a GPU."""
    has_gpu = session._webgpu_device().device.type == onnxruntime.OrtHardwareDeviceType.GPU
    return has_gpu and "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER" not in os.environ


def compare(model: Model, chosen: Sequence[Tool], *, timed: bool) -> list[Placed]:
    inputs = typed_inputs(model.path, load_sample(model))
    rows, paths = [Placed(model.name, INPUT)], {INPUT: model.path}
    with TemporaryDirectory() as scratch:
        for tool in chosen:
            paths[tool.name] = Path(scratch, tool.name, model.name)
            ran = run_untimed(tool.job(model, paths[tool.name]))
            rows.append(Placed(model.name, tool.name, tool.group, ran.failure, ran.reported))
        expected, *results = (_run(row, paths[row.tool], inputs) for row in rows)
        for row, outputs in zip(rows[1:], results, strict=True):
            if expected and outputs:
                pairs = list(zip(outputs, expected, strict=True))
                row.error = max(relative_error(a.astype(float), b.astype(float)) for a, b in pairs)
                row.same_bits = not row.error and all(a.tobytes() == b.tobytes() for a, b in pairs)
        if timed:
            _time([row for row in rows if not row.failure], paths, inputs)
    return rows


def _run(row: Placed, path: Path, inputs: Mapping[str, Array]) -> list[Array]:
    """Fills in the copies or the failure, and returns the outputs."""
    if row.failure:
        return []
    try:
        nodes = session.profile(path, TARGET, inputs)
        outputs = session.Session(path, TARGET).run(inputs, TIMEOUT_SECONDS)
    except Exception as error:  # The runtime's errors share no narrower base.
        row.failure = f"does not run: {first_line(error)}"
        return []
    if all(node.on_host for node in nodes):
        row.failure = "runs wholly on the host: the provider took no op"
        return []
    row.copies = sum(node.op == "MemcpyToHost" for node in nodes)
    if row.group != "peers":
        row.predicted = len(egraph.check(path, TARGET).placement.to_host)
    return outputs


def _time(rows: Sequence[Placed], paths: Mapping[str, Path], inputs: Mapping[str, Array]) -> None:
    """The results take turns, so that drift falls on all alike. The first turn compiles shaders."""
    sessions = [session.Session(paths[row.tool], TARGET) for row in rows]
    _, *turns = (
        [each.latencies(inputs, RUNS_A_TURN, np.inf, TIMEOUT_SECONDS) for each in sessions]
        for _ in range(1 + TURNS)
    )
    for at, row in enumerate(rows):
        row.latency = statistics.median(seconds for turn in turns for seconds in turn[at])
