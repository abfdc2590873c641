"""The two runs that measure time alone: growth with size, and commands from a cold start."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from . import generated
from .commands import OUTPUT, command, optimize_command
from .compare import Row
from .corpus import Model
from .oracles.tosa import MLIR_OPT
from .timing import Job, Timing, take_turns
from .tools import MLIR_PIPELINE, select

_ONNXSCRIPT = (
    "import sys, onnx_ir, onnxscript.optimizer as optimizer; "
    "onnx_ir.save(optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])"
)


@dataclass
class Growth:
    graph: str
    ops: int
    timing: Timing


def scaling(
    families: Sequence[str], sizes: Sequence[int], weight_bytes: int, scratch: Path
) -> Iterator[Growth]:
    (castopt,) = select(["castopt"])
    warm_up = Model.at(generated.write_graph("residual", 10, scratch))

    def growths(name: str, paths: Sequence[Path]) -> Iterator[Growth]:
        """The sizes take turns, so that drift does not fall on their ratio."""
        with TemporaryDirectory() as folder:
            jobs = [castopt.job(Model.at(p), Path(folder, p.stem, p.name), warm_up) for p in paths]
            for path, timing in zip(paths, take_turns(jobs), strict=True):
                ops = len(onnx.load(path, load_external_data=False).graph.node)
                yield Growth(name, ops, timing)

    for family in families:
        paths = [generated.write_graph(family, size, scratch) for size in dict.fromkeys(sizes)]
        yield from growths(family, paths)
    if weight_bytes:
        path = generated.write_heavy_model(weight_bytes, scratch)
        yield from growths(f"{weight_bytes / 1e9:g} GB of external weights", [path])


def cold_starts(model: Model, runs: int) -> Iterator[Row]:
    source = model.path
    if model.format == ".onnx":
        peers = {
            "onnxslim": command("onnxslim", source, OUTPUT),
            "onnxsim": command("onnxsim", source, OUTPUT, "--skip-schema-import", "--no-certify"),
            "onnxscript": command(sys.executable, "-c", _ONNXSCRIPT, source, OUTPUT),
        }
    else:
        peers = {"mlir-opt": command(MLIR_OPT, source, *MLIR_PIPELINE, "-o", OUTPUT)}
    commands = {"castopt": optimize_command(model), **peers}
    with TemporaryDirectory() as folder:
        jobs = [Job(run, Path(folder, name, model.name)) for name, run in commands.items()]
        for name, timing in zip(commands, take_turns(jobs, runs), strict=True):
            yield Row(model.name, name, "peers" if name in peers else "ours", timing=timing)
