import pytest

import egraph
from tests.support import optimized


@pytest.mark.parametrize(
    "move",
    [
        "transpose 1,0",
        "reshape 32,2",
        "Slice [1],[3]",
        "Gather [0,0]",
        "Tile [2,1]",
        "Expand [2,8,8]",
        "Unsqueeze [0]",
        "Pad [0,1,0,1]",
        "Flatten axis=0",
    ],
)
def test_a_widening_round_trip_vanishes_across_a_layout_op(move):
    assert "cast" not in optimized(f"x:f16[8,8] | cast f32 | {move} | cast f16")


def test_a_rounding_survives_a_layout_op():
    after = optimized("x:f32[8,8] | cast f16 | transpose 1,0 | cast f32")
    assert after == "x | cast f16 | transpose 1,0 | cast f32"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f32[64,64] | cast f16 | Slice [0],[1]", "Slice | cast f16"),
        ("f16[64,64] | cast f32 | Gather [3]", "Gather | cast f32"),
        ("f16[1,64] | Expand [64,64] | cast f32", "cast f32 | Expand"),
        ("f32[1,64] | Tile [64,1] | cast f16", "cast f16 | Tile"),
        ("f32[8,8] | Pad [8,8,8,8] | cast f16", "cast f16 | Pad"),
        ("f32[64,64] | transpose 1,0 | cast f16", "cast f16 | transpose 1,0"),
        ("f16[64,64] | cast f32 | transpose 1,0", "transpose 1,0 | cast f32"),
        ("f32[8,8] | cast f16 | Shape", "Shape"),
    ],
)
def test_a_cast_sits_where_the_fewest_bytes_move(before, after):
    assert optimized(f"x:{before}") == f"x | {after}"


def test_a_cast_never_meets_a_discarded_element_that_it_is_undefined_on():
    assert optimized("x:f32[8,8] | Pad [8,8,8,8] | cast i8") == "x | Pad | cast i8"


@pytest.mark.parametrize(("source", "result"), [("f16", "f32"), ("f32", "f16")])
def test_the_casts_before_a_concat_become_one(source, result):
    graph = egraph.GraphBuilder()
    parts = [graph.input(name, source, [4]).cast(result) for name in "abc"]
    model = graph.build(y=graph.op("Concat", *parts, axis=0))
    assert optimized(model) == f"(a, b, c) | Concat | cast {result}"


def test_a_cast_is_never_run_on_elements_that_a_select_guards_it_from():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [1, 64])
    wanted = graph.input("wanted", "bool", [64, 64])
    model = graph.build(y=graph.op("Where", wanted, x, graph.constant(0, "f32")).cast("i32"))
    assert optimized(model) == "(wanted, x, const:f32) | Where | cast i32"


def test_all_results_of_a_split_share_one_op():
    graph = egraph.GraphBuilder()
    wide = graph.input("x", "f16", [6]).cast("f32")
    parts = graph.ops("Split", wide, results=3, num_outputs=3)
    result = egraph.optimize(graph.build(a=parts[0].cast("f16"), c=parts[2].cast("f16")))
    assert [node.op.name for node in result.graphs[0].nodes] == ["Split"]


def test_a_fill_in_an_attribute_is_rounded_with_the_data():
    # Up to opset 10 a pad's value is an attribute, which a moved cast would leave behind.
    graph = egraph.GraphBuilder(opset=10)
    padded = graph.input("x", "f32", [4]).op("Pad", pads=[500, 500], value=0.1)
    model = graph.build(y=padded.cast("f16").cast("f64"))
    assert optimized(model) == "x | Pad | cast f16 | cast f64"


def test_a_rounding_of_one_operand_does_not_sink_below_a_concat():
    graph = egraph.GraphBuilder()
    a, b = graph.input("a", "f32", [64]).cast("f16"), graph.input("b", "f16", [64])
    model = graph.build(y=a.op("Concat", b, axis=0).op("Slice", [0], [1]))
    assert egraph.verify(model, egraph.optimize(model, "any").model).passed


def test_a_wrapped_index_does_not_sink_below_a_gather():
    graph = egraph.GraphBuilder()
    table, index = (graph.input(n, "i64", [size]).cast("i32") for n, size in (("t", 99), ("i", 2)))
    model = graph.build(y=table.op("Gather", index))
    assert optimized(model) == "(t, i | cast i32) | Gather | cast i32"
