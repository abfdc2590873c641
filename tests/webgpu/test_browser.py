"""A bundled model before and after castopt, judged by onnxruntime-web in Chromium."""

import os
import shutil

import numpy as np
import pytest

import egraph
from benchmarks.folders import BUNDLED
from tests.webgpu.browser import RUNTIME, run_in_browser

MODEL = BUNDLED / "distilbert_sdpa.onnx"

pytestmark = pytest.mark.skipif(
    not ((shutil.which("chromium") and RUNTIME.exists()) or os.getenv("CASTOPT_REQUIRE_ORACLES")),
    reason="needs chromium, and `npm install --prefix tests/webgpu`",
)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return run(MODEL, tmp_path_factory.mktemp("before"))


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    folder = tmp_path_factory.mktemp("after")
    egraph.optimize(MODEL, "onnxruntime-webgpu", ranges={"seq": (1, 63)}).save(folder / MODEL.name)
    return run(folder / MODEL.name, folder)


def run(model, folder):
    """The sample's batch has one more row, whose mask is all zeros."""
    sample = np.load(MODEL.with_suffix(".npz"))
    ids, mask = sample["input_ids"], sample["attention_mask"]
    inputs = {
        "input_ids": np.vstack([ids, ids[0]]),
        "attention_mask": np.vstack([mask, np.zeros_like(mask[0])]),
    }
    (output,), log = run_in_browser(model, inputs, folder)
    assert any("placed on [WebGpuExecutionProvider]" in line for line in log)
    return {
        "output": np.array(output, np.float32),
        "copies": sum("Add MemcpyToHost" in line for line in log),
    }


def test_the_export_agrees_with_pytorch_and_copies_to_the_host(before):
    expected = np.load(MODEL.with_suffix(".npz"))["output"].ravel()
    np.testing.assert_allclose(before["output"][: expected.size], expected, atol=1e-3)
    assert before["copies"] > 0


def test_the_result_gives_the_same_output(before, after):
    np.testing.assert_array_equal(after["output"], before["output"])


def test_the_result_copies_nothing_to_the_host(after):
    assert after["copies"] == 0
