import numpy as np
import pytest

import egraph
from tests.support import ORT, count, optimized, pipeline

X = "x:f32[2,3,4]"
THERE, BACK = "transpose 1,2,0", "transpose 2,0,1"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"{X} | {THERE} | {BACK} | Exp", "x | Exp"),
        (f"{X} | {THERE} | {THERE}", f"x | {BACK}"),
        (f"{X} | reshape 6,4 | reshape 24", "x | reshape 24"),
        (f"{X} | reshape 6,4 | reshape 2,3,4 | Exp", "x | Exp"),
        ("x:f32[1,3,1,4] | transpose 2,1,3,0", "x | reshape 1,3,4,1"),
        ("x:f32['n',1,4] | transpose 1,0,2", "x | reshape 1,-1,4"),
        (f"{X} | {THERE} | cast f16 | {BACK}", "x | cast f16"),
        (f"{X} | {THERE} | reshape 12,2 | transpose 1,0", "x | reshape 2,12"),
    ],
)
def test_transposes_and_reshapes_compose(before, after):
    assert optimized(before) == after


@pytest.mark.parametrize("undone", ["Unsqueeze [0] | Squeeze [0]", "Flatten axis=1"])
def test_a_rounding_does_not_circle_reshapes_that_undo_each_other(undone):
    space = egraph.saturate(pipeline(f"x:bf16[2,3] | Exp | {undone} | Exp"), ORT)
    assert space.stop_reason == "saturated"
    assert count(space.extract(), "reshape") == 0


@pytest.mark.parametrize(
    "op",
    [
        "Exp",
        "Add 1",
        "Clip 0,6",
        "Slice [1],[2],[1]",
        "Pad [0,1,2,3,4,5]",
        "Tile [1,2,3]",
        "ReduceMax [1]",
        "ArgMin axis=2",
        "Gather [1,0],axis=1",
    ],
)
def test_transposes_cancel_through_an_op(op):
    model = pipeline(f"{X} | {THERE} | {op} | {BACK}")
    result = egraph.optimize(model, "any")
    assert count(result, "transpose") == 0
    assert egraph.verify(model, result.model).passed


@pytest.mark.parametrize("op", ["ReduceSum [0,1]", "ReduceMean [1]", "Softmax axis=1"])
def test_a_float_sum_is_reordered_only_with_excess_precision(op):
    model = pipeline(f"x:f32[5,6,7,8] | transpose 1,2,3,0 | {op} | transpose 3,0,1,2")
    assert count(egraph.optimize(model, "any"), "transpose") > 0
    assert count(egraph.optimize(model, "any", numerics="excess-precision"), "transpose") == 0


def test_an_integer_sum_is_reordered_freely():
    assert optimized(f"x:i32[2,3,4] | {THERE} | ReduceSum [0,1],keepdims=0") == "x | ReduceSum"


def test_a_constant_that_broadcasts_is_transposed_in_the_file():
    graph = egraph.GraphBuilder()
    bias = graph.constant(np.arange(3).reshape(3, 1, 1), "f32")
    x = graph.input("x", "f32", [2, 5, 5, 3])
    model = graph.build(y=(x.transpose(0, 3, 1, 2) + bias).transpose(0, 2, 3, 1))
    assert optimized(model) == "(x, const:f32) | Add"
    assert egraph.verify(model, egraph.optimize(model, "any").model).passed


def test_transposes_sink_below_an_op_to_become_one():
    graph = egraph.GraphBuilder()
    a, b = (graph.input(name, "f32", [8, 16]).transpose(1, 0) for name in "ab")
    assert optimized(graph.build(y=a * b)) == "(a, b) | Mul | transpose 1,0"


def test_a_transpose_sinks_below_a_slice():
    assert optimized("x:f32[64,64] | transpose 1,0 | Slice [0],[2]") == "x | Slice | transpose 1,0"


def test_gemm_absorbs_transposes():
    graph = egraph.GraphBuilder()
    a, b = graph.input("a", "f32", [3, 2]), graph.input("b", "f32", [3, 4])
    model = graph.build(y=a.transpose(1, 0).op("Gemm", b.transpose(1, 0), transB=1))
    assert optimized(model) == "(a, b) | Gemm"
    assert egraph.verify(model, egraph.optimize(model, "any").model).passed


def test_equal_subexpressions_are_computed_once():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f16", [4])
    result = egraph.optimize(graph.build(y=(x + 1) * (x.cast("f32").cast("f16") + 1)), "any")
    assert [node.op.name for node in result.graphs[0].nodes] == ["Add", "Mul"]


def test_ops_that_differ_in_the_sign_of_zero_are_not_equal():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [4])
    assert count(egraph.optimize(graph.build(a=x + 0.0, b=x + -0.0)), "add") == 2


@pytest.mark.parametrize(("readers", "transposes"), [(1, 0), (2, 1)])
def test_a_weight_is_stored_transposed_unless_the_file_would_grow(readers, transposes):
    graph = egraph.GraphBuilder()
    weight = graph.constant(np.arange(4096).reshape(64, 64), "f32")
    x = graph.input("x", "f32", [1, 64])
    y = x @ weight.transpose(1, 0)
    model = graph.build(y=y if readers == 1 else y @ weight)
    result = egraph.optimize(model, ORT)
    assert count(result, "transpose") == transposes
    assert result.model.ByteSize() < 1.05 * model.ByteSize()
    assert egraph.verify(model, result.model).passed


def test_a_transpose_stays_after_a_gather_whose_index_axes_it_parts():
    graph = egraph.GraphBuilder()
    rows = graph.input("x", "f32", [4, 4]).op("Gather", graph.constant(np.eye(9, 7), "i64"))
    together, apart = (graph.build(y=rows.transpose(*p)) for p in ((2, 0, 1), (0, 2, 1)))
    assert optimized(together) == "x | transpose 1,0 | Gather"
    assert optimized(apart) == "x | Gather | transpose 0,2,1"


def test_a_transpose_does_not_cross_an_op_of_another_meaning():
    model = pipeline(f"{X} | {THERE} | ArgMax axis=1,select_last_index=1 | {BACK}")
    assert count(egraph.optimize(model, "any"), "transpose") >= 1


def test_no_reshape_is_made_with_two_open_sizes():
    assert optimized("x:f32['n',1,'m'] | transpose 1,0,2") == "x | transpose 1,0,2"
