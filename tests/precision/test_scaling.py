"""Values beyond f16's range that a power of two brings back."""

import numpy as np
import onnx
import pytest

import egraph
from egraph import formats
from egraph.ir import DType
from egraph.precision.ranges import constant_ranges
from egraph.precision.samples import Calibration
from egraph.precision.scaling import with_scaled_values
from tests.oracle import assert_same_bits, run_exactly
from tests.precision.models import (
    WIDTH,
    batch,
    between_layers,
    dense,
    dtypes,
    error,
    lowered,
    rms_norm,
)


def residual(graph, x):
    for layer in range(4):
        gate, up = (dense(graph, rms_norm(x), 10 + 3 * layer + n, scale=60) for n in range(2))
        x = x + dense(graph, gate.op("Relu") * up, 12 + 3 * layer, scale=8)
    return rms_norm(x)


def cube(graph, x):
    x = x * 10.0
    return x * (x + x.op("Pow", 3.0) * 0.044715).op("Tanh")


def test_a_residual_stream_beyond_f16_is_narrow_all_the_same():
    model = between_layers(residual)
    result = lowered(model)
    assert {*dtypes(result, "MatMul")} == {"f16"}
    assert dtypes(result, "Add").count("f16") == 4
    assert error(result, model) < 4e-3


def test_so_is_the_cube_in_a_gelu():
    model = between_layers(cube)
    result = lowered(model)
    assert dtypes(result, "Pow") == ["f16"]
    assert error(result, model) < 2e-3


def scaled(model):
    program = formats.read(model)
    graph = program.graphs[0]
    ranges = constant_ranges(graph) | Calibration(program, graph, [batch()], print).ranges
    rewritten, new = with_scaled_values(program, graph, ranges, (), DType.F16)
    return program.build([rewritten]), len(new)


STEPS = [
    lambda graph, x, y, n: x + y,
    lambda graph, x, y, n: x - y * 3.0,
    lambda graph, x, y, n: x * y.op("Tanh"),
    lambda graph, x, y, n: x * dense(graph, y.op("Tanh"), n, scale=30),
    lambda graph, x, y, n: x.op("Max", y).op("Relu") + 5.0,
    lambda graph, x, y, n: x.op("Abs").op("Sqrt") * 200.0,
    lambda graph, x, y, n: x / (y.op("Abs") + 1.0),
    lambda graph, x, y, n: x - y.op("ReduceMean", [-1]),
    lambda graph, x, y, n: x.op("Concat", y, axis=0).op("Slice", [8], [24], [0]),
    lambda graph, x, y, n: graph.op("Where", x.op("Less", y), x, y),
    lambda graph, x, y, n: dense(graph, x, n, scale=5),
    lambda graph, x, y, n: x.op(
        "Gemm", *(graph.constant(np.eye(WIDTH)[r], "f32") for r in (..., 0))
    ),
    lambda graph, x, y, n: rms_norm(x) * 9000.0,
]


def test_scaling_changes_no_bit_in_f32():
    changed = 0
    for seed in range(150):
        random, graph = np.random.default_rng(seed), egraph.GraphBuilder(20)
        values = [dense(graph, graph.input("x", "f32", [16, WIDTH]), 0, scale=6000)]
        for n in range(6):
            x, y = values[-1], values[random.integers(len(values))]
            values.append(STEPS[random.integers(len(STEPS))](graph, x, y, n))
        model = graph.build(y=dense(graph, values[-1], 9, scale=1e-3))
        rewritten, new_values = scaled(model)
        onnx.checker.check_model(rewritten, full_check=True)
        assert_same_bits(run_exactly(rewritten, batch(9)), run_exactly(model, batch(9)))
        changed += bool(new_values)
    assert changed > 50


@pytest.mark.parametrize("last", [lambda x: x, lambda x: x.op("Softsign")])
def test_nothing_is_scaled_where_the_factor_cannot_leave(last):
    graph = egraph.GraphBuilder(20)
    x = dense(graph, graph.input("x", "f32", [16, WIDTH]), 0, scale=20000)
    assert scaled(graph.build(y=last(x + x)))[1] == 0
