"""Why transposes and fallbacks stay."""

import pytest

import egraph
from tests.support import ORT, count, pipeline


@pytest.mark.parametrize("target", ["any", ORT])
def test_a_sum_between_two_transposes_names_the_level_that_removes_them(target):
    model = pipeline("x:f32[2,3,4] | transpose 2,0,1 | Softmax axis=0 | transpose 1,2,0")
    result = egraph.optimize(model, target)
    first, second = result.explain()
    for each in (first, second):
        assert (each.kind, each.reason.cause) == ("transpose", "order")
        assert each.reason.node.op.name == "Softmax"
        assert "--numerics excess-precision removes it" in str(each)
    assert count(egraph.optimize(model, target, first.dropped_at), "transpose") == 0
    assert "Why transposes stay" in result._repr_html_()


def test_no_level_is_named_where_passing_the_sum_gains_nothing():
    model = pipeline("x:f32[2,3,4] | transpose 2,0,1 | Softmax axis=0")
    (each,) = egraph.optimize(model, "any").explain()
    assert (each.reason.cause, each.dropped_at) == ("interface", None)
    assert each.reason.text == (
        "Before it, 'x' comes in this layout. After it, 'y' must leave in this layout."
    )


def test_an_op_with_one_layout_is_seen_through_those_that_have_any():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [2, 3, 3])
    (each,) = egraph.optimize(
        graph.build(y=graph.op("MatMul", x.transpose(0, 2, 1).op("Exp"), x)), "any"
    ).explain()
    assert (each.reason.cause, each.reason.node.op.name) == ("layout", "MatMul")


def test_a_fallback_is_explained_and_charged_with_its_copy():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [4]).op("Exp")
    result = egraph.optimize(graph.build(y=graph.op("Mod", x, x, fmod=1)), "onnxruntime-webgpu")
    (each,) = result.explain()
    assert (each.kind, each.reason.cause, each.dropped_at) == ("fallback", "host", None)
    assert each.cost > result.target.stall_bytes
    assert str(each).startswith("'y', Mod (f32 f32 -> f32) on the host: The device")


def test_transposes_that_are_left_to_the_runtime_name_the_level_that_takes_them_on():
    model = pipeline("x:f16[4,4] | Exp | transpose 1,0 | Relu | Abs | transpose 1,0")
    transposes = egraph.optimize(model, ORT).explain()
    assert [each.reason.cause for each in transposes] == ["fixed", "fixed"]
    assert count(egraph.optimize(model, ORT, transposes[0].dropped_at), "transpose") == 0


def test_a_fallback_names_the_level_that_takes_it_off_the_host():
    model, target = pipeline("x:f32 | Exp | cast bf16 | cast f32 | Exp"), "onnxruntime-webgpu"
    explained = egraph.optimize(model, target).explain()
    assert {each.dropped_at for each in explained if each.kind == "fallback"} == {"relaxed"}
    assert egraph.optimize(model, target, "relaxed").explain() == []


def test_a_kernel_whose_bits_depend_on_the_layout_keeps_a_transpose():
    model = pipeline("x:bf16[4,4] | transpose 1,0 | Sin | transpose 1,0")
    first, second = (e for e in egraph.optimize(model, ORT).explain() if e.kind == "transpose")
    for each in (first, second):
        assert "the target's Sin could give other bits in another layout" in each.reason.text
