"""`egraph.bench`: the user's models and tools beside ours. The `bench` extra is imported late."""

import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

import egraph
from egraph import formats, targets
from egraph.api import SaturateOptions
from egraph.costs.lookup import cost_model
from egraph.errors import InputError
from egraph.experiments.subjects import listed, named, refuse_unknown, sendable_rules
from egraph.formats.tosa import binary
from egraph.passes.levels import Numerics

from . import corpus
from .oracles.tosa import MLIR_OPT
from .tools import Tool, castopt, select

if TYPE_CHECKING:
    from .results import Comparison

_SUFFIXES = (*corpus.COMPARED, ".tosa", ".mlirbc")
_NEEDED = ("cpuinfo", "matplotlib", "onnxruntime", "tabulate")


def bench(
    models: object,
    tools: object = ("castopt", "peers"),
    *,
    extractor: object = None,
    timed: bool = True,
    latency: float = 1.0,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> "Comparison":
    """Run each tool on each model, and have the same outside tools judge every result.

    Args:
        models: Files and folders of ONNX and TOSA models.
        tools: Names and globs of ours; functions that read one path and write another; and dicts
            from labels to such functions, or to keywords of `optimize`.
        extractor: One, several or a dict of them. Each adds a row of castopt with it.
        timed: False runs each tool once, in this process.
        latency: Seconds to time each model's results for.
        progress: Called with the name of each model as it starts.
        options: Keywords of `optimize` for every row of castopt, such as `target` and `cost`.
    """
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise InputError(
            f"this needs {', '.join(missing)}. Install castopt with its `bench` extra."
        )
    from .compare import INPUT, compare
    from .results import Comparison

    if not 0 <= latency < math.inf:
        raise InputError(f"the latency is measured for {latency} seconds. Give 0 or more.")
    shared = _checked(options)
    extractors = {} if extractor is None else named("extractor", extractor)
    variants = {f"castopt+{name}": {"extractor": each} for name, each in extractors.items()}
    chosen: dict[str, Tool] = {}
    for tool in (*_tools(tools, shared), *_tools(variants, shared)):
        if tool.name == INPUT or (tool.name in chosen and tool.group == "yours"):
            raise InputError(f"two rows would be called {tool.name!r}. Give a dict of labels.")
        chosen.setdefault(tool.name, tool)
    if not chosen:
        raise InputError("no tool was given. Give at least one.")
    scoring = {name: shared[name] for name in ("target", "cost", "dims") if name in shared}
    rows = []
    with TemporaryDirectory() as scratch:
        for model in _models(models, Path(scratch)):
            if progress:
                progress(model.name)
            rows += compare(model, [*chosen.values()], model if timed else None, latency, **scoring)
    return Comparison(rows, shows_cost=bool(scoring.keys() - {"dims"}))


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """What is wrong for every model raises now, and not in each row."""
    known = {**signature(egraph.optimize).parameters, **SaturateOptions.__annotations__}
    refuse_unknown("unknown option", options, known)
    loaders: dict[str, Callable[[Any], object]] = {
        "target": targets.load,
        "cost": cost_model,
        "numerics": lambda level: str(Numerics.parse(level)),
        "rules": sendable_rules,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return {name: loaders[name](v) if name in loaders else v for name, v in given.items()}


def _tools(given: object, shared: Mapping[str, Any]) -> Iterator[Tool]:
    for item in [given] if isinstance(given, Mapping) else listed(given):
        if isinstance(item, str):
            yield from select([item], **shared)
            continue
        for name, tool in (item if isinstance(item, Mapping) else named("tool", [item])).items():
            if isinstance(tool, Mapping):
                yield Tool(str(name), "yours", partial(castopt, **{**shared, **_checked(tool)}))
            elif callable(tool):
                yield Tool(str(name), "yours", partial(_from_file_to_file, tool))
            else:
                raise InputError(
                    f"the tool {name!r} is {tool!r}. Give a function of two paths, or a dict of "
                    "keywords for `optimize`."
                )


def _from_file_to_file(
    function: Callable[[Path, Path], object], model: corpus.Model, output: Path
) -> None:
    function(model.path, output)


def _models(given: object, scratch: Path) -> list[corpus.Model]:
    selections = listed(given)
    if not selections or not all(isinstance(each, str | os.PathLike) for each in selections):
        raise InputError("give each model as a path, since every tool reads it from its file.")
    found = (corpus.find(os.fspath(each), scratch, _SUFFIXES) for each in selections)
    paths = [path.absolute() for each in found for path in each]
    for at, path in enumerate(paths):
        formats.read(path, copy_weights=False)
        if path.suffix.lower() != ".onnx" and not shutil.which(MLIR_OPT):
            raise InputError(f"{path}: {MLIR_OPT} judges TOSA, and is not on the PATH. Install it.")
        if binary.is_binary(path):
            paths[at] = Path(mkdtemp(dir=scratch), f"{path.stem}.mlir")
            paths[at].write_text(binary.decoded(path), "utf-8")
    return corpus.collect(list(map(str, paths)), scratch)
