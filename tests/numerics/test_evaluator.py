import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from egraph import formats
from egraph.ir import NotEvaluableError
from egraph.numerics.evaluator import evaluate_graph, evaluate_node, trace
from tests.oracle import assert_same_bits, run_exactly

BF16 = ml_dtypes.bfloat16
NAN, INF = np.nan, np.inf


def model_of(expression, *arrays):
    """`y = expression`, whose operands are a, b and c."""
    node = onnx.parser.parse_node(f"y = {expression}")
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in zip("abc", arrays, strict=False)
    ]
    graph = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")])
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run(expression, *arrays, settled=False):
    program = formats.read(model_of(expression, *arrays))
    (node,) = program.graphs[0].nodes
    operands = [arrays["abc".index(value.name)] for value in node.operands]
    return evaluate_node(node, operands, program, settled=settled)[0]


def f32(*numbers):
    return np.array(numbers, np.float32)


def i32(*numbers):
    return np.array(numbers, np.int32)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal"])
def test_narrow_floats_match_the_reference_on_every_value(op, dtype):
    a = np.arange(2**16, dtype=np.uint16).view(dtype)
    b = np.random.default_rng(0).permutation(a)
    (expected,) = run_exactly(model_of(f"{op}(a, b)", a, b), {"a": a, "b": b})
    assert_same_bits(run(f"{op}(a, b)", a, b), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    "expression",
    [
        *(f"{op}(a, b)" for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "GreaterOrEqual")),
        "Mod<fmod=1>(a, b)",
        "Concat<axis=-1>(a, b)",
        "Neg(a)",
        "Abs(a)",
        "Sign(a)",
        "Transpose(a)",
        "ReduceMin<axes=[0], keepdims=0>(a)",
        "ArgMax<axis=1>(a)",
    ],
)
def test_exact_ops_match_onnx_runtime(expression, dtype):
    generator = np.random.default_rng(1)
    a, b = (generator.normal(0, 1e6, (7, 9)).astype(dtype) for _ in range(2))
    session = onnxruntime.InferenceSession(model_of(expression, a, b).SerializeToString())
    assert_same_bits(run(expression, a, b), session.run(None, {"a": a, "b": b})[0])


@pytest.mark.parametrize(
    "op", ["Exp", "Log", "Sin", "Cos", "Sinh", "Cosh", "Tanh", "Erf", "Sigmoid", "LogSoftmax"]
)
def test_transcendentals_are_near_onnx_runtime(op):
    a = np.random.default_rng(2).uniform(0.01, 5, (4, 50)).astype(np.float32)
    session = onnxruntime.InferenceSession(model_of(f"{op}(a)", a).SerializeToString())
    np.testing.assert_allclose(run(f"{op}(a)", a), session.run(None, {"a": a})[0], 1e-5, 1e-6)


def test_a_narrow_sum_is_rounded_once():
    assert run("ReduceSum<keepdims=0>(a)", np.array([256, 1, 1], BF16)) == 258


def test_integers_wrap():
    assert_same_bits(run("Mul(a, a)", np.array([100, -128], np.int8)), np.array([16, 0], np.int8))
    assert run("Add(a, a)", np.array([2**64 - 1], np.uint64)) == 2**64 - 2


def test_a_result_of_rank_0_is_an_array():
    assert isinstance(run("Less(a, a)", np.array(1, np.float32)), np.ndarray)


@pytest.mark.parametrize(
    "expression",
    ["ReduceSum(a)", "ReduceMean<axes=[0]>(a)", "MatMul(a, a)", "Softmax<axis=0>(a)", "Exp(a)"],
)
def test_memory_layout_does_not_show(expression):
    a = np.random.default_rng(3).normal(size=(200, 200)).astype(np.float32)
    assert_same_bits(run(expression, np.asfortranarray(a)), run(expression, a))


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)])
def test_negative_zero_is_below_zero_wherever_it_stands(zeros):
    a, b = f32(*zeros), f32(*zeros[::-1])
    assert_same_bits(run("Max(a, b)", a, b), f32(0, 0))
    assert_same_bits(run("Min(a, b)", a, b), f32(-0.0, -0.0))
    assert_same_bits(run("ReduceMax(a)", a), f32(0))
    assert_same_bits(run("ReduceMin(a)", a), f32(-0.0))


