"""Small f32 models to lower, and `onnx.reference` as the judge of what comes out."""

import numpy as np
import onnx

import egraph
from tests.oracle import run_exactly

WIDTH = 64


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def batch(seed=0, scale=1.0):
    return {"x": normal(16, WIDTH, seed=seed, scale=scale)}


def dense(graph, x, seed, scale=1.0, dtype="f32"):
    return x @ graph.constant(normal(WIDTH, WIDTH, seed=100 + seed, scale=scale / 8), dtype)


def between_layers(middle, dtype="f32", opset=20):
    """`middle(graph, x)`, with enough products before and after it for rounding to pay."""
    graph = egraph.GraphBuilder(opset)
    x = graph.input("x", dtype, ["rows", WIDTH])
    for seed in range(3):
        x = dense(graph, x, seed, dtype=dtype)
    x = middle(graph, x)
    for seed in range(3, 6):
        x = dense(graph, x, seed, dtype=dtype)
    return graph.build(y=x)


def rms_norm(x):
    return x / (x.op("Pow", 2.0).op("ReduceMean", [-1]) + 1e-6).op("Sqrt")


def lowered(model, inputs=None, target="any", precision="f16", **options):
    inputs = [batch(0), batch(1)] if inputs is None else inputs or None
    result = egraph.optimize(model, target, precision=precision, inputs=inputs, **options)
    onnx.checker.check_model(result.model, full_check=True)
    return result


def distance(found, wanted):
    found, wanted = (np.asarray(x).astype(np.float64) for x in (found, wanted))
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def error(result, model, feeds=None):
    """On inputs that the result has not seen."""
    feeds = feeds or batch(9)
    return distance(run_exactly(result.model, feeds)[0], run_exactly(model, feeds)[0])


def dtypes(result, op):
    return [str(node.result.dtype) for node in result.graphs[0].nodes if node.op.name == op]


def causes(result):
    return {str(value.cause) for value in result.precision.wide_values}
