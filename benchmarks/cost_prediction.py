"""How well cost models predict latency on ONNX Runtime, and what saturating once saves.

    python -m benchmarks.cost_prediction [MODEL]... [--table COSTS.toml]

Models are named as for `python -m benchmarks`. The table is calibrated first, unless one is given.
Calibration times single ops, so it has seen none of these programs.
"""

import argparse
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import egraph
from egraph import formats
from egraph.costs.lookup import cost_model
from egraph.costs.models import CostModel, ENode, traffic
from egraph.passes.levels import Numerics

from .compare import load_sample
from .corpus import Model, collect
from .folders import BUNDLED, FULL_SIZE
from .oracles import Array
from .oracles.runtime import Session, latencies

TARGET = "onnxruntime-cpu"
#: For the bundled models. Any other runs at the size of its sample.
LENGTHS = (1, 8, 32, 64)
FULL_SIZE_NAMES = (
    *("distilgpt2_f16", "minilm_f16", "minilm_f32", "resnet50_f16", "resnet50_f32"),
    *("smollm2_bf16", "t5_f16", "xenova_minilm_f32", "xenova_minilm_int8"),
)
SECONDS_A_CASE = 0.3
#: Two programs whose latencies are closer than this count as tied.
TIE = 0.03
EXTRACTIONS = 10
#: In bytes. Ten whole runs of a larger model would take most of this script's time.
LARGEST_REPEATED = 200e6


@dataclass(frozen=True)
class Measured:
    #: The model and its sizes. Programs of one case are rivals.
    case: str
    program: str
    microseconds: float
    costs: Mapping[str, float]


def measure(model: Model, costs: Mapping[str, CostModel], scratch: Path) -> Iterator[Measured]:
    """Each distinct program that some level and cost model gives, at each size."""
    for inputs, dims in _cases(model):
        sessions: dict[str, Session] = {}
        scores: dict[str, dict[str, float]] = {}
        for level in Numerics:
            space = egraph.saturate(model.path, TARGET, level, dims=dims)
            for chooser, cost in costs.items():
                result = space.extract(cost)
                score = {name: result.score(each) for name, each in costs.items()}
                if score not in scores.values():
                    result.save(path := scratch / "program.onnx")
                    name = f"{level}, by {chooser}"
                    sessions[name], scores[name] = Session(path, inputs), score
        case = " ".join([model.name, *(f"{name}={size}" for name, size in dims.items())])
        times = latencies(sessions, SECONDS_A_CASE)
        call = _call_seconds(scratch)
        for name, score in scores.items():
            yield Measured(case, name, 1e6 * (min(times[name]) - call), score)


def _call_seconds(scratch: Path) -> float:
    """The latency of a model with next to no work: that of the call from Python, and of no op."""
    graph = egraph.GraphBuilder()
    onnx.save(graph.build(y=-graph.input("x", "f32", [1])), path := scratch / "idle.onnx")
    return min(latencies({"": Session(path, {"x": np.ones(1)})}, SECONDS_A_CASE / 10)[""])


def _cases(model: Model) -> Iterator[tuple[dict[str, Array], dict[str, int]]]:
    values = formats.read(model.path).graphs[0].inputs
    sample = load_sample(model)
    given = {value.name: sample[value.name] for value in values}
    is_resizable = model.path.parent == BUNDLED and all(v.shape == (1, "seq") for v in values)
    resized = [{name: np.resize(x, (1, n)) for name, x in given.items()} for n in LENGTHS]
    for inputs in resized if is_resizable else [given]:
        sizes = (zip(v.shape or (), inputs[v.name].shape, strict=False) for v in values)
        yield inputs, {dim: size for pairs in sizes for dim, size in pairs if isinstance(dim, str)}


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's, in which equal values share the mean of their ranks."""
    ranks = [
        np.searchsorted(np.sort(x), x, "left") + np.searchsorted(np.sort(x), x, "right")
        for x in (first, second)
    ]
    return float(np.corrcoef(ranks)[0, 1])


