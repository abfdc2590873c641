"""What each rule family and extraction stage is worth, on the measure of each real tool."""

import hashlib
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import egraph
from egraph import extract, targets
from egraph.errors import NoLegalProgramError
from egraph.extract import Problem, Solution
from egraph.rules import FAMILIES

from . import markdown
from .compare import load_sample
from .corpus import Model
from .measures import measure
from .oracles import Judgement, runtime, tosa
from .oracles.rounding import RoundingSession
from .precision import samples

WHOLE = "nothing"
#: The same file as `WHOLE`'s, judged apart from it.
CONTROL = "nothing, again"
#: For each search, and for timing each model's results.
_SECONDS, _LATENCY_SECONDS = 10, 2
#: The figures that the table shows. The JSON file has Vela's SRAM too.
_SHOWN = {
    "bytes": "bytes",
    "time": "time",
    "copies_to_host": "copies",
    "webgpu_kernels": "kernels",
    "vela_cycles": "cycles",
    "cast_bytes": "cast bytes",
}
#: For each file, its figures by name. Empty if the tool refuses it.
_Figures = list[Mapping[str, float]]


@dataclass(frozen=True)
class Suite:
    #: As `corpus.find` takes them. Empty for a suite that takes the user's `.tosa` files.
    models: Sequence[str]
    #: Keywords of `optimize`.
    options: Callable[[Model], Mapping[str, Any]]
    judge: Callable[[Model, Sequence[Path]], _Figures]


@dataclass(frozen=True)
class Ablated:
    suite: str
    model: str
    without: str
    #: Empty if there is no legal program, or the tool refuses it.
    figures: Mapping[str, float]


def _without(stage: str) -> Callable[[Problem], Solution]:
    """`extract.solve`, with the greedy choice in the place of this function of its module."""

    def extractor(problem: Problem) -> Solution:
        with patch(f"{extract.solve.__module__}.{stage}", lambda part, _: extract.greedy(part)):
            return extract.solve(problem, _SECONDS)

    return extractor


VARIANTS: dict[str, dict[str, Any]] = {
    WHOLE: {},
    CONTROL: {},
    "stages 1 to 4: greedy": {"extractor": extract.greedy},
    "stages 2 to 4": {"extractor": _without("_solve_reduced")},
    "stages 3 and 4": {"extractor": _without("solve_ilp")},
    **{f"`{family}`": {"rules": [f"-{family}"]} for family in FAMILIES},
}


def _on_cpu(model: Model, paths: Sequence[Path]) -> _Figures:
    inputs = load_sample(model)
    sessions = {str(path): ran for path in paths if (ran := runtime.judge(path, inputs)[1])}
    times = runtime.latencies(sessions, _LATENCY_SECONDS if len(sessions) > 1 else 0)
    figures = {
        name: {"bytes": _moved(ran.judgement), "time": statistics.median(times[name])}
        for name, ran in sessions.items()
    }
    return [figures.get(str(path), {}) for path in paths]


def _by_mlir(model: Model, paths: Sequence[Path]) -> _Figures:
    judged = (tosa.judge(path, {}) for path in paths)
    return [{"bytes": _moved(seen)} if seen.legal else {} for seen in judged]


def _moved(seen: Judgement) -> int:
    return (seen.cast_bytes or 0) + (seen.transpose_bytes or 0)


def _on_target(target: str, model: Model, paths: Sequence[Path]) -> _Figures:
    return [measure(path, targets.load(target), load_sample(model)) for path in paths]


def _with_roundings(model: Model, paths: Sequence[Path]) -> _Figures:
    def figures(path: Path) -> dict[str, float]:
        session = RoundingSession(path)
        session.run(load_sample(model))
        return {"cast_bytes": sum(session.cast_bytes())}

    return list(map(figures, paths))


def _on_ethos(target: str) -> Suite:
    # With its costs named, Vela does not get to mend the result, which would hide what is lost.
    options = {"target": target, "cost": target}
    return Suite([], lambda model: options, partial(_on_target, target))


