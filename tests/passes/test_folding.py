import numpy as np
import pytest

import egraph
from tests.oracle import run_exactly
from tests.support import ORT, count, custom_target, optimized


def plus_constant(numbers, dtype, steps):
    graph = egraph.GraphBuilder()
    constant = steps(graph.constant(numbers, dtype))
    return graph.build(y=graph.input("x", constant.dtype, constant.shape) + constant)


def test_exact_ops_on_small_constants_fold():
    model = plus_constant([1, 2], "i32", lambda c: (c * 3).cast("f32").op("Tile", [2]))
    assert optimized(model) == "(x, const:f32) | Add"
    x = np.zeros(4, np.float32)
    assert run_exactly(egraph.optimize(model).model, {"x": x})[0].tolist() == [3, 6, 3, 6]


@pytest.mark.parametrize(
    ("number", "source", "result"),
    [(1e10, "f32", "i32"), (float("nan"), "f32", "i8"), (16842753, "i32", "bf16")],
)
def test_a_cast_that_is_undefined_or_disputed_never_folds(number, source, result):
    model = plus_constant([number], source, lambda c: c.cast(result))
    assert count(egraph.optimize(model), "cast") == 1


def test_a_legal_transcendental_is_left_to_the_runtime():
    assert count(egraph.optimize(plus_constant([1], "f32", lambda c: c.op("Exp"))), "exp") == 1


def test_an_illegal_subgraph_of_constants_is_evaluated_and_stored(tmp_path):
    row = 'deny = ["log"]\ndtypes = ["f64"]'
    target = custom_target(tmp_path, row, folds_constants=False)
    model = plus_constant([0, 1], "f64", lambda c: c.op("Sin").op("Log").cast("f32"))
    result = egraph.optimize(model, target)
    assert "NumPy's rounding" in str(result)
    (y,) = run_exactly(result.model, {"x": np.zeros(2, np.float32)})
    assert (len(result.graphs[0].nodes), y.tolist()) == (
        1,
        [-np.inf, np.float32(np.log(np.sin(1)))],
    )


@pytest.mark.parametrize(("folds_at_load", "casts"), [(True, 1), (False, 0)])
def test_a_large_weight_stays_narrow_only_if_the_runtime_folds(tmp_path, folds_at_load, casts):
    model = plus_constant(np.ones(4096), "f16", lambda c: c.cast("f32"))
    target = custom_target(tmp_path, folds_constants=folds_at_load)
    assert count(egraph.optimize(model, target), "cast") == casts


def test_an_output_that_is_constant_keeps_its_name():
    graph = egraph.GraphBuilder()
    result = egraph.optimize(graph.build(y=graph.constant([1.5], "f32").cast("bf16") + 1), ORT)
    assert [output.name for output in result.model.graph.output] == ["y"]
    assert run_exactly(result.model, {})[0].tolist() == [2.5]


def test_a_large_constant_is_not_stored_through_a_cast_that_may_be_undefined(tmp_path):
    model = plus_constant(np.full(4096, 1e10), "f32", lambda c: c.cast("i32"))
    assert (
        count(egraph.optimize(model, custom_target(tmp_path, folds_constants=False)), "cast") == 1
    )
