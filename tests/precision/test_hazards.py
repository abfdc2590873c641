"""What looks harmless on the samples, and goes wrong on other inputs."""

import numpy as np
import pytest

import egraph
from tests.oracle import run_exactly
from tests.precision.models import (
    WIDTH,
    batch,
    between_layers,
    causes,
    dense,
    dtypes,
    error,
    lowered,
    rms_norm,
)


def test_a_value_needs_headroom():
    model = between_layers(lambda graph, x: (x * 7000.0).op("Softsign"))
    result = lowered(model)
    assert dtypes(result, "Softsign") == ["f32"]
    assert error(result, model, batch(9, scale=3)) < 0.1
    assert "range" in causes(result)


def test_a_norm_takes_inputs_far_larger_than_the_samples():
    model = between_layers(lambda graph, x: rms_norm(x))
    result = lowered(model)
    assert error(result, model, batch(9, scale=1000)) < 2e-3
    assert "squares" in causes(result)


@pytest.mark.parametrize(
    "guard", [lambda x: x + 1e-10, lambda x: x.op("Max", 1e-10), lambda x: x.op("Clip", 1e-10)]
)
def test_an_epsilon_still_guards_silence(guard):
    model = between_layers(lambda graph, x: guard(x.op("Abs") + x.op("Abs").op("Sign")).op("Log"))
    assert error(lowered(model), model, batch(scale=0)) < 2e-3


def test_a_tensor_that_is_all_but_subnormal_stays_wide():
    model = between_layers(lambda graph, x: (x * 1e-3 * 1e-3).op("Tanh") * 1e3 * 1e3)
    assert error(lowered(model), model) < 2e-3


def test_a_tiny_bias_costs_no_cast():
    model = between_layers(lambda graph, x: x + graph.constant(np.arange(WIDTH) * 1e-7, "f32"))
    assert not causes(lowered(model))


def test_the_sum_behind_a_mean_must_fit():
    model = between_layers(lambda graph, x: x - (x.op("Abs") * 1000.0).op("ReduceMean", [-1]))
    assert dtypes(lowered(model), "ReduceMean") == ["f32"]


def test_angles_stay_right_at_positions_that_no_sample_has():
    graph = egraph.GraphBuilder(20)
    x, positions = graph.input("x", "f32", [16, WIDTH]), graph.input("at", "i64", [16, 1])
    angles = positions.cast("f32") @ graph.constant([0.9 ** np.arange(WIDTH)], "f32")
    for seed in range(4):
        x = dense(graph, x, seed) * angles.op("Cos")
    model, early = graph.build(y=x), np.arange(16).reshape(16, 1)
    result = lowered(model, {**batch(), "at": early})
    assert {*dtypes(result, "Mul")} == {"f16"}
    assert error(result, model, {**batch(9), "at": early + 30000}) < 2e-3


def test_what_becomes_an_index_is_not_rounded():
    graph = egraph.GraphBuilder(20)
    x, place = graph.input("x", "f32", [16, WIDTH]), graph.input("place", "f32", [4096])
    for seed in range(4):
        x = dense(graph, x, seed)
    for _ in range(6):
        place = place * 1.1 + 0.1
    model = graph.build(index=place.cast("i64"), y=x)
    result = lowered(model, {**batch(), "place": np.linspace(1, 2, 4096)})
    assert error(result, model, {**batch(), "place": np.linspace(1, 2000, 4096, dtype="f")}) == 0
    assert dtypes(result, "MatMul") == ["f16"] * 4


def test_no_two_readers_see_different_numbers():
    def middle(graph, x):
        below = x.op("ReduceMax", [-1]) - x
        return (below * 1e6).op("Sqrt").op("Tanh") + dense(graph, x, 8)

    result = lowered(between_layers(middle))
    assert result.precision.rounded_values
    for seed in range(20):
        assert np.isfinite(run_exactly(result.model, batch(seed))[0]).all()


def test_a_value_that_the_samples_leave_at_zero_is_unknown():
    model = between_layers(lambda graph, x: x + ((x - 10.0).op("Relu") * 5000.0).op("Softsign"))
    result = lowered(model)
    assert "unseen" in causes(result)
    assert error(result, model, batch(9, scale=10)) < 2e-3
