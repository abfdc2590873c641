"""`python -m benchmarks webgpu`, on the real provider."""

import json

import onnx
import pytest
from typer.testing import CliRunner

from benchmarks import tables, webgpu
from benchmarks.__main__ import app
from benchmarks.corpus import Model
from benchmarks.folders import BUNDLED
from benchmarks.tools import Tool
from egraph.errors import InputError
from tests.targets.test_webgpu import _device  # noqa: F401  Skips where there is no provider.

DECODER = Model.at(BUNDLED / "qwen3_cache_sdpa.onnx")


def copy(model, output):
    onnx.save(onnx.load(model.path), output)


def swap_the_last_outputs(model, output):
    proto = onnx.load(model.path)
    proto.graph.output.append(proto.graph.output.pop(-2))
    onnx.save(proto, output)


def write_nonsense(model, output):
    output.write_text("nonsense")


def invoke(output, *options):
    arguments = ["webgpu", str(DECODER.path), "-o", str(output), *options]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return json.loads(output.with_suffix(".json").read_text())


def test_every_output_is_compared_and_a_failure_is_a_row():
    tools = [
        Tool(run.__name__, "peers", run) for run in (copy, swap_the_last_outputs, write_nonsense)
    ]
    before, same, swapped, broken = webgpu.compare(DECODER, tools, timed=False)
    assert before.copies == before.predicted == same.copies == 2
    assert (same.same_bits, swapped.same_bits) == (True, False)
    assert swapped.error > 0.1
    assert broken.failure.startswith("does not run")


def test_a_software_adapter_gives_no_times_and_peers_can_be_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    monkeypatch.setattr(webgpu, "PEERS", [Tool("copy", "peers", copy)])
    first = invoke(tmp_path / "run")
    assert [row["latency"] for row in first["results"]] == [None] * 3
    assert "software adapter" in first["summary"]
    ours = first["results"][-1]
    assert ours["ranges"] == {"seq": [1, 63], "total": [1, 63], "past": [0, 63]}
    assert (ours["copies"], ours["same_bits"]) == (ours["predicted"], True)

    monkeypatch.setattr(webgpu, "PEERS", [Tool("copy", "peers", write_nonsense)])
    assert invoke(tmp_path / "run", "--reuse-peers")["results"] == first["results"]


def test_a_gpu_gives_times_from_one_run(tmp_path, monkeypatch):
    monkeypatch.setattr(webgpu, "is_on_a_gpu", lambda: True)
    monkeypatch.setattr(webgpu, "PEERS", [])
    monkeypatch.setattr(webgpu, "TURNS", 1)
    assert all(row["latency"] > 0 for row in invoke(tmp_path / "run")["results"])
    with pytest.raises(InputError, match="within one run"):
        invoke(tmp_path / "run", "--reuse-peers")


def test_castopt_is_set_beside_the_fastest_peer_that_ran():
    rows = [
        webgpu.Placed("m", "input", latency=1),
        webgpu.Placed("m", "slow", "peers", latency=7),
        webgpu.Placed("m", "fast", "peers", latency=3),
        webgpu.Placed("m", "broken", "peers", "crashed"),
        webgpu.Placed("m", "castopt", "ours", latency=2),
    ]
    assert "|2.00s|1.50|" in tables.webgpu(rows).replace(" ", "")
