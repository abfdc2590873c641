"""The models that `python -m benchmarks.export` makes, judged by onnx and ONNX Runtime."""

import filecmp
import statistics
from functools import cache

import numpy as np
import onnx
import pytest

import egraph
from benchmarks.compare import compare, load_sample
from benchmarks.corpus import Model
from benchmarks.folders import BUNDLED, FULL_SIZE
from benchmarks.oracles import relative_error, runtime
from benchmarks.tools import select

pytestmark = pytest.mark.slow

TARGET = "onnxruntime-cpu"
F16_TRANSFORMERS = ["whisper_f16", "smollm2_f16", "distilgpt2_f16", "minilm_f16", "t5_f16"]
NARROW = ["smollm2_bf16", "vit_bf16", "resnet50_f16", *F16_TRANSFORMERS]
LEGAL = ["xenova_minilm_f32", "xenova_minilm_int8", "minilm_f32", "resnet50_f32", "resnet50_int8"]
GENAI = ["genai_smollm2_bf16", "genai_smollm2_f16"]
FUSED = ("Attention", "Norm", "Gelu", "Fused", "QLinear", "QGemm", "Integer", "DynamicQuantize")


def exported(name):
    path = FULL_SIZE / f"{name}.onnx"
    assert path.exists(), f"run `python -m benchmarks.export {path.name}`"
    return path


def run(path, name):
    judgement, _ = runtime.judge(path, load_sample(Model.at(exported(name))))
    assert judgement.legal, judgement.reason
    return judgement


def pytorch_output(name):
    return load_sample(Model.at(exported(name)))["output"]


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    @cache
    def optimize(name):
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        result = egraph.optimize(exported(name), target=TARGET)
        result.save(path)
        assert result.optimal
        return path

    return optimize


@pytest.mark.parametrize("name", NARROW)
def test_narrow_exports_are_valid_and_agree_with_pytorch(optimized, name):
    onnx.checker.check_model(optimized(name), full_check=True)
    assert relative_error(run(optimized(name), name).output, pytorch_output(name)) < 0.03


def test_genai_bf16_picks_the_token_of_its_f16_build(optimized):
    bf16, f16 = GENAI
    logits = run(optimized(bf16), bf16).output, run(exported(f16), f16).output, pytorch_output(bf16)
    assert len({scores[0, -1].argmax() for scores in logits}) == 1


@pytest.mark.parametrize("name", LEGAL)
def test_legal_models_keep_their_outputs_and_fusions(optimized, name):
    before, after = run(exported(name), name), run(optimized(name), name)
    np.testing.assert_array_equal(after.output, before.output)
    fused = {op: n for op, n in before.kernels.items() if any(part in op for part in FUSED)}
    assert {op: min(after.kernels.get(op, 0), n) for op, n in fused.items()} == fused
    assert egraph.score(optimized(name), target=TARGET) <= egraph.score(
        exported(name), target=TARGET
    )


@pytest.mark.parametrize("name", NARROW + LEGAL + GENAI)
def test_a_repeated_run_and_a_second_pass_give_the_same_bytes(optimized, name, tmp_path):
    first = optimized(name)
    for label, source in (("repeated", exported(name)), ("second", first)):
        folder = tmp_path / label
        folder.mkdir()
        egraph.optimize(source, target=TARGET).save(folder / first.name)
        for file in first.parent.iterdir():
            assert filecmp.cmp(file, folder / file.name, shallow=False), label
            (folder / file.name).unlink()


@pytest.mark.parametrize("name", [*F16_TRANSFORMERS, "resnet50_f16", "genai_smollm2_f16"])
def test_an_f16_model_keeps_its_bits_and_moves_no_more(optimized, name):
    before, after = run(exported(name), name), run(optimized(name), name)
    np.testing.assert_array_equal(after.output, before.output)
    assert after.cast_bytes <= before.cast_bytes


def test_relaxed_leaves_a_quarter_of_the_runtimes_cast_bytes():
    ratios = []
    for path in [BUNDLED / "gpt2_fp16.onnx", *map(exported, F16_TRANSFORMERS)]:
        before, after = compare(Model.at(path), select(["castopt-relaxed"]))
        assert after.error < 0.01, path.name
        assert after.file_bytes < 1.05 * before.file_bytes, path.name
        ratios.append(before.judgement.cast_bytes / after.judgement.cast_bytes)
    assert statistics.geometric_mean(ratios) >= 4
