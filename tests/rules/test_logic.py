import numpy as np
import pytest

import egraph
from tests.formats.onnx.graphs import model_of
from tests.oracle import assert_same_bits
from tests.support import count, custom_target, run_on_runtime

EDGES = {
    "float": np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 3.4e38]),
    "int32": np.int32([-(2**31), -1, 0, 1, 7, 7, 2**31 - 1]),
    "bool": np.bool_([0, 1]),
}


@pytest.mark.parametrize(
    ("dtype", "call", "lacking"),
    [
        ("float", "IsNaN(a)", ["is_nan"]),
        ("float", "IsInf(a)", ["is_inf"]),
        ("float", "Less(a, b)", ["less"]),
        ("float", "GreaterOrEqual(a, b)", ["greater_equal"]),
        ("float", "Equal(a, b)", ["equal"]),
        ("float", "IsNaN(a)", ["is_nan", "equal", "greater_equal"]),
        ("int32", "LessOrEqual(a, b)", ["less_equal", "greater_equal"]),
        ("int32", "Greater(a, b)", ["greater", "less", "less_equal"]),
        ("bool", "Or(a, b)", ["logical_or"]),
        ("bool", "Xor(a, b)", ["logical_xor"]),
        ("int32", "Sign(a)", ["sign"]),
        ("int32", "Abs(a)", ["abs", "neg"]),
    ],
)
def test_a_lacking_op_is_written_with_others(tmp_path, dtype, call, lacking):
    result = dtype if call.startswith(("Sign", "Abs")) else "bool"
    model = model_of(f"({dtype}[n, 1] a, {dtype}[1, n] b) => ({result}[?, ?] y) {{ y = {call} }}")
    found = egraph.optimize(model, custom_target(tmp_path, f"deny = {lacking}"))
    assert not any(count(found, kind) for kind in lacking)
    feeds = {"a": EDGES[dtype][:, None], "b": EDGES[dtype][None]}
    assert_same_bits(run_on_runtime(found.model, feeds), run_on_runtime(model, feeds))


def test_a_comparison_of_floats_is_not_negated(tmp_path):
    model = model_of("(float[4] a, float[4] b) => (bool[4] y) { y = Less(a, b) }")
    with pytest.raises(egraph.NoLegalProgramError):
        egraph.optimize(model, custom_target(tmp_path, 'deny = ["less", "greater"]'))
