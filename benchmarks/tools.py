"""The tools that are compared. Each is a function from file to file."""

import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import egraph
from egraph.errors import InputError, did_you_mean

from .corpus import Model
from .oracles.tosa import MLIR_OPT
from .timing import Job, needing

MLIR_PIPELINE = [
    "--verify-each=false",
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
    #: A tool that drops roundings is set beside `castopt-relaxed`, and any other beside `exact`.
    drops_roundings: bool = False

    def job(self, model: Model, output: Path, warm_up: Model | None = None) -> Job:
        run = needing(self.needs, partial(self.run, model))
        return Job(run, output, partial(self.run, warm_up) if warm_up else None)


def optimized(model: Model, output: Path, **options: Any) -> "egraph.Result":
    """Optimize and save, as the command does."""
    usual = {"target": model.target, "allow_lossy": model.allow_lossy, "copy_weights": False}
    options = {**usual, **options}
    result = egraph.optimize(model.path, **options)
    result.save(output)
    return result


def castopt(model: Model, output: Path, **options: Any) -> dict[str, Any]:
    if isinstance(options.get("extractor"), str):
        options["extractor"] = resolve_name(options["extractor"])
    result = optimized(model, output, **options)
    return {
        "lower_bound": None if result.objective else result.lower_bound,
        "optimal": result.optimal,
        "stages": dict(result.timings),
    }


def onnxruntime(model: Model, output: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.optimized_model_filepath = str(output)
    options.log_severity_level = 4
    # Threads and packed weights serve only to run the model.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(model.path, options, providers=["CPUExecutionProvider"])


def onnxslim(model: Model, output: Path) -> None:
    import onnx
    import onnxslim

    # Given an output path, onnxslim also summarizes both models, which takes time.
    onnx.save(onnxslim.slim(onnx.load(model.path)), output)


def onnxsim(model: Model, output: Path) -> None:
    import onnxsim

    # Each option spares it work: a second copy of the file, a copy of every schema, and a proof.
    onnxsim.simplify(
        str(model.path), output_path=str(output), import_custom_schemas=False, certify=False
    )


def onnxscript(model: Model, output: Path) -> None:
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(model.path)), output)


def mlir_opt(model: Model, output: Path) -> None:
    subprocess.run([MLIR_OPT, str(model.path), *MLIR_PIPELINE, "-o", str(output)], check=True)


def wrap(model: Model, output: Path, target: Any = None, shorten: bool = False) -> None:
    from . import baselines

    baselines.wrap(model.path, output, target or model.target, shorten=shorten)


def built_in(shared: Mapping[str, Any]) -> list[Tool]:
    """`shared` has keywords of `optimize` for every tool that runs castopt."""
    ours, onnx = partial(castopt, **shared), (".onnx",)
    # The baselines run at this level, which leaves no f16 op to the runtime.
    exact = partial(ours, numerics="exact")
    wrapped = partial(wrap, target=shared.get("target"))
    return [
        Tool("castopt", "ours", ours),
        Tool("castopt-exact", "ours", exact),
        Tool("castopt-relaxed", "ours", partial(ours, numerics="relaxed"), drops_roundings=True),
        Tool("castopt-any", "ours", partial(ours, target="any"), (".mlir",)),
        Tool("onnxruntime", "peers", onnxruntime, onnx, "onnxruntime", drops_roundings=True),
        Tool("onnxslim", "peers", onnxslim, onnx, "onnxslim"),
        Tool("onnxsim", "peers", onnxsim, onnx, "onnxsim"),
        Tool("onnxscript", "peers", onnxscript, onnx, "onnxscript"),
        Tool("mlir-opt", "peers", mlir_opt, (".mlir",), MLIR_OPT),
        Tool("wrap", "baselines", wrapped, onnx),
        Tool(
            "wrap-and-shorten",
            "baselines",
            partial(wrapped, shorten=True),
            onnx,
            drops_roundings=True,
        ),
        Tool("greedy-extraction", "baselines", partial(exact, extractor="egraph.extract:greedy")),
        Tool(
            "egglog-extraction",
            "baselines",
            partial(exact, extractor=f"{__package__}.egglog_extraction:extract"),
        ),
    ]


TOOLS = built_in({})


def select(patterns: list[str], **shared: Any) -> list[Tool]:
    """The tools whose name or group matches one of the globs."""
    # Imported late, since each peer's process imports this module and should not hold egglog.
    from egraph.rules import FAMILIES

    exact = partial(partial(castopt, **shared), numerics="exact")
    tools = built_in(shared) + [
        Tool(
            f"without-{name}",
            "baselines",
            partial(exact, rules=[*shared.get("rules", ()), f"-{name}"]),
        )
        for name in FAMILIES
    ]

    def matches(tool: Tool, pattern: str) -> bool:
        return fnmatch(tool.name, pattern) or tool.group == pattern

    for pattern in patterns:
        if not any(matches(tool, pattern) for tool in tools):
            names = [name for tool in tools for name in (tool.name, tool.group)]
            raise InputError(f"no tool is called {pattern!r}.{did_you_mean(pattern, names)}")
    return [tool for tool in tools if any(matches(tool, pattern) for pattern in patterns)]
