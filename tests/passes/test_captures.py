import numpy as np
import onnx
import pytest

import egraph
from tests.formats.onnx.graphs import model_of
from tests.oracle import assert_same_bits
from tests.support import ORT, count, run_on_runtime

BRANCH = """If(c) <then_branch = t() => (float[4] a) { a = Add(x, k) },
    else_branch = e() => (float[4] b) { n = Neg(k) b = Mul(x, n) }>"""
LOOP = f"""Loop(turns, , x) <body = l(int64 i, bool go, float[4] v) => (bool on, float[4] w) {{
    on = Identity(go) u = {BRANCH} w = Add(u, v) }}>"""


@pytest.mark.parametrize("reader", [BRANCH, LOOP], ids=["branch", "branch in a loop"])
def test_a_body_folds_what_it_computes_from_a_folded_capture(reader):
    model = model_of(
        f"""(float[4] x, bool c) => (float[4] y) <float[4] j = {{1, 2, 3, 4}}, int64 turns = {{2}}>
        {{ k = Neg(j) y = {reader} }}"""
    )
    once = egraph.optimize(model, ORT)
    onnx.checker.check_model(once.model, full_check=True)
    assert count(once, "neg") == 0
    assert not egraph.optimize(once.model, ORT).changed
    for condition in (True, False):
        feeds = {"x": np.float32([1, -2, 0.5, 7]), "c": np.array(condition)}
        assert_same_bits(run_on_runtime(once.model, feeds), run_on_runtime(model, feeds))
