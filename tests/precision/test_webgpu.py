"""On the real WebGPU provider, and in the harness."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from benchmarks import precision
from benchmarks.__main__ import app
from egraph.formats.onnx import session
from tests.oracle import run_exactly
from tests.precision.models import (
    WIDTH,
    batch,
    between_layers,
    causes,
    distance,
    lowered,
    normal,
    rms_norm,
)
from tests.precision.test_masks import PADDED, SAMPLE, added, attention
from tests.targets.test_webgpu import WEBGPU, _device  # noqa: F401  Skips with no provider.


def test_masked_attention_stays_on_the_device_and_is_right():
    model = attention(added)
    half = lowered(model, SAMPLE, WEBGPU).model.SerializeToString()
    assert "MemcpyToHost" not in {node.op for node in session.profile(half, WEBGPU, PADDED)}
    (found,) = session.Session(half, WEBGPU).run(PADDED, 60)
    assert 1e-4 < distance(found, run_exactly(model, PADDED)[0]) < 1e-2


def test_a_layer_norm_of_several_ops_is_still_one_kernel():
    def layer_norm(graph, x):
        x = x * 300.0
        centred = x - x.op("ReduceMean", axes=[-1])
        deviation = (centred.op("Pow", 2.0).op("ReduceMean", axes=[-1]) + 1e-5).op("Sqrt")
        scale, bias = (graph.constant(normal(WIDTH, seed=seed), "f32") for seed in (1, 2))
        return centred / deviation * scale + bias

    model = between_layers(layer_norm, opset=14)
    result = lowered(model, target=WEBGPU)
    half = result.model.SerializeToString()
    ran = [node.op for node in session.profile(half, WEBGPU, batch())]
    assert (ran.count("LayerNormalization"), ran.count("Cast")) == (1, 2)
    assert "fused" in causes(result)
    (found,) = session.Session(half, WEBGPU).run(batch(9), 60)
    assert distance(found, run_exactly(model, batch(9))[0]) < 1e-2


def test_the_harness_shows_the_overflow_that_the_cpu_provider_hides(tmp_path, monkeypatch):
    onnx.save(between_layers(lambda graph, x: rms_norm(x * 300.0)), tmp_path / "deep.onnx")
    np.savez(tmp_path / "deep.sample0.npz", **batch())
    np.savez(tmp_path / "deep.npz", **batch(9))
    chosen = [tool for tool in precision.all_tools([]) if tool.name in ("castopt", "onnxruntime")]
    monkeypatch.setattr(precision, "all_tools", lambda tolerances: chosen)
    arguments = ["precision", str(tmp_path / "deep.onnx"), "--on-webgpu", "--runs", "1"]
    CliRunner().invoke(app, [*arguments, "-o", str(tmp_path / "run")], catch_exceptions=False)
    ours, theirs = json.loads((tmp_path / "run.json").read_text())["results"]
    assert ours["error"] < 4e-3
    assert ours["webgpu_error"] < 2e-2
    assert theirs["error"] > 0.5
    assert (theirs["casts"], theirs["cast_bytes"]) == (2, 2 * 6 * batch()["x"].size)


def test_a_tolerance_holds_though_the_provider_sums_in_f16():
    model = between_layers(lambda graph, x: x.op("Tanh"))
    wanted = run_exactly(model, batch(9))[0]

    def errors(tolerance):
        result = lowered(model, target=WEBGPU, tolerance=tolerance)
        (found,) = session.Session(result.model.SerializeToString(), WEBGPU).run(batch(9), 60)
        return result.precision.error, distance(found, wanted)

    estimated, real = errors(0.1)
    assert estimated == pytest.approx(real, rel=0.2)
    assert errors(None)[0] < real / 2
    assert 0 < errors(real)[1] < real / 1.3
