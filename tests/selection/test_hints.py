import re

import pytest

import egraph
from tests.support import custom_target
from tests.verification.models import model

TOSA = "TOSA-1.0+INT+FP"
POSITIONS = "s = Shape(x) n = Gather(s, one) r = Range(zero, n, one)"
CONSTANTS = "int64 zero = {0}, int64 one = {1}, int64 three = {3}"


@pytest.fixture
def target(tmp_path):
    wide = 'deny = ["div", "exp", "add"]\ndtypes = ["i64", "u64", "f64"]'
    return custom_target(tmp_path, wide, 'deny = ["sin"]')


def refusal(proto, target, **options):
    with pytest.raises(egraph.NoLegalProgramError) as error:
        egraph.optimize(proto, target, **options)
    return str(error.value)


def options_in(message):
    return re.findall(r"--[a-z-]+", message)


def test_a_hint_names_just_the_dimension_whose_range_helps(target):
    inputs = "(int64[batch,seq] x) => (int64[seq] y)"
    proto = model(inputs, f"{POSITIONS} y = Div(r, three)", CONSTANTS)
    message = refusal(proto, target)
    assert "bound the size 'seq' with --range" in message
    assert "--io-dtype" not in message
    summary = egraph.optimize(proto, target, ranges={"seq": (1, 512)}).summary()
    assert summary.assumptions == ["the size 'seq' lies in 1:512"]


def test_a_hint_names_just_the_input_that_helps(target):
    proto = model(
        "(int64[n] x, int64[n] z) => (int64[n] y)", "t = Div(x, three) y = Mul(t, z)", CONSTANTS
    )
    message = refusal(proto, target)
    assert "bound 'x' with --range" in message
    assert "with --io-dtype 'x=i32';" in message
    for options in ({"ranges": {"x": (0, 99)}}, {"io_dtypes": {"x": "i32"}}, {"allow_lossy": True}):
        assert egraph.optimize(proto, target, **options).changed


def test_a_narrower_output_is_named_where_it_lets_an_op_round_sooner(target):
    proto = model("(double[2] x) => (double[2] y)", "y = Add(x, x)")
    assert "--io-dtype 'x=f32', --io-dtype 'y=f32'" in refusal(proto, target)
    assert egraph.optimize(proto, target, io_dtypes={"x": "f32", "y": "f32"}).changed


@pytest.mark.parametrize(("op", "options"), [("Sin", []), ("Exp", ["--allow-lossy"])])
def test_no_option_is_named_that_cannot_help(target, op, options):
    proto = model("(double[n] x) => (double[n] y)", f"y = {op}(x)")
    assert options_in(refusal(proto, target)) == options


@pytest.mark.parametrize(
    ("signature", "body", "what"),
    [
        ("(float[n] x) => (int32[1] y)", "s = Shape(x) y = Cast<to=6>(s)", "the result of Shape"),
        ("(float[4] x) => (int64[1] y)", "y = ArgMax(x)", "the result of ArgMax"),
        (
            "(float[4] x, int32[2] s) => (float[?,?] y)",
            "t = Cast<to=7>(s) y = Reshape(x, t)",
            "operand 1 of Reshape",
        ),
    ],
)
def test_no_option_is_named_where_onnx_demands_i64(signature, body, what):
    message = refusal(model(signature, body), TOSA)
    assert f"ONNX itself demands i64 for {what}." in message
    assert not options_in(message)


def test_a_long_table_of_positions_needs_no_option(target):
    table = ", ".join(map(str, range(2048)))
    body = "s = Shape(x) t = Slice(table, start, s) y = Div(t, three)"
    constants = f"{CONSTANTS}, int64[1] start = {{0}}, int64[2048] table = {{{table}}}"
    assert egraph.optimize(model("(float[n] x) => (int64[n] y)", body, constants), target).changed
