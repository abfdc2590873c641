"""A process that optimizes one large model after another holds only those that it keeps."""

import gc
from pathlib import Path

import pytest

import egraph
from egraph.ir import Value

MODELS = Path(__file__).parents[2] / "examples" / "models"


def values_alive():
    return sum(type(each) is Value for each in gc.get_objects())


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    ("name", "target"),
    [("gpt2_fp16.onnx", "onnxruntime-cpu"), ("torchmlir_mobilenetv2_fp16.mlir", "TOSA-1.0+FP")],
)
def test_a_dropped_result_frees_its_model_at_once(tmp_path, no_collector, name, target):
    before = values_alive()
    result = egraph.optimize(MODELS / name, target)
    result.save(tmp_path / name)
    assert values_alive() > before
    del result
    assert values_alive() == before
    assert not gc.isenabled()


def test_the_collector_runs_again_after_a_refusal():
    with pytest.raises(egraph.NoLegalProgramError):
        egraph.optimize(MODELS / "gpt2_fp16.onnx", "TOSA-1.0+INT")
    assert gc.isenabled()
