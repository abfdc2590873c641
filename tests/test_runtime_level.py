"""The default level on ONNX Runtime: the same answer, in no more memory, for the tools after it."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import egraph
from egraph.errors import InputError, NoLegalProgramError
from tests.formats.onnx.graphs import model_of
from tests.oracle import assert_same_bits, run_exactly, same_bits
from tests.support import ORT, optimized, pipeline, run_on_runtime, spelled

MODELS = Path(__file__).parents[1] / "examples" / "models"
LEVELS = ["exact", "excess-precision", "relaxed"]


def test_an_f16_model_keeps_the_runtimes_answer_which_exact_does_not():
    model = onnx.load(MODELS / "gpt2_fp16.onnx")
    sample = np.load(MODELS / "gpt2_fp16.npz")
    feeds = {value.name: sample[value.name] for value in model.graph.input}
    expected = run_on_runtime(model, feeds)
    for target in (ORT, None):
        assert_same_bits(run_on_runtime(egraph.optimize(model, target).model, feeds), expected)
    exact = egraph.optimize(model, ORT, "exact").model
    assert not same_bits(run_on_runtime(exact, feeds), expected)


def test_casts_that_round_nothing_go_even_before_a_widened_op():
    text = "x:f16[2,3] | cast f32 | transpose 1,0 | cast f16 | Exp"
    assert optimized(text, ORT, "runtime") == "x | transpose 1,0 | Exp"


def test_an_idle_reshape_stays_where_it_decides_which_ops_the_runtime_widens():
    model = model_of("""(float16[9,4] table, int64[2] ids) => (float16[2,4] y)
        <int64[1] flat = {2}> {
        i = Reshape(ids, flat) rows = Gather(table, i) y = Exp(rows) }""")
    assert egraph.optimize(model, "any").changed
    assert not egraph.optimize(model, ORT).changed


def test_a_kept_value_is_rounded_though_the_runtime_would_skip_that():
    model = model_of("(float16[1] x) => (float16[1] y) { q = Mul(x, x) y = Sqrt(q) }")
    feeds = {"x": np.float16([300])}
    assert run_on_runtime(egraph.optimize(model, ORT).model, feeds) == [300]
    assert run_on_runtime(egraph.optimize(model, ORT, keep=["q"]).model, feeds) == [np.inf]


def test_f16_ops_are_left_to_the_runtime_in_a_model_that_did_not_load():
    model = model_of("""(bfloat16[1] b, float16[1] x) => (bfloat16[1] z, float16[1] y) {
        z = Exp(b) q = Mul(x, x) y = Sqrt(q) }""")
    feeds = {"b": np.zeros(1, ml_dtypes.bfloat16), "x": np.float16([300])}
    assert run_on_runtime(egraph.optimize(model, ORT).model, feeds) == [1, 300]


def test_with_no_target_nothing_moves_to_a_dtype_that_the_runtime_lacks():
    model = pipeline("x:bf16[8] | cast f32 | Abs | cast bf16")
    assert spelled(egraph.optimize(model, "any")) == "x | Abs"
    feeds = {"x": np.arange(-4, 4).astype(ml_dtypes.bfloat16)}
    assert_same_bits(run_on_runtime(egraph.optimize(model).model, feeds), [abs(feeds["x"])])


def test_with_no_target_a_model_that_the_runtime_cannot_run_is_only_cleaned_up():
    result = egraph.optimize(pipeline("x:bf16[8] | cast f32 | cast bf16 | Exp"))
    assert spelled(result) == "x | Exp"
    assert "add --target onnxruntime-cpu" in " ".join(result.summary().notes())


def test_the_runtime_cannot_skip_a_rounding_before_a_cast_to_an_integer():
    model = pipeline("x:bf16[2] | Sqrt | cast u8 | reshape -1")
    feeds = {"x": np.array([99.5, 255], ml_dtypes.bfloat16)}
    expected = run_exactly(model, feeds)
    assert expected[0].tolist() == [10, 15]
    assert_same_bits(run_on_runtime(egraph.optimize(model, ORT).model, feeds), expected)


def test_a_sum_that_the_runtime_would_saturate_is_refused_with_ways_out_that_work():
    model = model_of("(uint64[2] x) => (uint64 y) { y = ReduceSum<keepdims=0>(x) }")
    with pytest.raises(NoLegalProgramError, match=r"(?s)departs.*--range.*--allow-lossy"):
        egraph.optimize(model, ORT)
    for options in ({"ranges": {"x": (0, 2**40)}}, {"allow_lossy": True}):
        result = egraph.optimize(model, ORT, **options)
        assert run_on_runtime(result.model, {"x": np.uint64([2**40, 1])}) == [2**40 + 1]


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("(int64[3] a, int64[3] b) => (int64[3] y) { y = PRelu(a, b) }", [[-3, 0, 2**60], [5] * 3]),
        ("(double[3] a) => (int64[1,?] y) { y = NonZero(a) }", [[1e-300, 0, np.nan]]),
        ("(bool[1] c, uint64[1] a) => (uint64[1] y) { y = Where(c, a, a) }", [[1], [2**64 - 1]]),
    ],
)
def test_a_plain_identity_stands_in_for_a_missing_kernel(text, arrays):
    model = model_of(text)
    feeds = {
        x.name: np.array(array, onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type))
        for x, array in zip(model.graph.input, arrays, strict=True)
    }
    actual = run_on_runtime(egraph.optimize(model, ORT).model, feeds)
    assert_same_bits(actual, run_exactly(model, feeds))


@pytest.mark.parametrize(
    ("dtype", "held"), [("float", "f4"), ("float16", "f2"), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_statistics_that_the_runtime_cannot_keep_in_bf16_are_kept_in_f32(dtype, held):
    text = f"""({dtype}[1,2,2] x, {dtype}[2] g) => ({dtype}[1,2,2] y) {{
        y = GroupNormalization<num_groups=1, stash_type=16>(x, g, g) }}"""
    feeds = {"x": np.array([[[1, 3], [1, 3]]], held), "g": np.ones(2, held)}
    (y,) = run_on_runtime(egraph.optimize(model_of(text), ORT).model, feeds)
    np.testing.assert_allclose(y.astype(float), [[[0, 2], [0, 2]]], atol=1e-3)


def embedding():
    model = model_of("""(int64[128] ids) => (bfloat16[128,64] y) {
        rows = Gather(table, ids) y = MatMul(rows, w) }""")
    for name, rows in (("table", 5000), ("w", 64)):
        array = np.random.default_rng(0).normal(size=(rows, 64)).astype(ml_dtypes.bfloat16)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize("level", ["runtime", "relaxed"])
def test_a_table_is_not_widened_for_the_sake_of_a_few_rows(level):
    result = egraph.optimize(embedding(), ORT, level)
    (gather,) = (node for node in result.model.graph.node if node.op_type == "Gather")
    assert gather.input[0] == "table"
    assert result.summary().after.held_bytes == 64 * 64 * 2


@pytest.mark.parametrize(("wide_weights", "found"), [(False, 0), (True, 1)])
def test_wide_weights_are_found_by_the_quantizer(tmp_path, wide_weights, found):
    result = egraph.optimize(embedding(), ORT, wide_weights=wide_weights, io_dtypes={"bf16": "f32"})
    result.save(tmp_path / "wide.onnx")
    quantize_dynamic(tmp_path / "wide.onnx", tmp_path / "int8.onnx")
    ops = [node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node]
    assert ops.count("MatMulInteger") == found


def test_every_input_and_output_of_a_dtype_can_be_retyped():
    model = model_of("(bfloat16[2] a, int32[1] i) => (bfloat16[1] y) { y = Gather(a, i) }")
    assert "--io-dtype bf16=f32" in " ".join(egraph.optimize(model, ORT).summary().notes())
    result = egraph.optimize(model, ORT, io_dtypes={"BFloat16": "f32"})
    ends = (*result.graphs[0].inputs, *result.graphs[0].outputs)
    assert [str(value.dtype) for value in ends] == ["f32", "i32", "f32"]
    with pytest.raises(InputError, match="no input or output of the model is f16"):
        egraph.optimize(model, ORT, io_dtypes={"f16": "f32"})


def test_a_looser_level_never_costs_more():
    path, target = MODELS / "torchmlir_gpt2_fp16.mlir", "TOSA-1.0+INT+FP+bf16"
    results = [egraph.optimize(path, target, level, allow_lossy=True) for level in LEVELS]
    costs = [result.cost for result in results]
    assert costs == sorted(costs, reverse=True)
    assert [result.summary().numerics for result in results] == LEVELS
