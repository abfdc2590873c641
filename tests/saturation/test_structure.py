"""Graphs, options and targets of shapes that the random graphs do not have."""

from math import inf

import ml_dtypes
import numpy as np
import onnx
import pytest

import egraph
from egraph.errors import InputError, NoLegalProgramError
from tests.oracle import assert_same_bits
from tests.support import ORT, custom_target, optimized, pipeline, run_on_runtime

TOSA = "TOSA-1.0+INT+FP"


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


def ops(result):
    onnx.checker.check_model(result.model, full_check=True)
    return " ".join(node.op_type for node in result.model.graph.node)


def test_a_moved_op_waits_for_its_operand_though_an_earlier_op_looks_the_same():
    model = parsed("""
        g (int8[64,64] a, float[64,64] b) => (float[8,64] y, float[8,64] z)
        <float scale = {0.5}, int64[1] start = {0}, int64[1] end = {8}> {
            first = DequantizeLinear(a, scale)
            y = Slice(first, start, end)
            drawn = Bernoulli<dtype = 3>(b)
            second = DequantizeLinear(drawn, scale)
            z = Slice(second, start, end)
        }""")
    result = egraph.optimize(model, "any")
    assert ops(result) == "Bernoulli Slice DequantizeLinear Slice DequantizeLinear"


def test_the_scale_of_a_single_block_keeps_the_rank_of_its_operand():
    model = parsed("""
        g (int8[64] x) => (float[16,4] y) <float[1] scale = {0.5}, int64[2] shape = {4, 16}> {
            wide = DequantizeLinear<axis = 0, block_size = 64>(x, scale)
            matrix = Reshape(wide, shape)
            y = Transpose(matrix)
        }""")
    assert ops(egraph.optimize(model)) == "DequantizeLinear Reshape Transpose"


def test_an_output_is_copied_by_a_cast_where_the_target_has_no_identity():
    assert ops(egraph.optimize(pipeline("x:i4 | cast f32 | cast i4"), ORT)) == "Cast"


def test_a_legal_input_comes_back_where_no_op_can_copy_it(tmp_path):
    rows = ['deny = ["identity"]', 'deny = ["cast"]\nsignatures = ["f16 -> f16"]']
    model = pipeline("x:f16 | cast f32 | cast f16")
    result = egraph.optimize(model, custom_target(tmp_path, *rows))
    assert (ops(result), result.optimal, result.lower_bound) == ("Cast Cast", False, 0)


def test_an_infinite_cost_rules_out_an_op_that_stays_outside_the_egraph():
    with pytest.raises(NoLegalProgramError, match="cost model"):
        egraph.optimize(pipeline("x:f32 | Bernoulli"), cost=lambda node: inf)


@pytest.mark.parametrize(("opset", "dtype"), [(11, "bf16"), (17, "f8e5m2"), (21, "i48")])
@pytest.mark.parametrize("name", ["x", "y"])
def test_io_dtype_refuses_what_the_opset_cannot_spell(name, opset, dtype):
    model = parsed("g (float[4] x) => (float[4] y) { y = Exp(x) }", opset)
    with pytest.raises(InputError, match=f"cannot make '{name}' {dtype}.*opset {opset}"):
        egraph.optimize(model, io_dtypes={name: dtype})


def test_a_constant_that_is_only_an_output_can_be_kept():
    model = parsed("g (float[2] x) => (float[2] y, float[1] c) <float[1] c = {1}> { y = Exp(x) }")
    assert not egraph.optimize(model, keep=["c"]).changed


def test_a_constant_is_computed_here_if_the_runtime_has_no_kernel_wide_enough():
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "f64", [2]) + graph.constant([1, 2], "f64").op("Acosh"))
    assert optimized(model, ORT) == "(x, const:f64) | Add"


@pytest.mark.parametrize(
    ("text", "lossy"),
    [
        ("g (double[4] x) => (double[4] y) { y = Acosh(x) }", True),
        ("g (float16[4] x) => (float16[4] y) { y = RandomUniformLike(x) }", False),
    ],
)
def test_a_second_target_does_not_take_a_step_away_from_the_first(text, lossy):
    alone = egraph.optimize(parsed(text), ORT, allow_lossy=lossy)
    space = egraph.saturate(parsed(text), [ORT, TOSA], allow_lossy=lossy)
    assert ops(space.extract(target=ORT)) == ops(alone)


