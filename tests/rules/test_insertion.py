import numpy as np
import pytest

import egraph
from tests.oracle import assert_same_bits, run_exactly
from tests.support import ORT, count, custom_target, optimized, pipeline, run_on_runtime


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x:bf16 | Exp", "x | cast f32 | Exp | cast bf16"),
        ("x:bf16 | Exp | Sin", "x | cast f32 | Exp | cast bf16 | cast f32 | Sin | cast bf16"),
        # A selection rounds nothing, so its result needs no trip through bf16.
        ("x:bf16 | Relu | Neg | Sin", "x | cast f32 | Relu | Neg | Sin | cast bf16"),
        ("x:bf16 | ArgMax", "x | cast f32 | ArgMax"),
        ("x:bf16 | Expand [4,4]", "x | cast f32 | Expand | cast bf16"),
        ("x:f32 | Exp", "x | Exp"),
    ],
)
def test_an_op_that_the_runtime_lacks_runs_wide(before, after):
    assert optimized(before, ORT) == after


def test_a_value_is_widened_once_for_all_its_readers():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "bf16", [8])
    result = egraph.optimize(graph.build(a=x.op("Exp"), b=x.op("Sin"), c=x * x), ORT)
    assert count(result, "cast") == 1 + 3


def test_an_integer_op_wraps_as_it_did(tmp_path):
    target = custom_target(tmp_path, 'deny = ["mul"]\ndtypes = ["i8", "u8"]')
    model = pipeline("x:i8[3] | Mul 100")
    result = egraph.optimize(model, target)
    assert count(result, "cast") == 2
    assert run_exactly(result.model, {"x": np.int8([1, 2, -3])})[0].tolist() == [100, -56, -44]


def test_an_integer_op_narrows_only_by_proof(tmp_path):
    target = custom_target(tmp_path, 'deny = ["div"]\ndtypes = ["i64", "u64"]')
    model = pipeline("x:i64 | Div 3")
    assert (
        optimized(model, target, ranges={"x": (-5, 2**31 - 1)}) == "x | cast i32 | Div | cast i64"
    )
    with pytest.raises(egraph.NoLegalProgramError, match="--range"):
        egraph.optimize(model, target, ranges={"x": (-5, 2**31)})


def test_a_comparison_runs_in_any_dtype_that_holds_its_operands():
    graph = egraph.GraphBuilder()
    a, b = (graph.input(name, "f32", [8]).cast("f64") for name in "ab")
    assert optimized(graph.build(y=a.op("Less", b))) == "(a, b) | Less"


@pytest.mark.parametrize(("op", "casts"), [("Add", 0), ("Div", 0), ("Pow", 3)])
def test_an_op_widened_by_hand_narrows_if_its_bits_are_fixed(op, casts):
    graph = egraph.GraphBuilder()
    a, b = (graph.input(name, "f16", [8]).cast("f32") for name in "ab")
    assert count(egraph.optimize(graph.build(y=a.op(op, b).cast("f16")), "any"), "cast") == casts


def test_an_op_whose_bits_are_not_fixed_never_runs_in_f64(tmp_path):
    target = custom_target(tmp_path, 'deny = ["exp", "sqrt"]\ndtypes = ["f32"]')
    assert optimized("x:f32 | Sqrt", target) == "x | cast f64 | Sqrt | cast f32"
    with pytest.raises(egraph.NoLegalProgramError):
        egraph.optimize(pipeline("x:f32 | Exp"), target)


def test_a_legal_op_whose_bits_are_not_fixed_keeps_its_kernel():
    assert optimized("x:f16 | Exp | cast f32", cost="casts") == "x | Exp | cast f32"


def test_an_exponent_is_retyped_apart_from_its_base():
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "f32", [2]).op("Pow", graph.input("n", "u32", [2])))
    feeds = {"x": np.float32([2, -1]), "n": np.uint32([10, 3])}
    result = egraph.optimize(model, ORT)
    assert_same_bits(run_on_runtime(result.model, feeds), [np.float32([1024, -1])])


def test_a_quantization_keeps_its_integer_type():
    graph = egraph.GraphBuilder()
    scale, zero = graph.constant(0.5, "f32"), graph.constant(0, "u8")
    y = graph.input("x", "f32", [4]).op("QuantizeLinear", scale, zero).cast("i16")
    assert optimized(graph.build(y=y)) == "x | QuantizeLinear | cast i16"


def test_a_random_op_is_drawn_once():
    graph = egraph.GraphBuilder(opset=21)
    x = graph.input("x", "f32", [8])
    first, second = (x.op("RandomUniformLike") for _ in range(2))
    model = graph.build(a=first - second, b=first.cast("f64").cast("f32").op("Exp"))
    result = egraph.optimize(model, ORT)
    assert (count(result, "random"), count(result, "cast")) == (2, 0)


@pytest.mark.parametrize(("name", "limit"), [("ReduceMax", -128), ("ReduceMin", 127)])
def test_a_widened_extremum_of_nothing_is_the_limit_of_its_own_dtype(tmp_path, name, limit):
    onnxruntime, graph = pytest.importorskip("onnxruntime"), egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "i8", ["n"]).op(name, keepdims=0))
    target = custom_target(tmp_path, f'deny = ["onnx.{name}"]\ndtypes = ["i8"]', extends=ORT)
    output = egraph.optimize(model, target).model
    session = onnxruntime.InferenceSession(output.SerializeToString())
    for x, expected in (([], limit), ([5], 5)):
        assert session.run(None, {"x": np.array(x, np.int8)})[0] == expected
    assert len(egraph.optimize(model, target, ranges={"n": (1, 9)}).graphs[0].nodes) == 3