@pytest.mark.parametrize(
    ("expression", "operands"),
    [
        ("Div(a, b)", (i32(1), i32(0))),
        ("Mod(a, b)", (i32(1), i32(0))),
        ("Div(a, b)", (i32(-(2**31)), i32(-1))),
        ("Cast<to=6>(a)", (f32(3e9),)),
        ("Cast<to=6>(a)", (f32(NAN),)),
        ("Gather(a, b)", (f32(1, 2), i32(2))),
        ('BitShift<direction="LEFT">(a, b)', (np.array([1], np.uint8), np.array([8], np.uint8))),
    ],
)
def test_what_is_undefined_is_refused(expression, operands):
    with pytest.raises(NotEvaluableError):
        run(expression, *operands)


@pytest.mark.parametrize(
    ("expression", "operands"),
    [
        ("Max(a, b)", (f32(NAN), f32(1))),
        ("Min(a, b)", (f32(0), f32(-0.0))),
        ("Relu(a)", (f32(-0.0),)),
        ("ArgMax(a)", (f32(1, NAN),)),
        ("Clip(a, b)", (f32(INF), np.array(0, np.float32))),
        ("Neg(a)", (i32(-(2**31)),)),
        ("Exp(a)", (f32(1),)),
        ("ReduceSum(a)", (f32(1, 2, 3),)),
        ("Sum(a, a, a)", (f32(0.1),)),
        ("ReduceMean(a)", (i32(1, 2),)),
        ("Cast<to=16>(a)", (i32(16842753),)),
        ("RandomNormalLike(a)", (f32(1),)),
    ],
)
def test_settled_refuses_what_runtimes_differ_on(expression, operands):
    run(expression, *operands)
    with pytest.raises(NotEvaluableError):
        run(expression, *operands, settled=True)


@pytest.mark.parametrize(
    ("expression", "operands", "expected"),
    [
        ("Max(a, b)", (f32(-INF), f32(1)), f32(1)),
        ("Div(a, b)", (f32(1), f32(-0.0)), f32(-INF)),
        ("Div(a, b)", (i32(-7), i32(2)), i32(-3)),
        ("Sqrt(a)", (f32(-1),), f32(NAN)),
        ("ReduceSum(a)", (i32(1, 2, 3),), i32(6)),
        ("Transpose(a)", (f32(NAN, -0.0),), f32(NAN, -0.0)),
        ("Shape(a)", (f32(1, 2),), np.array([2])),
    ],
)
def test_settled_gives_what_is_fixed(expression, operands, expected):
    assert_same_bits(run(expression, *operands, settled=True), expected)


def test_a_graph_may_output_an_input_a_constant_and_one_value_twice():
    text = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[1] x) => (float[1] x, float[1] c, float[1] y, float[1] y) <float[1] c = {5}>
        { y = Add(x, c) }"""
    program = formats.read(onnx.parser.parse_model(text))
    outputs = evaluate_graph(program.graphs[0], [f32(1)], (), program)
    assert_same_bits(outputs, [f32(1), f32(5), f32(6), f32(6)])


def test_tensors_are_freed_after_their_last_reader():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(20))
    text = (
        f'<ir_version: 10, opset_import: ["" : 21]> g (float[1] v0) => (float[1] v20) {{{chain}}}'
    )
    program = formats.read(onnx.parser.parse_model(text))
    seen = []
    for _, array in trace(program.graphs[0], [f32(1)], (), program):
        seen.append(weakref.ref(array if array.base is None else array.base))
        assert sum(reference() is not None for reference in seen) <= 3
    assert len(seen) == 21


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_power_has_the_sign_and_the_special_cases_of_c(dtype):
    numbers = np.array([0, 0.5, 1, 2, 3, 4, 2**53, INF, NAN], dtype)
    a, b = np.meshgrid(*[np.concatenate([numbers, -numbers])] * 2)
    found = run("Pow(a, b)", a, b)
    with np.errstate(all="ignore"):
        expected = np.power(a, b)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_a_nearest_resize_is_not_settled():
    """ONNX Runtime and onnx.reference pick different elements here."""
    x, scales = np.arange(20, dtype=np.float32).reshape(1, 1, 5, 4), f32(1, 1, 0.6, 1.7)
    with pytest.raises(NotEvaluableError, match="coordinate"):
        run('Resize<nearest_mode="floor">(a, b, c)', x, f32(), scales, settled=True)
