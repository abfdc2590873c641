"""The two runs that measure time alone: growth with size, and commands from a cold start."""

import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks import generated
from benchmarks.corpus import Model
from benchmarks.oracles.tosa import MLIR_OPT
from benchmarks.timing import Timing, measure
from benchmarks.tools import MLIR_PIPELINE, select

_ONNXSCRIPT = (
    "import sys, onnx_ir, onnxscript.optimizer as optimizer; "
    "onnx_ir.save(optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])"
)


@dataclass
class Growth:
    graph: str
    ops: int
    timing: Timing


@dataclass
class ColdStart:
    model: str
    command: str
    #: The median, or None if the command is missing or failed.
    seconds: float | None


def scaling(
    families: Sequence[str], sizes: Sequence[int], weight_bytes: int, scratch: Path
) -> Iterator[Growth]:
    (castopt,) = select(["castopt"])
    warm_up = Model.at(generated.write_graph("residual", 10, scratch))

    def growth(name: str, path: Path) -> Growth:
        ops = len(onnx.load(path, load_external_data=False).graph.node)
        return Growth(name, ops, measure(castopt, Model.at(path), scratch / "out.onnx", warm_up))

    for family in families:
        for size in sizes:
            yield growth(family, generated.write_graph(family, size, scratch))
    if weight_bytes:
        path = generated.write_heavy_model(weight_bytes, scratch)
        yield growth(f"{weight_bytes / 1e9:g} GB of external weights", path)


def cold_starts(model: Model, scratch: Path, runs: int) -> Iterator[ColdStart]:
    source, output = str(model.path), str(scratch / f"out{model.format}")
    target = ["--target", model.target]
    optimize = ["castopt", "optimize", source, "-o", output, *target]
    if model.format == ".onnx":
        peers = {
            "onnxslim": ["onnxslim", source, output],
            "onnxsim": ["onnxsim", source, output],
            "onnxscript": [sys.executable, "-c", _ONNXSCRIPT, source, output],
        }
    else:
        optimize.append("--allow-lossy")
        peers = {"mlir-opt": [MLIR_OPT, source, *MLIR_PIPELINE, "-o", output]}
    commands = {
        "castopt optimize": optimize,
        "castopt check": ["castopt", "check", output, *target],
    }
    for name, command in (commands | peers).items():
        yield ColdStart(model.name, name, _median_seconds(command, runs))


def _median_seconds(command: list[str], runs: int) -> float | None:
    name, *arguments = command
    program = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        if not program or subprocess.run([program, *arguments], capture_output=True).returncode:
            return None
        times.append(time.perf_counter() - start)
    return statistics.median(times)