_CPU, _WEBGPU = "onnxruntime-cpu", "onnxruntime-webgpu"
_CPU_MODELS = ["bundled:*.onnx", "full:minilm_f16.onnx", "full:*_int8.onnx"]
SUITES = {
    "cpu": Suite(_CPU_MODELS, lambda model: {"target": _CPU}, _on_cpu),
    "relaxed": Suite(_CPU_MODELS, lambda model: {"target": _CPU, "numerics": "relaxed"}, _on_cpu),
    "webgpu": Suite(
        ["full:webgpu/*_sdpa.onnx", "full:webgpu/piper.onnx"],
        lambda model: {"target": _WEBGPU, "ranges": model.ranges},
        partial(_on_target, _WEBGPU),
    ),
    "tosa": Suite(
        ["bundled:*.mlir"],
        lambda model: {"target": "TOSA-1.0+FP+bf16", "allow_lossy": True},
        _by_mlir,
    ),
    **{target: _on_ethos(target) for target in ("ethos-u55", "ethos-u85")},
    "precision": Suite(
        ["full:precision/flan_t5.onnx", "full:precision/minilm.onnx"],
        lambda model: {"target": _WEBGPU, "precision": "f16", "inputs": samples(model)},
        _with_roundings,
    ),
}


def ablate(name: str, path: Path) -> Iterator[Ablated]:
    """Equal files are judged once, so they tie exactly, whatever the noise."""
    suite, model = SUITES[name], Model.at(path)
    digests: dict[str, str] = {}
    files: dict[str, Path] = {}
    with TemporaryDirectory() as scratch:
        for number, (without, options) in enumerate(VARIANTS.items()):
            (output := Path(scratch, str(number), path.name)).parent.mkdir()
            try:
                result = egraph.optimize(
                    path, copy_weights=False, time_limit=_SECONDS, **suite.options(model), **options
                )
            except NoLegalProgramError:
                continue
            result.save(output)
            digest = hashlib.sha256(output.read_bytes()).hexdigest()
            digests[without] = digest = CONTROL if without == CONTROL else digest
            if files.setdefault(digest, output) != output:
                output.unlink()
        figures = dict(zip(files, suite.judge(model, list(files.values())), strict=True))
    for without in VARIANTS:
        yield Ablated(name, path.name, without, figures.get(digests.get(without, ""), {}))


def table(rows: Sequence[Ablated]) -> str:
    whole = {(row.suite, row.model): row.figures for row in rows if row.without == WHOLE}
    columns = dict.fromkeys((r.suite, name) for r in rows for name in r.figures if name in _SHOWN)
    lines = []
    for without in VARIANTS:
        line = {"without": without}
        for suite, name in columns:
            own = [row for row in rows if (row.suite, row.without) == (suite, without)]
            pairs = [
                (row.figures.get(name, inf), whole[suite, row.model][name])
                for row in own
                if name in whole[suite, row.model]
            ]
            cell = f"{len(pairs)} models" if without == WHOLE else _change(pairs, name)
            line[f"{suite}, {_SHOWN[name]}"] = cell
        lines.append(line)
    return markdown.table(lines)


def _change(pairs: Sequence[tuple[float, float]], name: str) -> str:
    """Copies add up, as they can be 0. The rest are a geometric mean, with the worst model's."""
    ran = [(ablated, whole) for ablated, whole in pairs if ablated < inf]
    parts = [f"{len(pairs) - len(ran)} fail"] * (len(ran) < len(pairs))
    if any(ablated != whole for ablated, whole in ran):
        if name == "copies_to_host":
            parts.append(f"{sum(ablated - whole for ablated, whole in ran):+.0f}")
        else:
            ratios = [(ablated or 1) / (whole or 1) for ablated, whole in ran]
            parts.append(f"{statistics.geometric_mean(ratios) - 1:+z.1%} ({max(ratios) - 1:+z.0%})")
    return ", ".join(parts) or "same"
