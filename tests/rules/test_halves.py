import numpy as np
import pytest

import egraph
from tests.formats.onnx.graphs import model_of
from tests.oracle import assert_same_bits, run_exactly
from tests.support import run_on_runtime


@pytest.mark.parametrize(
    "expression", ["Equal(a, b)", "Greater(a, b)", "LessOrEqual(a, b)", "Less(a, limit)"]
)
def test_any_two_i32_compare_exactly_on_a_target_that_compares_only_floats(expression):
    edges = [0, 1, 2**16, 2**24, 2**30, 2**31 - 2]
    numbers = np.int32(
        [-(2**31), *(s * (e + d) for e in edges for d in (-1, 0, 1) for s in (1, -1))]
    )
    model = model_of(
        f"""(int32[n, 1] a, int32[1, n] b) => (bool[?, ?] y) <int32 limit = {{-16777216}}>
        {{ y = {expression} }}"""
    )
    result = egraph.optimize(model, "TOSA-1.0+FP")
    assert egraph.check(result.model, "TOSA-1.0+FP").ok
    feeds = {"a": numbers[:, None], "b": numbers[None]}
    assert_same_bits(run_on_runtime(result.model, feeds), run_exactly(model, feeds))


def test_any_i32_is_negated_exactly_on_a_target_that_negates_only_floats():
    model = model_of("(int32[4] x) => (int32[4] y) { y = Neg(x) }")
    x = np.int32([0, 2**24 + 1, 2**31 - 1, -(2**31)])
    assert_same_bits(run_on_runtime(egraph.optimize(model, "TOSA-1.0+FP").model, {"x": x}), [-x])
