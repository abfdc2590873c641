"""Masked attention is right on padding that no sample has."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import egraph
from tests.precision.models import WIDTH, batch, dense, dtypes, error, lowered

LOWEST = float(np.finfo(np.float32).min)
ROWS = 16


def added(graph, scores, mask, low):
    return scores + graph.op("Where", mask, *(graph.constant(n, "f32") for n in (0, low)))


def multiplied(graph, scores, mask, low):
    return scores + (graph.constant(1, "f32") - mask.cast("f32")) * low


def selected(graph, scores, mask, low):
    return graph.op("Where", mask, scores, graph.constant(low, "f32"))


def filled(graph, scores, mask, low):
    fill = mask.op("Shape").op("ConstantOfShape", value=from_array(np.float32([low])))
    return scores + fill * mask.op("Not").cast("f32")


def softmax(x):
    return x.op("Softmax", axis=-1)


def spelled_out(x):
    weights = (x - x.op("ReduceMax", [-1])).op("Exp")
    return weights / weights.op("ReduceSum", [-1])


def attention(masking, normalize=softmax, low=LOWEST, gain=0.25):
    graph = egraph.GraphBuilder(20)
    x, mask = graph.input("x", "f32", ["n", WIDTH]), graph.input("mask", "bool", ["n", "n"])
    query, key, value = (dense(graph, x, seed) for seed in range(3))
    weights = normalize(masking(graph, query @ key.transpose(1, 0) * gain, mask, low))
    return graph.build(y=dense(graph, weights @ value, 3))


SAMPLE = {**batch(), "mask": np.ones((ROWS, ROWS), bool)}
#: Causal with left padding, so that the first rows see nothing.
PADDED = {**batch(9), "mask": np.tri(ROWS, dtype=bool) & (np.arange(ROWS) > 4)}


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize("normalize", [softmax, spelled_out])
@pytest.mark.parametrize("masking", [added, multiplied, selected, filled])
def test_rows_of_padding_come_out_as_in_f32(masking, normalize, precision):
    model = attention(masking, normalize)
    result = lowered(model, SAMPLE, precision=precision)
    assert {*dtypes(result, "Softmax"), *dtypes(result, "Exp")} == {precision}
    assert error(result, model, PADDED) < {"f16": 3e-3, "bf16": 3e-2}[precision]


def test_scores_that_could_rival_a_smaller_mask_keep_the_large_one():
    model = attention(added, gain=300.0)
    result = lowered(model, SAMPLE, tolerance=0.5)
    assert dtypes(result, "Softmax") == ["f32"]
    assert not dtypes(result, "Clip")


@pytest.mark.parametrize("low", [-1e9, 1e9])
def test_a_huge_constant_that_is_no_mask_keeps_its_value(low):
    model = attention(added, lambda x: x * 1e-9, low=low)
    assert error(lowered(model, SAMPLE), model, PADDED) < 3e-3


def test_a_mask_that_absorbed_no_score_does_not_count_as_error():
    model = attention(added, low=-65504.0)
    result = lowered(model, PADDED)
    assert dtypes(result, "Softmax") == ["f16"]
    assert error(result, attention(added), PADDED) < 3e-3


def test_a_mask_that_is_scaled_far_down_keeps_its_size():
    model = attention(added, lambda x: softmax(x * 1e-4))
    assert error(lowered(model, SAMPLE), model, PADDED) < 3e-3


def test_a_float_mask_that_is_zero_in_the_samples_may_be_anything():
    graph = egraph.GraphBuilder(20)
    x, mask = graph.input("x", "f32", [ROWS, WIDTH]), graph.input("mask", "f32", [ROWS, ROWS])
    query, key, value = (dense(graph, x, seed) for seed in range(3))
    model = graph.build(y=softmax(query @ key.transpose(1, 0) + mask) @ value)
    result = lowered(model, {**batch(), "mask": np.zeros((ROWS, ROWS))})
    assert result.precision.rounded_values
    assert error(result, model, {**batch(), "mask": ~PADDED["mask"] * np.float32(LOWEST)}) < 1e-2
