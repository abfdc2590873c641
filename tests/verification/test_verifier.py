import math

import onnx
import pytest

from egraph.errors import InputError
from egraph.verification import Outcome, verify
from tests.verification.models import chain, model

UNARY = "(float[8] x) => (float[8] y)"


@pytest.mark.parametrize("shape", ["", "[4]", "[64,64]"])
@pytest.mark.parametrize(
    "dtypes",
    [
        ("float", "int32", "bool"),
        ("float", "int32", "float"),
        ("float", "float16", "float"),
        ("double", "float", "double"),
        ("int32", "float", "int32"),
        ("int64", "int32", "int64"),
        ("int16", "float16", "int16"),
        ("float16", "bfloat16", "float16"),
        ("float8e5m2", "float", "float8e5m2"),
    ],
)
def test_dropping_a_lossy_step_is_caught(dtypes, shape):
    before = chain(*dtypes, shape=shape)
    after = chain(dtypes[0], dtypes[-1], shape=shape)
    if dtypes[0] == dtypes[-1]:
        after.graph.node[0].CopyFrom(onnx.helper.make_node("Identity", ["x"], ["y"]))
    verification = verify(before, after)
    assert verification.outcome is Outcome.DIFFERENT
    assert not verification


@pytest.mark.parametrize(
    "dtypes",
    [("float16", "float", "float16"), ("int32", "float", "float16"), ("int8", "int64", "bool")],
)
def test_dropping_an_exact_step_passes(dtypes):
    verification = verify(chain(*dtypes), chain(dtypes[0], dtypes[-1]))
    assert verification.outcome is Outcome.SAME_BITS
    assert verification


def test_a_range_makes_a_narrowing_exact():
    before, after = chain("int64", "int8", "float"), chain("int64", "float")
    assert verify(before, after, ranges={"x": (-128, 127)})
    assert not verify(before, after, ranges={"x": (-128, 128)})


def test_only_edge_values_show_the_sign_of_zero():
    before = model(UNARY, "y = Add(x, zero)", "float zero = {0}")
    after = model(UNARY, "y = Identity(x)")
    assert "was 0.0, and is -0.0" in str(verify(before, after))
    assert verify(before, after, edge_values=False)
    assert verify(before, after, atol=1e-30).outcome is Outcome.WITHIN_TOLERANCE


def test_a_tolerance_bounds_the_error_but_never_excuses_an_overflow():
    before, after = chain("float", "float16", "float"), chain("float", "float")
    close = verify(before, after, rtol=2**-10, ranges={"x": (1, 2)})
    assert close.outcome is Outcome.WITHIN_TOLERANCE
    assert 2**-12 < close.outputs[0].largest_error <= 2**-11
    assert not verify(before, after, rtol=2**-13, ranges={"x": (1, 2)})
    assert verify(before, after, atol=1e38, rtol=1).outputs[0].largest_error == math.inf
    assert not verify(before, after, atol=1e38, rtol=1)


def test_an_error_of_one_shows_in_the_widest_integers():
    signature = "(int64[1] x) => (int64[1] y)"
    before = model(signature, "y = Identity(x)")
    after = model(signature, "y = Add(x, one)", "int64 one = {1}")
    assert verify(before, after, ranges={"x": (2**62, 2**62 + 5)}).outputs[0].largest_error == 1


def test_each_output_names_the_first_tensor_on_its_own_way_that_differs():
    signature = "(float[8] x) => (float[8] y, float[8] z, float[8] w)"
    body = "a = Neg(x) b = {}(a) c = {}(a) y = Neg(c) z = Neg(b) w = Neg(a)"
    verification = verify(
        model(signature, body.format("Floor", "Abs")), model(signature, body.format("Ceil", "Relu"))
    )
    assert [report.parts_at for report in verification.outputs] == ["c", "b", None]
    assert verification.outputs[2].outcome is Outcome.SAME_BITS


