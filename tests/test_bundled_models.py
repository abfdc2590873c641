"""Real exports, end to end, judged by ONNX's checker, ONNX Runtime and PyTorch's own outputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import egraph
from tests.support import ORT, run_on_runtime

MODELS = sorted((Path(__file__).parents[1] / "examples" / "models").glob("*.onnx"))

pytestmark = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)


@pytest.mark.parametrize("numerics", ["exact", "excess-precision", "relaxed"])
def test_it_runs_and_matches_pytorch(path, numerics):
    model, sample = onnx.load(path), np.load(path.with_suffix(".npz"))
    result = egraph.optimize(model, ORT, numerics)
    assert (result.optimal, result.space.stop_reason) == (True, "saturated")
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.graph.input == model.graph.input
    assert result.model.graph.output == model.graph.output
    feeds = {
        info.name: sample[info.name].astype(
            onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
        for info in model.graph.input
    }
    error = np.abs(run_on_runtime(result.model, feeds)[0].astype(np.float32) - sample["output"])
    assert error.max() < 0.03 * np.abs(sample["output"]).max()


def test_two_runs_agree_and_a_second_pass_changes_nothing(path, tmp_path):
    first, again, second = (tmp_path / f"{name}.onnx" for name in ("first", "again", "second"))
    for source, output in ((path, first), (path, again), (first, second)):
        egraph.optimize(source, ORT).save(output)
    assert first.read_bytes() == again.read_bytes() == second.read_bytes()


def test_exact_keeps_every_bit(path):
    assert egraph.verify(path, egraph.optimize(path, ORT).model).passed
