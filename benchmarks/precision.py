"""Lowering f32 models to f16, beside the converters: error on held-out inputs, casts and time."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from egraph import targets
from egraph.errors import InputError
from egraph.formats.onnx.session import Session

from . import markdown, tables, tools
from .compare import load_sample
from .corpus import Model
from .measures import measure
from .oracles import Array, first_line
from .oracles.rounding import RoundingSession
from .oracles.runtime import typed_inputs
from .timing import TIMEOUT_SECONDS, Timing, take_turns
from .tools import Tool

TARGET = "onnxruntime-webgpu"


@dataclass
class Lowered:
    """One tool on one model."""

    model: str
    tool: str
    timing: Timing
    #: The relative L2 error on the held-out batch, over the tokens that are no padding.
    error: float | None = None
    #: The same with left padding and a row that is all padding. A NaN anywhere makes it infinite.
    padded_error: float | None = None
    #: The first again, from the kernels of the WebGPU provider, some of which sum in f16.
    webgpu_error: float | None = None
    #: The ops that the provider ran on the device, after its own fusions.
    webgpu_kernels: int | None = None
    casts: int | None = None
    cast_bytes: int | None = None
    narrow_weights: float | None = None


def samples(model: Model) -> list[Path]:
    """`NAME.sample*.npz` are to calibrate on. `NAME.npz` is held out."""
    if found := sorted(model.path.parent.glob(f"{escape(model.path.stem)}.sample*.npz")):
        return found
    raise InputError(f"{model.path}: no {model.path.stem}.sample*.npz lies beside it.")


def castopt(
    model: Model, output: Path, target: str = TARGET, tolerance: float | None = None
) -> None:
    options = {"precision": "f16", "inputs": samples(model), "tolerance": tolerance}
    tools.optimized(model, output, target=target, **options)


def autocast(model: Model, output: Path, with_data: bool) -> None:
    import onnx
    from modelopt.onnx.autocast import convert_to_mixed_precision

    with TemporaryDirectory() as folder:
        for sample in samples(model):
            shutil.copy(sample, folder)
        data = folder if with_data else None
        converted = convert_to_mixed_precision(
            str(model.path), keep_io_types=True, calibration_data=data
        )
    onnx.save(converted, output)


def converter(model: Model, output: Path, package: str) -> None:
    from importlib import import_module

    import onnx

    convert = import_module(f"{package}.float16").convert_float_to_float16
    onnx.save(convert(onnx.load(model.path), keep_io_types=True), output)


def all_tools(tolerances: Iterable[tuple[str, float]]) -> list[Tool]:
    common, runtime = "onnxconverter_common", "onnxruntime.transformers"
    return [
        Tool("castopt", "ours", castopt),
        *(
            Tool(
                f"castopt, {each:g} on {target}",
                "ours",
                partial(castopt, target=target, tolerance=each),
            )
            for target, each in tolerances
        ),
        Tool("AutoCast", "peers", partial(autocast, with_data=True), needs="modelopt"),
        Tool("AutoCast, no data", "peers", partial(autocast, with_data=False), needs="modelopt"),
        Tool("onnxconverter-common", "peers", partial(converter, package=common), needs=common),
        Tool("onnxruntime", "peers", partial(converter, package=runtime), needs="onnxruntime"),
    ]


def compare(model: Model, chosen: Sequence[Tool], runs: int, on_webgpu: bool) -> Iterator[Lowered]:
    samples(model)
    batches = [load_sample(model)]
    if (padded := model.path.with_suffix(".padded.npz")).exists():
        batches.append(dict(np.load(padded)))
    expected = list(map(RoundingSession(model.path).run, batches))
    with TemporaryDirectory() as scratch:
        outputs = [Path(scratch, str(number), model.name) for number in range(len(chosen))]
        timings = take_turns(list(map(Tool.job, chosen, [model] * len(chosen), outputs)), runs)
        for tool, output, timing in zip(chosen, outputs, timings, strict=True):
            row = Lowered(model.name, tool.name, timing)
            if not timing.failure:
                _judge(row, output, batches, expected, on_webgpu)
            yield row


def _judge(
    row: Lowered,
    path: Path,
    batches: Sequence[Mapping[str, Array]],
    expected: Sequence[Array],
    on_webgpu: bool,
) -> None:
    try:
        session = RoundingSession(path)
        row.error = error(session.run(batches[0]), expected[0], batches[0])
        casts = session.cast_bytes()
        if batches[1:]:
            row.padded_error = error(session.run(batches[1]), expected[1], batches[1])
        if on_webgpu:
            inputs = typed_inputs(path, batches[0])
            output = Session(path, TARGET).run(inputs, TIMEOUT_SECONDS)[0]
            row.webgpu_error = error(output, expected[0], batches[0])
            row.webgpu_kernels = measure(path, targets.load(TARGET), inputs).get("webgpu_kernels")
    except Exception as failure:  # The runtime's errors share no narrower base.
        row.timing.failure = f"does not run: {first_line(failure)}".replace(str(path), path.name)
        return
    row.casts, row.cast_bytes, row.narrow_weights = len(casts), sum(casts), session.narrow_weights


def error(output: Array, expected: Array, inputs: Mapping[str, Array]) -> float:
    if not np.isfinite(output).all():
        return np.inf
    tokens = inputs["attention_mask"] == 1 if "attention_mask" in inputs else ...
    found, wanted = (array[tokens].astype(np.float64) for array in (output, expected))
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def table(rows: Sequence[Lowered]) -> str:
    def shown(error: float | None) -> str:
        return "NaN" if error == np.inf else markdown.number(error, ".1e")

    lines = markdown.table(
        {
            "model": row.model,
            "tool": row.tool,
            "error": shown(row.error),
            "with padding": shown(row.padded_error),
            "on WebGPU": shown(row.webgpu_error),
            "its kernels": markdown.number(row.webgpu_kernels, ","),
            "f16 weights": markdown.number(row.narrow_weights, ".0%"),
            "casts": markdown.number(row.casts, ","),
            "cast bytes": markdown.size(row.cast_bytes),
            "time": tables.timed(row.timing),
            "peak memory": markdown.size(row.timing.peak_bytes),
        }
        for row in rows
    )
    failures = [
        f"- {r.model}, {r.tool}: `` {r.timing.failure[:200]} ``" for r in rows if r.timing.failure
    ]
    return "\n\n".join(filter(None, [lines, "\n".join(failures)]))