def test_a_changed_shape_is_a_difference():
    before = model("(float[2,3] x) => (float[2,3] y)", "y = Identity(x)")
    after = model("(float[2,3] x) => (float[3,2] y)", "y = Transpose(x)")
    assert verify(before, after).outputs[0].detail == "shape [2, 3] became [3, 2]"


def test_inputs_and_outputs_pair_up_by_name():
    body = "y = Sub(a, b) z = Neg(a)"
    before = model("(float[2] a, float[2] b) => (float[2] y, float[2] z)", body)
    assert verify(before, model("(float[2] b, float[2] a) => (float[2] z, float[2] y)", body))


def test_sequences_are_compared_element_by_element():
    signature, body = "(float[2] x) => (seq(float[2]) y)", "a = {}(x) y = SequenceConstruct(x, a)"
    assert verify(model(signature, body.format("Neg")), model(signature, body.format("Neg")))
    assert not verify(model(signature, body.format("Neg")), model(signature, body.format("Abs")))


@pytest.mark.parametrize(("old", "new"), [("bfloat16", "float"), ("float", "bfloat16")])
def test_retyped_inputs_and_outputs_compare_as_casts_of_each_other(old, new):
    codes = {"float": 1, "bfloat16": 16}
    before = model(f"({old}[8] x) => ({old}[8] y)", "y = Mul(x, x)")
    signature = f"({new}[8] x) => ({new}[8] y)"
    body = f"a = Cast<to={codes[old]}>(x) b = Mul(a, a) y = Cast<to={codes[new]}>(b)"
    verification = verify(before, model(signature, body))
    assert verification
    assert len(verification.notes) == 2
    assert not verify(before, model(signature, body.replace("Mul", "Add")))


def test_a_retyped_integer_output_must_keep_its_value():
    assert not verify(chain("int64", "int64"), chain("int64", "int32"))


def test_an_op_that_nothing_can_run_is_not_verified():
    unknown = model(UNARY, "y = com.example.Mystery(x)")
    verification = verify(unknown, unknown)
    assert verification.outcome is Outcome.NOT_VERIFIED
    assert "Mystery" in verification.reason
    assert not verification


def test_a_trial_that_only_the_second_model_fails_is_no_pass():
    signature = "(int32[4] x) => (int32[4] y)"
    before = model(signature, "y = Identity(x)")
    after = model(signature, "one = Div(x, x) y = Mul(x, one)")
    verification = verify(before, after)
    assert verification.trials
    assert verification.outcome is Outcome.NOT_VERIFIED
    assert verify(after, before).dropped_trials
    assert verify(after, before)


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("float[8] y", "y = Div(zero, zero)"),
        ("float[8] y", "y = Log(zero)"),
        ("seq(float[8]) y", "n = Div(zero, zero) y = SequenceConstruct(n)"),
        ("seq(float[8]) y", "y = SequenceEmpty()"),
        ("float[8] zero, int64[1,?] y", "b = Less(zero, zero) y = NonZero(b)"),
        ("", ""),
    ],
)
def test_an_output_that_never_holds_a_number_is_not_verified(outputs, body):
    vacuous = model(f"(float[8] x) => ({outputs})", f"zero = Sub(x, x) {body}")
    assert verify(vacuous, vacuous).outcome is Outcome.NOT_VERIFIED


def test_the_elements_of_a_sequence_must_keep_their_dtype():
    body = "a = Cast<to={}>(x) y = SequenceConstruct(a)"
    before = model("(int8[2] x) => (seq(float[2]) y)", body.format(1))
    after = model("(int8[2] x) => (seq(double[2]) y)", body.format(11))
    assert verify(before, after).outputs[0].detail == "dtype float32 became float64"


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_relative_error_is_a_ratio_of_norms_at_any_scale(scale):
    signature = "(double[2] x) => (double[2] y)"
    before = model(signature, "y = Identity(x)")
    after = model(signature, "y = Mul(x, k)", "double[2] k = {1, 1.25}")
    result = verify(before, after, inputs={"x": [3 * scale, 4 * scale]}, only_inputs=True)
    assert result.outputs[0].relative_error == pytest.approx(0.2)
    assert "relative 0.2\n" in str(result)


