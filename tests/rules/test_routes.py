import numpy as np
import pytest

import egraph
from tests.oracle import assert_same_bits, run_exactly
from tests.support import custom_target, optimized, pipeline


def with_casts(folder, *pairs):
    rows = ['deny = ["cast"]', f'allow = ["cast"]\nsignatures = {list(pairs)}']
    return custom_target(folder, *rows)


def test_a_missing_pair_takes_the_cheapest_exact_route(tmp_path):
    target = with_casts(tmp_path, "f16 -> f32|f64|i32", "f32|f64|i32 -> bf16")
    assert optimized("x:f16 | cast bf16", target) == "x | cast f32 | cast bf16"


def test_a_route_can_have_several_steps(tmp_path):
    target = with_casts(tmp_path, "i8 -> i16", "i16 -> i32", "i32 -> f32")
    assert optimized("x:i8 | cast f32", target) == "x | cast i16 | cast i32 | cast f32"


def test_a_route_that_rounds_twice_is_refused_with_a_value(tmp_path):
    target = with_casts(tmp_path, "i32 -> f16", "f16 -> f32")
    with pytest.raises(egraph.NoLegalProgramError, match=r"By way of f16, the value -?\d+ would"):
        egraph.optimize(pipeline("x:i32 | cast f32"), target)


def test_a_range_opens_a_route(tmp_path):
    target = with_casts(tmp_path, "i32 -> f16", "f16 -> f32")
    route = optimized("x:i32 | cast f32", target, ranges={"x": (-2048, 2048)})
    assert route == "x | cast f16 | cast f32"


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x:bool[2] | cast f32", np.array([True, False])),
        ("x:f32[4] | cast bool", np.float32([0, -0.0, np.nan, 1e-40])),
    ],
)
def test_a_missing_bool_cast_becomes_a_select_or_a_comparison(tmp_path, text, x):
    model = pipeline(text)
    result = egraph.optimize(model, with_casts(tmp_path, "i8 -> i16"))
    assert "Cast" not in {node.op_type for node in result.model.graph.node}
    assert_same_bits(run_exactly(result.model, {"x": x}), run_exactly(model, {"x": x}))


def test_an_i32_that_no_float_holds_moves_in_halves():
    model = pipeline("x:i32[2,3] | transpose 1,0 | Slice [1],[3]")
    x = np.int32([[0, 16777217, -(2**31)], [-1, 2**31 - 1, -65536]])
    result = egraph.optimize(model, "TOSA-1.0+FP")
    assert egraph.check(result.model, "TOSA-1.0+FP").ok
    assert_same_bits(run_exactly(result.model, {"x": x}), [x.T[1:]])
