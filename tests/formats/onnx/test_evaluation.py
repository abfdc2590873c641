import ml_dtypes
import numpy as np
import pytest

from egraph.formats import read
from egraph.formats.onnx import control_flow
from egraph.ir import NotEvaluableError
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.onnx.graphs import model_of, run
from tests.formats.onnx.test_writer import CALLS, FUNCTIONS, NESTED, H


def evaluated(model, *inputs):
    program = read(model)
    return evaluate_graph(program.graphs[0], inputs, (), program)


def test_a_narrow_contrib_op_runs_in_f32_and_is_rounded_once():
    text = "({0}[64] x) => ({0}[64] y) {{ y = com.microsoft.FastGelu(x) }}"
    x = np.linspace(-4, 4, 64).astype(ml_dtypes.bfloat16)
    (wide,) = run(model_of(text.format("float")), x=x.astype(np.float32))
    (y,) = evaluated(model_of(text.format("bfloat16")), x)
    np.testing.assert_array_equal(y, wide.astype(x.dtype), strict=True)


def test_a_loop_rounds_on_every_turn():
    model = model_of("""(bfloat16 x, bfloat16 step, int64 n) => (bfloat16 y, bfloat16[?] all) {
        y, all = Loop(n, , x) <body = turn (int64 i, bool go, bfloat16 v) => (go, bfloat16 next, v)
            { next = Add(v, step) }> }""")
    x, step = (np.array(number, ml_dtypes.bfloat16) for number in (255, 1))
    assert [y.tolist() for y in evaluated(model, x, step, np.array(3))] == [256, [255, 256, 256]]
    assert [y.tolist() for y in evaluated(model, x, step, np.array(0))] == [255, []]


@pytest.mark.parametrize("c", [True, False])
def test_nested_bodies_read_their_captures(c):
    feeds = {"x": H, "c": np.array(c), "n": np.array(2)}
    expected = run(model_of(NESTED), **feeds)
    np.testing.assert_array_equal(evaluated(model_of(NESTED), *feeds.values()), expected)


def test_each_call_runs_with_its_own_attributes():
    results = evaluated(model_of(CALLS, functions=FUNCTIONS), H, H.astype(np.float32))
    assert [x.tolist() for x in results] == [[0.5, -2, 4.5], [0.5, -2, 2.75], [0.5, -2, 4.5]]


def test_an_endless_loop_is_given_up(monkeypatch):
    monkeypatch.setattr(control_flow, "MAX_ITERATIONS", 5)
    with pytest.raises(NotEvaluableError, match="more than 5 iterations"):
        evaluated(model_of(NESTED), H, np.array(True), np.array(2**62))


def test_an_unknown_op_says_that_it_cannot_be_run(capfd):
    with pytest.raises(NotEvaluableError, match=r"local\.Unknown could not be run"):
        evaluated(model_of("(float16[3] x) => (float16[3] y) { y = local.Unknown(x) }"), H)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "call", ["RandomNormalLike<mean=2.0, scale=0.0>(x)", "RandomUniformLike<low=2.0, high=2.0>(x)"]
)
def test_a_distribution_without_width_gives_its_one_value(call):
    (y,) = evaluated(model_of(f"(float16[3] x) => (float16[3] y) {{ y = {call} }}"), H)
    assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize("element", ["bool", "int64"])
def test_a_nearest_resize_runs_in_a_dtype_that_the_runtime_lacks(element):
    model = model_of(f"""({element}[1, 1, 2, 2] x) => ({element}[1, 1, 2, 4] y)
        <float[4] scales = {{1, 1, 1, 2}}> {{ y = Resize(x, , scales) }}""")
    x = np.array([[[[0, 2**40 + 1], [1, 0]]]]).astype(element)
    (y,) = evaluated(model, x)
    np.testing.assert_array_equal(y, x.repeat(2, 3), strict=True)


def test_integers_are_quantized_by_a_half_float_quotient():
    model = model_of("(int32[2] x, float16 s) => (uint8[2] y) { y = QuantizeLinear(x, s) }", 23)
    (y,) = evaluated(model, np.int32([3, 7]), np.array(4, np.float16))
    assert y.tolist() == [1, 2]