def test_models_with_other_inputs_are_not_verified():
    after = model("(float[8] x, float[8] w) => (float[8] y)", "y = Add(x, w)")
    assert verify(model(UNARY, "y = Neg(x)"), after).outcome is Outcome.NOT_VERIFIED


def test_an_undefined_cast_counts_only_if_it_reaches_an_output():
    signature, constants = (
        "(int64[2] x) => (int64[2] y)",
        "float[2] c = {0, 9}, bool[2] m = {%d, 0}",
    )
    body = "l = Log(c) i = Cast<to=7>(l) y = Where(m, x, i)"
    discarded, kept = (model(signature, body, constants % flag) for flag in (1, 0))
    assert verify(discarded, discarded)
    assert "-inf" in verify(kept, kept).reason


def noise(body):
    return model("(float16[8] x) => (float16[8] y)", f"{body} y = Add(x, r)")


def test_both_sides_get_the_same_draws_even_if_one_draws_wide():
    narrow = noise("r = RandomUniform<dtype=10, shape=[8]>()")
    wide = noise("w = RandomUniform<dtype=1, shape=[8]>() r = Cast<to=10>(w)")
    assert verify(narrow, narrow)
    assert verify(narrow, wide)
    assert verify(wide, narrow)


def test_draws_are_shared_inside_a_branch():
    branch = "b () => (float16[8] d) { d = RandomNormalLike(x) }"
    body = f"c = Constant<value=bool{{1}}>() r = If<then_branch={branch}, else_branch={branch}>(c)"
    assert verify(noise(body), noise(body))


def test_merged_repeated_or_altered_draws_are_no_pass():
    once = noise("a = RandomNormalLike(x) r = Sub(a, a)")
    twice = noise("a = RandomNormalLike(x) b = RandomNormalLike(x) r = Sub(a, b)")
    assert not verify(twice, once)
    assert not verify(once, twice)
    assert not verify(noise("r = RandomNormalLike(x)"), noise("r = RandomNormalLike<mean=5.0>(x)"))


def test_the_seed_fixes_the_result():
    pair = chain("float", "bfloat16", "float"), chain("float", "float")
    first, again, other = (verify(*pair, seed=seed, edge_values=False) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": {"xx": (0, 1)}}, "Did you mean 'x'"),
        ({"ranges": {"x": (1, 0)}}, "--range 'x'"),
        ({"dims": {"m": 1}}, "names no dimension"),
        ({"dims": {"n": 2**40}}, "over the limit"),
        ({"atol": math.nan}, "--atol"),
        ({"seed": -1}, "--seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    identity = chain("float", "float", shape="[n]")
    with pytest.raises(InputError, match=message):
        verify(identity, identity, **options)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Softmax<axis=0>(t)", "Softmax<axis=1>(t)"),
        ("Gemm(t, x)", "Gemm<transB=1>(t, x)"),
        ("Elu<alpha=1.0>(t)", "Elu<alpha=2.0>(t)"),
        ("Sub(t, x)", "Sub(x, t)"),
    ],
)
def test_models_that_share_work_still_differ_where_they_do(old, new, monkeypatch):
    monkeypatch.setattr("egraph.numerics.memo._GENERATION_BYTES", 1)
    signature = "(float16[128, 128] x) => (float16[128, 128] y)"
    before, after = (model(signature, f"t = MatMul(x, x) y = {call}") for call in (old, new))
    assert verify(before, before, edge_values=False)
    assert verify(before, after, edge_values=False).outcome is Outcome.DIFFERENT
