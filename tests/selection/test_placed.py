"""Extraction for a device with a fallback, on a target that a user could write."""

import pytest

import egraph
from tests.support import ORT, custom_target, optimized
from tests.targets.models import SIZES, model

KERNELS = 'allow = ["relu", "select", "equal", "logical_not", "add", "gather"]'


@pytest.fixture
def npu(tmp_path):
    def target(*rows, **flags):
        rows = [f'{KERNELS}\ndtypes = ["f32", "i32", "bool"]', *rows]
        unlisted = {"unlisted_ops": '"illegal"', "unlisted_casts": '"illegal"'}
        return custom_target(tmp_path, *rows, fallback=f'"{ORT}"', **unlisted, **flags)

    return target


def copies(result):
    summary = result.summary()
    return summary.before.copies_to_host, summary.after.copies_to_host


def ops(result):
    return [node.op_type for node in result.model.graph.node]


def test_an_op_between_two_kernels_is_rewritten_to_stay_on_the_device(npu):
    result = egraph.optimize(model("h = Relu(x) n = IsNaN(h) y = Where(n, x, h)"), npu())
    assert (copies(result), ops(result)) == ((1, 0), ["Relu", "Equal", "Where"])
    assert result.optimal
    assert result.cost == egraph.score(result.model, result.target)


def test_an_op_on_an_input_stays_on_the_host_where_that_is_cheaper(npu):
    assert optimized(model("y = IsNaN(x)", "bool[n] y"), npu()) == "x | IsNaN"


def test_the_target_says_how_dear_a_copy_to_the_host_is(npu):
    proto = model("h = Relu(x) y = Sin(h)")
    free, dear = (egraph.score(proto, npu(stall_bytes=size)) for size in (0, 5000))
    assert dear - free == 5000


COUNT = "h = Relu(x) m = Equal(h, x) c = Cast<to=7>(m) i = Add(c, c) y = Gather(x, i)"


def test_an_index_moves_to_a_dtype_that_the_device_has(npu):
    target = npu('also_allow = ["cast"]\nsignatures = ["bool -> i32|i64"]')
    result = egraph.optimize(model(COUNT), target)
    assert copies(result) == (1, 0)
    assert egraph.verify(model(COUNT), result.model).passed


def test_an_index_chain_stays_wholly_on_the_host_if_nothing_bounds_it(npu):
    target = npu('also_allow = ["cast"]\nsignatures = ["bool -> i32|i64"]')
    proto = model("e = Less(ids, one) m = Not(e) c = Cast<to=7>(m) y = Mul(c, ids)", "int64[n] y")
    result = egraph.optimize(proto, target)
    assert (copies(result), ops(result)[1:]) == ((1, 0), ["Where", "Mul"])


def test_the_summary_says_why_an_op_stays_and_which_range_would_help():
    chain = "m = Equal(h, x) c = Cast<to=7>(m) i = CumSum(c, zero) g = Gather(h, i) y = Round(g)"
    proto = model(f"{SIZES} {chain}")
    summary = egraph.optimize(proto, "onnxruntime-webgpu").summary()
    causes = {each.op: each.cause for each in summary.fallbacks if each.to_host}
    assert causes.keys() == {"Where", "Round"}
    assert "accepts: i32" in causes["Where"]
    assert "proven to give the same values" in causes["Where"]
    assert "no such op" in causes["Round"]
    assert "bound the size 'n' with --range" in str(summary)

    bounded = egraph.optimize(proto, "onnxruntime-webgpu", ranges={"n": (1, 512)}).summary()
    assert [each.op for each in bounded.fallbacks if each.to_host] == ["Round"]
    assert "with --range" not in str(bounded)


def test_a_model_without_f16_gets_none():
    # A `Where` on truth values has no kernel on either side.
    chain = "m = Equal(h, x) w = Where(m, m, mask) c = Cast<to=7>(w) s = Slice(c, first, sizes)"
    space = egraph.saturate(model(f"{SIZES} {chain} y = Gather(h, s)"), "onnxruntime-webgpu")
    assert {dtype.label for dtype in space.terms.dtypes} == {"bool", "i32", "i64", "f32"}
