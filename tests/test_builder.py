import numpy as np
import onnx
import pytest

import egraph
from tests.oracle import run_exactly


def test_a_built_model_is_valid_and_computes_what_was_written():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", ["n", 2])
    y = -(x @ graph.constant([[1, 2], [3, 4]], "f32") / 2 - 1)
    model = graph.build(y=y, again=y, same=x)
    onnx.checker.check_model(model, full_check=True)
    outputs = run_exactly(model, {"x": np.float32([[1, 1]])})
    assert [output.tolist() for output in outputs] == [[[-1, -2]], [[-1, -2]], [[1, 1]]]
    assert y.shape == ("n", 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph, x: x.op("Sofmax"), "Did you mean 'Softmax'"),
        (lambda graph, x: x + x.cast("f16"), "Add cannot take"),
        (lambda graph, x: x.cast("f33"), "unknown dtype"),
        (lambda graph, x: graph.input("x", "f32", [1]), "already has"),
        (lambda graph, x: graph.build(x=-x), "already has"),
        (lambda graph, x: x + egraph.GraphBuilder().input("z", "f32", [2]), "another graph"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, message):
    graph = egraph.GraphBuilder()
    with pytest.raises(egraph.InputError, match=message):
        mistake(graph, graph.input("x", "f32", [2]))
