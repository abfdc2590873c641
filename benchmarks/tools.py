"""The tools that are compared. To add one, write a function from file to file, and list it."""

import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.corpus import Model
from benchmarks.oracles.tosa import MLIR_OPT
from egraph.errors import InputError, did_you_mean

RULE_FAMILIES = ("insertion", "chains", "routes", "commutation", "layout", "quantization")
MLIR_PIPELINE = [
    "--canonicalize",
    "--cse",
    "--tosa-layerwise-constant-fold",
    "--tosa-reduce-transposes",
    "--canonicalize",
    "--cse",
]


@dataclass(frozen=True)
class Tool:
    name: str
    #: `ours`, `peers` or `baselines`.
    group: str
    #: Loads, optimizes and saves. What it returns is kept in the JSON.
    run: Callable[[Model, Path], Mapping[str, Any] | None]
    formats: tuple[str, ...] = (".onnx", ".mlir")
    #: The package or program without which the tool is missing.
    needs: str = "egraph"
    #: A tool that drops roundings is set beside `castopt-relaxed`, and any other beside `castopt`.
    drops_roundings: bool = False

    @property
    def installed(self) -> bool:
        return bool(shutil.which(self.needs) or find_spec(self.needs))


def castopt(model: Model, output: Path, extractor: str = "", **options: Any) -> dict[str, Any]:
    import egraph

    if extractor:
        options["extractor"] = getattr(import_module("extract"), extractor)
    # TOSA has no f64, in which torch-mlir computes LayerNorm.
    options = {"target": model.target, "allow_lossy": model.format == ".mlir", **options}
    result = egraph.optimize(model.path, **options)
    result.save(output)
    return {
        "lower_bound": result.lower_bound,
        "optimal": result.optimal,
        "stages": dict(result.timings),
    }


def onnxruntime(model: Model, output: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.optimized_model_filepath = str(output)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model.path, options, providers=["CPUExecutionProvider"])


def onnxslim(model: Model, output: Path) -> None:
    import onnx
    import onnxslim

    # Given an output path, onnxslim also summarizes both models, which takes time.
    onnx.save(onnxslim.slim(onnx.load(model.path)), output)


def onnxsim(model: Model, output: Path) -> None:
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(str(model.path))[0], output)


def onnxscript(model: Model, output: Path) -> None:
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(model.path)), output)


def mlir_opt(model: Model, output: Path) -> None:
    subprocess.run([MLIR_OPT, str(model.path), *MLIR_PIPELINE, "-o", str(output)], check=True)


def wrap(model: Model, output: Path, shorten: bool = False) -> None:
    from benchmarks import baselines

    baselines.wrap(model.path, output, model.target, shorten=shorten)


_ONNX = (".onnx",)

TOOLS = [
    Tool("castopt", "ours", castopt),
    Tool("castopt-relaxed", "ours", partial(castopt, numerics="relaxed"), drops_roundings=True),
    Tool("castopt-any", "ours", partial(castopt, target="any"), (".mlir",)),
    Tool("onnxruntime", "peers", onnxruntime, _ONNX, "onnxruntime", drops_roundings=True),
    Tool("onnxslim", "peers", onnxslim, _ONNX, "onnxslim"),
    Tool("onnxsim", "peers", onnxsim, _ONNX, "onnxsim"),
    Tool("onnxscript", "peers", onnxscript, _ONNX, "onnxscript"),
    Tool("mlir-opt", "peers", mlir_opt, (".mlir",), MLIR_OPT),
    Tool("wrap", "baselines", wrap, _ONNX),
    Tool("wrap-and-shorten", "baselines", partial(wrap, shorten=True), _ONNX, drops_roundings=True),
    Tool("greedy-extraction", "baselines", partial(castopt, extractor="greedy")),
    Tool("tree-extraction", "baselines", partial(castopt, extractor="tree")),
    *(
        Tool(f"without-{family}", "baselines", partial(castopt, rules=[f"-{family}"]))
        for family in RULE_FAMILIES
    ),
]


def select(patterns: list[str]) -> list[Tool]:
    """The tools whose name or group matches one of the globs."""

    def matches(tool: Tool, pattern: str) -> bool:
        return fnmatch(tool.name, pattern) or tool.group == pattern

    for pattern in patterns:
        if not any(matches(tool, pattern) for tool in TOOLS):
            names = [name for tool in TOOLS for name in (tool.name, tool.group)]
            raise InputError(f"no tool is called {pattern!r}.{did_you_mean(pattern, names)}")
    return [tool for tool in TOOLS if any(matches(tool, pattern) for pattern in patterns)]
