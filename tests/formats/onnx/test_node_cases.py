"""Every node case that the onnx package ships."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from egraph.formats import read
from egraph.ir import DType, NotEvaluableError, Role, walk
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.onnx.graphs import rebuilt

# On these ONNX Runtime, which evaluates them, departs from the expected outputs.
RUNTIME_DIFFERS = (
    "test_attention_4d_with_past_and_present_qk_matmul_bias",
    "test_averagepool_1d_dilations_same",
    "test_averagepool_3d_dilations_large",
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [(case, read(case.model)) for case in collect_testcases(None)]


def plain(x):
    if isinstance(x, TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def matches(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(matches, actual, map(plain, expected)))
    if expected is None or expected.dtype.kind in "OU":
        return np.array_equal(actual, expected)
    tolerance = 2e-2 if expected.dtype.itemsize == 2 else 1e-3
    return (actual.dtype, actual.shape) == (expected.dtype, expected.shape) and np.allclose(
        actual.astype(complex), expected.astype(complex), tolerance, tolerance, equal_nan=True
    )


def test_each_is_written_back_as_it_was(cases):
    for case, program in cases:
        model = program.build(program.graphs)
        if model != case.model:
            assert b"CastLike" in case.model.SerializeToString(), case.name
            assert rebuilt(model) == model, case.name


def gives_expected_outputs(case, program):
    """None if the case fixes no outputs for us."""
    roles = {node.op.kind.role for graph in walk(program.graphs) for node in graph.nodes}
    if Role.RANDOM in roles or case.name.startswith(RUNTIME_DIFFERS):
        return None
    try:
        return all(
            matches(
                evaluate_graph(program.graphs[0], [*map(plain, inputs)], (), program), [*wanted]
            )
            for inputs, wanted in case.data_sets
        )
    except NotEvaluableError:
        # These cast floats that are out of a 4-bit integer's range, which is undefined.
        return None if "INT4" in case.name else False


def test_each_evaluates_to_its_outputs(cases):
    verdicts = {case.name: gives_expected_outputs(case, program) for case, program in cases}
    assert [name for name, verdict in verdicts.items() if verdict is False] == []
    assert sum(map(bool, verdicts.values())) > 0.95 * len(cases)


def test_every_value_has_a_dtype_unless_it_is_no_tensor(cases):
    untyped = {
        node.op.name
        for _, program in cases
        for graph in walk(program.graphs)
        for node in graph.nodes
        if DType.OPAQUE in node.signature.results
    }
    containers = {name for name in untyped if "Sequence" in name or "Optional" in name}
    assert untyped - containers == {"Identity", "If", "Loop"}