def test_a_lossy_cast_from_a_float_to_bool_does_not_pass_through_an_integer(tmp_path):
    rows = [
        'deny = ["equal", "greater_equal", "less_equal"]',
        'deny = ["cast"]\nsignatures = ["f16|bf16|f32|f64 -> bool"]',
    ]
    result = egraph.optimize(
        pipeline("x:f32 | cast bool"), custom_target(tmp_path, *rows), allow_lossy=True
    )
    assert result.graphs[0].nodes[0].result.dtype.is_float


def test_constant_indices_take_a_dtype_that_the_target_holds():
    result = egraph.optimize(pipeline("x:f32[4,3] | Gather [1,3]"), TOSA)
    assert ops(result) == "Gather"
    assert [tensor.data_type for tensor in result.model.graph.initializer] == [
        onnx.TensorProto.INT32
    ]


def test_a_layout_op_widens_a_float_that_is_not_its_data():
    graph = egraph.GraphBuilder()
    depth, values = graph.constant(3, "f16"), graph.input("values", "f32", [2])
    model = graph.build(y=graph.input("x", "i64", [2]).op("OneHot", depth, values))
    assert ops(egraph.optimize(model, ORT)) == "OneHot"


def test_a_rounding_stays_if_only_the_narrow_value_can_be_cast_on(tmp_path):
    casts = 'allow = ["cast"]\nsignatures = ["f32 -> f16", "f16 -> f32|i8"]'
    target = custom_target(tmp_path, casts, unlisted_casts='"illegal"')
    assert optimized("x:f32 | cast f16 | cast i8", target, "relaxed") == "x | cast f16 | cast i8"


@pytest.mark.parametrize("step", ["Expand [2,4,3]", "Unsqueeze [0]"])
def test_a_constant_that_onnx_spells_only_in_i64_needs_no_i64_on_the_target(step):
    assert not egraph.optimize(pipeline(f"x:f32['a','b'] | {step}"), TOSA).changed


def test_a_refusal_names_a_constant_that_the_target_cannot_hold():
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "f32", [2]).op("Pow", graph.constant(0.1, "f64")))
    with pytest.raises(NoLegalProgramError, match=r"Pow reads constant .* as f64"):
        egraph.optimize(model, TOSA)


@pytest.mark.parametrize("width", [16, 17, 75])
def test_casts_and_transposes_move_through_a_concat_of_any_width(width):
    graph = egraph.GraphBuilder()
    inputs = [graph.input(f"x{index}", "f32", [2, 3]) for index in range(width)]
    parts = [x.transpose(1, 0).cast("f16") for x in inputs]
    model = graph.build(y=graph.op("Concat", *parts, axis=0).transpose(1, 0))
    result = egraph.optimize(model)
    assert ops(result) == "Concat Cast"
    assert result.model.graph.node[0].input == [x.name for x in inputs]


def test_an_op_runs_wide_if_only_one_of_its_results_is_narrow():
    model = parsed("""g (float[2, 4] x, float[4] s) => (float[2, 4] y, bfloat16[2, 1] mean) {
        y, mean = LayerNormalization<stash_type=16>(x, s)
    }""")
    x = np.arange(8, dtype=np.float32).reshape(2, 4) / 7
    result = egraph.optimize(model, ORT)
    _, mean = run_on_runtime(result.model, {"x": x, "s": np.ones(4, np.float32)})
    assert_same_bits(mean, x.mean(1, keepdims=True).astype(ml_dtypes.bfloat16))


def test_a_refusal_names_the_op_whose_result_can_only_be_i64():
    with pytest.raises(NoLegalProgramError, match=r"ONNX itself demands i64 .* of ArgMax") as error:
        egraph.optimize(pipeline("x:f32[2,4] | ArgMax axis=1 | cast i32"), TOSA)
    assert "--range" not in str(error.value)


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (
            ORT,
            """g (bfloat16[64] x, bfloat16 s) => (int8[64] y) <int8 z = {0}> {
            same = Cast<to=16>(x) y = QuantizeLinear(same, s, z) }""",
        ),
        (
            "any",
            """g (float[8,16,2] x, float[2] s) => (int8[16,2,8] y) <int8[2] z = {0, 0}> {
            a = Transpose<perm=[1,0,2]>(x) b = Transpose<perm=[0,2,1]>(a)
            y = QuantizeLinear<axis=1>(b, s, z) }""",
        ),
    ],
)
def test_a_second_run_finds_nothing_cheaper(target, text):
    first = egraph.optimize(parsed(text), target)
    assert egraph.optimize(first.model, target).cost == first.cost
