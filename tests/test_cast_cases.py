"""Casts that compilers have got wrong, as ONNX, each with the right value and the fewest casts.

The values are checked on ONNX Runtime where it is the target, and on onnx.reference otherwise.
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import egraph
from egraph.ir import DType
from egraph.numerics.casts import numpy_dtype
from tests.oracle import assert_same_bits, run_exactly
from tests.support import ORT, count, custom_target, pipeline, run_on_runtime

INF = float("inf")

pytestmark = pytest.mark.parametrize("target", ["any", ORT])


def array(numbers, dtype):
    return np.array(numbers, numpy_dtype(DType.parse(dtype)))


def optimize(model, target, casts, numerics="exact"):
    """The optimized model. `casts` is their number on `any` and on the runtime, or on both."""
    result = egraph.optimize(model, target, numerics)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.optimal
    assert count(result, "cast") == (casts if isinstance(casts, int) else casts[target == ORT])
    return result.model


def run(model, target, **feeds):
    return run_on_runtime(model, feeds) if target == ORT else run_exactly(model, feeds)


def parse(text, opset=21, imports=""):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>\n{text}')


@pytest.mark.parametrize(
    ("source", "steps", "given", "right", "casts"),
    [
        ("f32", "cast i32 | cast bool", [-0.2, 0, 0.1], [False, False, False], 2),
        ("f32", "cast i32 | cast f32", [1.5], [1], 2),
        ("f32", "cast bool | cast f32", [100], [1], 2),
        ("i32", "cast bool | cast i16", [-2], [1], 2),
        ("f32", "cast f16 | cast f32", [1e-12, 123456.7], [0, INF], 2),
        ("f64", "cast f32 | cast f64", [16777217], [16777216], 2),
        ("f32", "cast bf16 | cast f32", [3.1415927], [3.140625], 2),
        ("f32", "cast f16 | Neg | cast f32", [70000.5], [-INF], 2),
        ("bf16", "Add 1 | Add 1", [256], [256], (0, 4)),
        ("f32", "cast i32", [1.5, 2.5, -2.7], [1, 2, -2], 1),
        ("i32", "cast i8", [300], [44], 1),
        ("f32", "cast f8e4m3fn", [1000], [448], 1),
        ("i32", "cast f32 | cast bf16", [16842753], [16777216], 2),
        ("i32", "cast f32 | cast f16", [2049, 16777217], [2048, INF], 1),
        ("bool", "cast i8 | cast f16", [True], [1], 1),
        ("i8", "cast i16 | cast f16", [-128], [-128], 1),
        ("f16", "cast f32 | cast f16", [0.1], [0.1], 0),
        ("i32", "cast i64 | cast i32", [-(2**31)], [-(2**31)], 0),
        ("f16", "cast f32 | reshape 1,2 | transpose 1,0 | cast f16", [1, 2], [[1], [2]], 0),
        ("f16", "cast f32 | reshape 2,1 | cast f16", [1, 2], [[1], [2]], 0),
        ("i32", "reshape 1,2 | transpose 1,0", [16777217, 1], [[16777217], [1]], 0),
        ("u8", "Pad [1,0],3", [7], [3, 7], 0),
        ("f32", "ArgMax | Mul 1000000000", [0, 0, 0, 1], [3000000000], 0),
    ],
)
def test_chain(target, source, steps, given, right, casts):
    model = pipeline(f"x:{source}[{len(given)}] | {steps}")
    (y,) = run(optimize(model, target, casts), target, x=array(given, source))
    assert_same_bits(y, np.array(right, y.dtype))
    assert (
        helper.np_dtype_to_tensor_dtype(y.dtype) == model.graph.output[0].type.tensor_type.elem_type
    )


def test_a_cast_that_runtimes_round_twice_stays_as_written(target):
    model = optimize(pipeline("x:i32[1] | cast bf16"), target, 1)
    assert run_on_runtime(model, {"x": np.int32([16842753])})[0].item() == 16777216


def test_a_saturating_round_trip_changes_infinity(target):
    model = optimize(pipeline("x:f8e5m2[1] | cast f32 | cast f8e5m2 | cast f32"), target, 3)
    assert run(model, target, x=array([INF], "f8e5m2"))[0].tolist() == [57344]


def test_the_fraction_survives(target):
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [1])
    model = optimize(graph.build(y=x - x.cast("i32").cast("f32")), target, 2)
    assert run(model, target, x=np.float32([1.75]))[0].tolist() == [0.75]


def test_a_square_overflows_unless_precision_may_be_excessive(target):
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f16", [1])
    model = graph.build(y=(x * x).op("Sqrt"))
    assert run(optimize(model, target, (0, 4)), target, x=np.float16([300]))[0].item() == INF
    wide = optimize(model, target, (0, 2), "excess-precision")
    assert run(wide, target, x=np.float16([300]))[0].item() == (300 if target == ORT else INF)


def test_promoted_ops_share_casts_with_excess_precision(target):
    model = optimize(pipeline("x:bf16[1] | Add 1 | Add 1"), target, (0, 2), "excess-precision")
    assert run(model, target, x=array([256], "bf16"))[0].item() == (258 if target == ORT else 256)
    optimize(pipeline("x:bf16[1] | Sin | Exp"), target, (0, 2), "excess-precision")


def test_a_range_is_not_run_in_a_dtype_that_rounds_it(target):
    graph = egraph.GraphBuilder()
    start = graph.input("x", "bf16", []).cast("f32") + 1
    model = graph.build(y=start.op("Range", 260, 2).cast("i32"))
    assert run(optimize(model, target, 2), target, x=array(256, "bf16"))[0].tolist() == [257, 259]


def test_a_select_of_integers_takes_no_cast(target):
    graph = egraph.GraphBuilder()
    chosen = graph.op(
        "Where", graph.input("c", "bool", [1]), *(graph.input(n, "i32", [1]) for n in "ab")
    )
    feeds = {"c": np.array([True]), "a": np.int32([16777217]), "b": np.int32([0])}
    assert run(optimize(graph.build(y=chosen), target, 0), target, **feeds)[0].item() == 16777217


def test_true_folds_to_one(target):
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.constant([True], "bool").cast("i8").cast("i64"))
    assert run(optimize(model, target, 0), target)[0].tolist() == [1]


def test_casts_do_not_merge_into_one_that_the_target_lacks(target, tmp_path):
    lacking = custom_target(
        tmp_path, 'deny = ["cast"]\nsignatures = ["i64 -> f16"]', extends=target
    )
    result = egraph.optimize(pipeline("x:i64[1] | cast f32 | cast f16"), lacking)
    assert count(result, "cast") == 2
    assert run(result.model, target, x=np.int64([2049]))[0].item() == 2048


def test_a_dtype_attribute_follows_its_op(target, tmp_path):
    lacking = custom_target(tmp_path, 'deny = ["eye", "fill"]\ndtypes = ["f16"]', extends=target)
    graph = egraph.GraphBuilder()
    eye = graph.input("x", "f16", [2, 2]).op("EyeLike", dtype=onnx.TensorProto.FLOAT16)
    half = numpy_helper.from_array(np.float16([0.1]))
    filled = graph.input("n", "i64", [1]).op("ConstantOfShape", value=half)
    model = egraph.optimize(graph.build(eye=eye, filled=filled), lacking).model
    onnx.checker.check_model(model, full_check=True)
    results = run(model, target, x=np.ones((2, 2), np.float16), n=np.int64([2]))
    assert_same_bits(results, [np.eye(2, dtype=np.float16), np.float16([0.1, 0.1])])


def test_an_output_whose_cast_goes_keeps_its_name_and_dtype(target):
    model = optimize(pipeline("x:f16[1] | cast f32 | cast f16"), target, 0)
    assert [(n.op_type, *n.input, *n.output) for n in model.graph.node] == [("Identity", "x", "y")]


def test_a_clip_without_a_bound_keeps_the_limit_of_its_dtype(target):
    model = parse("""g (float16[1] x) => (float[1] y, float[1] wide) <float16 zero = {0}> {
        wide = Cast <to = 1> (x)
        clipped = Clip (x, zero)
        y = Cast <to = 1> (clipped)
    }""")
    model = optimize(model, target, 2)
    assert run_on_runtime(model, {"x": array([INF], "f16")})[0].tolist() == [65504]


def test_casts_sit_inside_a_branch(target):
    model = parse("""g (bool c, bfloat16[2] x) => (bfloat16[2] y) {
        y = If (c) <then_branch = t () => (bfloat16[2] a) { a = Neg (x) },
                    else_branch = e () => (bfloat16[2] b) { b = Identity (x) }>
    }""")
    model = optimize(model, target, (0, 2))
    assert [node.op_type for node in model.graph.node] == ["If"]
    assert run(model, target, c=np.array(True), x=array([1, 2], "bf16"))[0].tolist() == [-1, -2]


def test_a_loop_keeps_its_carried_dtype(target):
    model = parse("""g (int64 n, bool go, float16[1] x) => (float16[1] y) {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float16[1] s) => (bool d, float16[1] t) {
            d = Identity (c)
            one = Constant <value = float16[1] {15360}> ()
            t = Add (s, one)
        }>
    }""")
    model = optimize(model, target, (0, 2))
    assert [node.op_type for node in model.graph.node] == ["Loop"]
    feeds = {"n": np.array(3), "go": np.array(True), "x": np.float16([2047])}
    assert_same_bits(run(model, target, **feeds), [np.float16([2048])])


def test_a_function_that_casts_a_constant_stays_valid(target):
    text = """g (float[1] x) => (float[1] y) { y = local.OneMinus (x) }
    <domain: "local", opset_import: ["" : 21]>
    OneMinus (v) => (w) {
        one = Constant <value = int64 {1}> ()
        wide = Cast <to = 1> (one)
        w = Sub (wide, v)
    }"""
    model = optimize(parse(text, imports=', "local" : 1'), target, 0)
    assert run(model, target, x=np.float32([0.25]))[0].tolist() == [0.75]


def test_each_reader_of_a_weight_has_its_own_dtype(target):
    graph = egraph.GraphBuilder()
    weight = graph.constant(np.arange(512), "f16")
    x = graph.input("x", "f16", [512])
    model = graph.build(total=x + weight, joined=graph.op("Concat", x, weight, axis=0))
    total, joined = run(optimize(model, target, (0, 3)), target, x=np.ones(512, np.float16))
    assert_same_bits(
        [total, joined[512:]], [np.arange(1, 513, dtype="e"), np.arange(512, dtype="e")]
    )


def test_an_initializer_that_is_an_input_is_not_folded(target):
    model = parse("g (int32[1] w) => (float[1] y) <int32[1] w = {1}> { y = Cast <to = 1> (w) }")
    assert run(optimize(model, target, 1), target, w=np.int32([5]))[0].tolist() == [5]


def test_the_scales_of_a_resize_stay_f32(target):
    graph = egraph.GraphBuilder(opset=21)
    x = graph.input("x", "f16", [1, 1, 1, 2])
    y = x.op("Resize", None, graph.constant([1, 1, 1, 2], "f32"), mode="linear")
    model = optimize(graph.build(y=y), target, (0, 2))
    (resized,) = run(model, target, x=np.float16([[[[0, 4]]]]))
    assert resized.ravel().tolist() == [0, 1, 3, 4]


def test_scales_of_two_dtypes_both_stay(target):
    graph = egraph.GraphBuilder(opset=21)
    quantized = graph.input("x", "f32", [1]).op("QuantizeLinear", 0.5)
    model = graph.build(y=quantized.op("DequantizeLinear", graph.constant(0.25, "f16")))
    assert_same_bits(
        run(optimize(model, target, 0), target, x=np.float32([3.1])), [np.float16([1.5])]
    )


def test_an_index_that_overflows_later_is_refused_without_i64(target, tmp_path):
    row = 'deny = ["mul"]\ndtypes = ["i64", "u64", "u32", "f64", "f32"]'
    lacking = custom_target(tmp_path, row, extends=target)
    with pytest.raises(egraph.NoLegalProgramError, match="Mul on i64"):
        egraph.optimize(pipeline("x:f32[4] | ArgMax | Mul 1000000000"), lacking)
