import pytest

import egraph
from tests.support import count, optimized


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x:f32 | cast f32 | Exp", "x | Exp"),
        ("x:f16 | cast f32 | cast f16 | Exp", "x | Exp"),
        ("x:i32 | cast i64 | cast i32 | Abs", "x | Abs"),
        ("x:i8 | cast i16 | cast f16", "x | cast f16"),
        ("x:f16 | cast f32 | cast f64 | cast bf16", "x | cast bf16"),
        # Wrapping twice keeps the same low bits as wrapping once.
        ("x:i64 | cast i32 | cast i8", "x | cast i8"),
        # f32 rounds only integers that overflow f16 anyway.
        ("x:i32 | cast f32 | cast f16", "x | cast f16"),
        ("x:bool | cast f16 | cast i64", "x | cast i64"),
    ],
)
def test_exact_chains_shorten(before, after):
    assert optimized(before) == after


@pytest.mark.parametrize(
    "chain",
    [
        "f32 | cast f16 | cast f32",
        "f32 | cast i32 | cast f32",
        "f32 | cast i32 | cast i64",
        "f16 | cast bf16 | cast f16",
        "i32 | cast f32 | cast bf16",
        "i16 | cast f32 | cast i8",
        "i32 | cast u8 | cast i32",
        "f64 | cast f32 | cast f16",
        # It saturates an infinity.
        "f8e5m2 | cast f8e5m2",
    ],
)
def test_chains_that_change_a_value_stay(chain):
    assert optimized(f"x:{chain}") == "x | " + chain.partition(" | ")[2]


def test_a_range_proves_what_dtypes_cannot():
    chain = "x:i64 | cast i16 | cast f32"
    assert optimized(chain, ranges={"x": (0, 32767)}) == "x | cast f32"
    assert optimized(chain, ranges={"x": (0, 32768)}) == "x | cast i16 | cast f32"


def test_an_op_proves_what_dtypes_cannot():
    assert optimized("x:i32 | Clip 0,100 | cast u8 | cast f32") == "x | Clip | cast f32"


def test_a_cast_reads_the_narrowest_exact_copy():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "i64", [1000])
    model = graph.build(small=x.cast("i8"), wide=x.cast("f32"))
    result = egraph.optimize(model, ranges={"x": (0, 100)})
    assert [str(node.signature) for node in result.graphs[0].nodes] == ["i64 -> i8", "i8 -> f32"]
    assert count(egraph.optimize(model, "any"), "cast") == 2
    assert not egraph.optimize(model, "any").changed
