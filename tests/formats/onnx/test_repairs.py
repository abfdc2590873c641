"""Ill-typed models: ONNX's checker refuses each, and passes the result, which the runtime runs."""

import numpy as np
import onnx
import pytest

import egraph
from tests.formats.onnx.graphs import function_of, model_of, run
from tests.oracle import assert_same_bits
from tests.support import ORT, count

f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64


def repaired(text, opset=21, **parts):
    model = model_of(text, opset, **parts)
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
        onnx.checker.check_model(model, full_check=True)
    assert not egraph.check(model, ORT).ok
    result = egraph.optimize(model, ORT)
    onnx.checker.check_model(result.model, full_check=True)
    assert str(result).startswith("Did not load; now runs.")
    assert egraph.check(result.model, ORT).ok
    return result


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("float16", "float", "f32"),
        ("float16", "bfloat16", "f32"),
        ("uint8", "int8", "i16"),
        ("int32", "int64", "i64"),
        ("int8", "float16", "f16"),
        ("int32", "float", "f64"),
        ("int64", "float", "f64"),
    ],
)
def test_operands_meet_in_the_narrowest_dtype_that_holds_both(first, second, common):
    result = repaired(f"({first}[2] a, {second}[2] b) => (bool[2] y) {{ y = Less(a, b) }}")
    repairs = result.summary().repairs
    assert repairs
    assert all(f"to {common} for the Less node" in repair for repair in repairs)
    assert ("can change" in " ".join(repairs)) == (first == "int64")


def test_an_operand_of_fixed_type_is_cast_to_it():
    result = repaired("""(float[4] x, int32[2] s, uint8[2,2] m, float[1] i) => (float[1,2] y) {
        r = Reshape(x, s) n = Neg(r) w = Where(m, r, n) y = Gather(w, i) }""")
    feeds = {"s": i32([2, 2]), "m": np.uint8([[0, 0], [7, 0]]), "i": f32([1])}
    assert_same_bits(run(result.model, x=f32([1, 2, 3, 4]), **feeds), [f32([[3, -4]])])


def test_an_output_keeps_its_dtype_and_its_other_readers_see_no_rounding():
    result = repaired("""(float[1] x) => (float16[1] y, float[1] z) {
        y = Mul(x, x) z = Sqrt(y) }""")
    assert [output.name for output in result.model.graph.output] == ["y", "z"]
    assert_same_bits(run(result.model, x=f32([1000])), [f16([np.inf]), f32([1000])])


def test_an_op_that_the_opset_lacks_in_f16_is_not_left_to_the_runtime():
    result = repaired("(float16[2] x) => (bool[2] y) { y = IsInf(x) }", 17)
    assert run(result.model, x=f16([1, np.inf]))[0].tolist() == [False, True]


def test_the_branches_of_an_if_are_made_to_agree():
    result = repaired("""(bool c, float16[1] h, float[1] x) => (float[1] y) {
        y = If(c) <then_branch = t () => (float16[1] a) { a = Neg(h) },
                   else_branch = e () => (float16[1] b) { b = Neg(x) }> }""")
    feeds = {"h": f16([2]), "x": f32([1e6])}
    assert [run(result.model, c=np.array(c), **feeds)[0] for c in (True, False)] == [-2, -1e6]


def test_a_loop_carries_the_dtype_that_it_starts_with():
    result = repaired("""(int32 n, float[1] x, float16[1] h) => (float[1] y) {
        y = Loop(n, , x) <body = turn (int64 i, bool go, float16[1] v) => (bool on, float16[1] w) {
            on = Identity(go) w = Mul(v, h) }> }""")
    assert run(result.model, n=np.array(3, i32), x=f32([1]), h=f16([100])) == [1e6]


def test_a_function_is_repaired_for_the_call_that_needs_it():
    functions = function_of("Sum2 (a, b) => (c) { c = Add(a, b) }")
    text = """(float[1] x, float16[1] h) => (float[1] y) {
        t = local.Sum2(x, x) y = local.Sum2(t, h) }"""
    result = repaired(text, functions=functions)
    assert run(result.model, x=f32([1e6]), h=f16([1])) == [2e6 + 1]


def test_a_cast_of_what_an_unknown_op_gives_stays_whatever_the_annotation_says():
    model = model_of("""(float[2] x) => (float16[2] y) <float16[2] t> {
        t = local.Unknown(x) u = Identity(t) c = Cast<to=10>(u) y = Neg(c) }""")
    assert "Cast" in [node.op_type for node in egraph.optimize(model, "any").model.graph.node]


@pytest.mark.parametrize("claim", ["4", "2,2", "n"])
def test_a_reshape_stays_though_an_annotation_makes_it_look_idle(claim):
    model = model_of(f"""(float[n,m] x, int64[k] s) => (float[4] y)
        <float[{claim}] t, int64[1] flat = {{4}}> {{ t = Reshape(x, s) y = Reshape(t, flat) }}""")
    result = egraph.optimize(model, "any")
    assert count(result, "reshape") >= 1
    (y,) = run(result.model, x=np.ones((1, 4), f32), s=i64([4, 1]))
    assert y.shape == (4,)


def test_verify_fails_a_result_that_is_ill_typed():
    before = model_of("(float[2] x) => (float[2] y) { t = Neg(x) y = Neg(t) }")
    after = model_of("(float[2] x) => (float[2] y) <float16[2] t> { t = Neg(x) y = Neg(t) }")
    assert egraph.verify(before, after).outcome == "failed"
    assert egraph.verify(after, before)