def accuracy(programs: Sequence[Measured], name: str, *, rescaled: bool) -> str:
    """A row of the table. A rescaled model gets the unit that suits these very programs best."""
    predicted = [program.costs[name] for program in programs]
    measured = [program.microseconds for program in programs]
    ratios = np.divide(predicted, measured)
    errors = abs(ratios / (np.median(ratios) if rescaled else 1) - 1)
    agreements = [
        (a.costs[name] - b.costs[name]) * (a.microseconds - b.microseconds) > 0
        for a, b in combinations(programs, 2)
        if a.case == b.case and abs(a.microseconds / b.microseconds - 1) > TIE
    ]
    return (
        f"| {name}{', rescaled' * rescaled} | {np.median(errors):.0%} | {errors.mean():.0%} "
        f"| {errors.max():.0%} | {rank_correlation(predicted, measured):.3f} "
        f"| {sum(agreements)} of {len(agreements)} |"
    )


def print_accuracy(programs: Sequence[Measured]) -> None:
    """Small and large programs apart too, as any model can rank those that differ a hundredfold."""
    groups = {
        "all": programs,
        "under 2 ms": [each for each in programs if each.microseconds < 2000],
        "2 ms or more": [each for each in programs if each.microseconds >= 2000],
    }
    print("\n| Programs | Model | Median error | Mean | Worst | Spearman | Rivals in order |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for label, group in groups.items():
        for name in ("table", "traffic") if len(group) > 1 else ():
            print(f"| {len(group)}, {label}", accuracy(group, name, rescaled=name == "traffic"))


def reuse_ratio(model: Model) -> float:
    """The CPU time of one saturation and ten extractions, over that of ten whole runs."""
    costs = [partial(_dearer_casts, factor) for factor in range(1, EXTRACTIONS + 1)]
    start = time.process_time()
    for cost in costs:
        egraph.optimize(model.path, TARGET, cost=cost)
    middle = time.process_time()
    space = egraph.saturate(model.path, TARGET)
    for cost in costs:
        space.extract(cost)
    return (time.process_time() - middle) / (middle - start)


def _dearer_casts(factor: int, node: ENode) -> float:
    return traffic(node) * (factor if node.kind == "cast" else 1)


def report(selections: list[str], table: CostModel, scratch: Path) -> None:
    models = [model for model in collect(selections, scratch) if model.format == ".onnx"]
    print("| Model | Program | Measured µs | Table µs | Traffic |\n|---|---|--:|--:|--:|")
    programs = []
    for model in models:
        for each in measure(model, {"traffic": traffic, "table": table}, scratch):
            programs.append(each)
            figures = (each.microseconds, each.costs["table"], each.costs["traffic"])
            print(f"| {each.case} | {each.program} |", *(f"{x:,.0f} |" for x in figures))
    print_accuracy(programs)
    print(f"\nOne saturation and {EXTRACTIONS} extractions, as a share of as many whole runs:")
    for model in (model for model in models if model.path.stat().st_size < LARGEST_REPEATED):
        print(f"- {model.name}: {reuse_ratio(model):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare predicted and measured latencies.")
    parser.add_argument(
        "models", nargs="*", help="the bundled ones and some full-size ones if none"
    )
    parser.add_argument("--table", type=Path, help="a table from `castopt calibrate`")
    arguments = parser.parse_args()
    full_size = (FULL_SIZE / f"{name}.onnx" for name in FULL_SIZE_NAMES)
    defaults = ["bundled:*16.onnx", *(str(path) for path in full_size if path.exists())]
    table = cost_model(arguments.table) if arguments.table else egraph.calibrate()
    with TemporaryDirectory() as scratch:
        report(arguments.models or defaults, table, Path(scratch))


if __name__ == "__main__":
    main()
