from dataclasses import replace

import numpy as np
import pytest

from egraph.formats import read
from egraph.ir import DType, Graph, Node, Value
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.onnx.graphs import cast, checked, model_of, run, widened

X = np.random.default_rng(0).normal(size=(3, 3, 3)).astype(np.float32)
CONSTANTS = """<int64[1] zero = {0}, int64[1] two = {2}, int64[3] ones = {1, 1, 1},
    int64 axis = {0}, int64[2] pair = {1, 2}, int64[1] all = {27}, float nine = {9}>"""
PADS = ((1, 0), (0, 0), (0, 2))


@pytest.mark.parametrize(
    ("opset", "call", "changes", "expected"),
    [
        (21, "Transpose(x)", {"perm": (1, 0, 2)}, X.transpose(1, 0, 2)),
        (21, "Reshape(x, all)", {"shape": (9, -1)}, X.reshape(9, 3)),
        (21, "Concat<axis=0>(x, x)", {"axis": 2}, np.concatenate([X, X], 2)),
        (21, "Gather(x, two)", {"axis": 1}, X[:, [2]]),
        (21, "Tile(x, ones)", {"repeats": (1, 2, 1)}, np.tile(X, (1, 2, 1))),
        (21, "Slice(x, zero, two)", {"axes": (2,)}, X[..., :2]),
        (21, "Slice(x, zero, two)", {"steps": (2,), "ends": (3,)}, X[::2]),
        (9, "Slice<starts=[0], ends=[2]>(x)", {"axes": (1,)}, X[:, :2]),
        (21, "Pad(x, pair, nine, two)", {"pads": PADS}, np.pad(X, PADS, constant_values=9)),
        (10, "Pad<pads=[0,0,0,0,0,0]>(x)", {"pads": PADS}, np.pad(X, PADS)),
        (17, "ReduceMax(x)", {"axes": (1,), "keepdims": False}, X.max(1)),
        (18, "ReduceMax(x)", {"axes": (1,), "keepdims": False}, X.max(1)),
        (13, "ReduceSum(x, zero)", {"axes": (2,)}, X.sum(2, keepdims=True)),
        (21, "CumSum(x, axis)", {"axis": 2}, X.cumsum(2)),
        (21, "Softmax(x)", {"axis": 0}, np.exp(X) / np.exp(X).sum(0)),
        (10, "Clip(x)", {"low": 0.0}, X.clip(0)),
    ],
)
def test_changed_attributes_are_written_at_the_models_opset(opset, call, changes, expected):
    rank = ",".join("?" * expected.ndim)
    text = f"(float[3,3,3] x) => (float[{rank}] y) {CONSTANTS} {{ y = {call} }}"
    program = read(model_of(text, opset))
    (graph,) = program.graphs
    (node,) = graph.nodes
    changed = replace(node, attributes=node.attributes | changes)
    model = checked(program.build([replace(graph, nodes=[changed])]))
    np.testing.assert_allclose(run(model, x=X)[0], expected, rtol=1e-5, strict=True)


def test_a_slices_axes_take_the_dtype_of_its_dynamic_bounds():
    text = "(float[3,3,3] x, int32[1] i, int32[1] j) => (float[?,?,?] y) <int32[1] a = {0}>"
    program = read(model_of(text + "{ y = Slice(x, i, j, a) }"))
    (graph,) = program.graphs
    changed = replace(graph.nodes[0], attributes={"axes": (1,)})
    model = checked(program.build([replace(graph, nodes=[changed])]))
    (y,) = run(model, x=X, i=np.int32([1]), j=np.int32([2]))
    np.testing.assert_array_equal(y, X[:, 1:2])


def test_gemm_takes_new_flags():
    program = read(model_of("(float[3,3] x) => (float[3,3] y) { y = Gemm<transB=1>(x, x) }"))
    (graph,) = program.graphs
    changed = replace(graph.nodes[0], attributes={"transpose_a": True, "transpose_b": False})
    model = checked(program.build([replace(graph, nodes=[changed])]))
    np.testing.assert_allclose(run(model, x=X[0])[0], X[0].T @ X[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (21, "y = EyeLike(x)"),
        (21, "y = EyeLike<dtype=10>(x)"),
        (21, "s = Shape(x) y = ConstantOfShape<value=float16[1] {11878}>(s)"),
        (21, "y = RandomUniformLike<dtype=10, low=1.0, high=1.0>(x)"),
        (21, "y = RandomNormal<dtype=10, shape=[3,3], scale=0.000001, mean=2.0>()"),
        (21, "s = ReduceMax<keepdims=0>(x) q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"),
        (
            23,
            "s = ReduceMax<keepdims=0>(x) q = QuantizeLinear<precision=10>(x, s)"
            " y = DequantizeLinear<output_dtype=10>(q, s)",
        ),
        (10, "y = Pad<pads=[1,0,0,0], value=0.1>(x)"),
        (10, "y = Clip<min=0.1>(x)"),
    ],
)
def test_dtype_attributes_follow_a_widened_op(opset, body):
    program = read(model_of(f"(float16[3,3] x) => (float16[?,3] y) {{ {body} }}", opset))
    model = checked(program.build([widened(program, program.graphs[0])]))
    x = X[0].astype(np.float16)
    (expected,) = evaluate_graph(program.graphs[0], [x], (), program)
    np.testing.assert_array_equal(run(model, x=x)[0], expected, strict=True)
    codes = {a.i for n in model.graph.node if n.op_type != "Cast" for a in n.attribute}
    assert 10 not in codes


def test_a_plain_cast_to_fp8_does_not_saturate():
    program = read(model_of("(float[1] x) => (float[1] y) { y = Identity(x) }"))
    (graph,) = program.graphs
    small = Value("small", DType.F8E5M2, (1,))
    nodes = [cast(program, graph.inputs[0], small), cast(program, small, graph.outputs[0])]
    model = checked(program.build([replace(graph, nodes=nodes)]))
    assert run(model, x=np.float32([1e9]))[0] == np.inf


@pytest.mark.parametrize("opset", [13, 14])
def test_a_new_reshape_can_hold_a_zero(opset):
    program = read(model_of("(float[0,3] x) => (float[3,0] y) { y = Transpose(x) }", opset))
    (graph,) = program.graphs
    node = Node(program.op("reshape"), graph.inputs, graph.outputs, {"shape": (3, 0)})
    model = checked(
        program.build([Graph(graph.inputs, [node], graph.outputs, source=graph.source)])
    )
    assert run(model, x=np.zeros((0, 3), np.float32))[0].shape == (3, 0)
