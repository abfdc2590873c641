import pytest

import egraph
from egraph.lang import Tensor, equality, op
from tests.formats.onnx.graphs import model_of
from tests.support import custom_target, optimized, pipeline


@pytest.fixture
def target(tmp_path):
    return custom_target(
        tmp_path, 'deny = ["exp", "add", "transpose"]\ndtypes = ["f64", "i64", "u64"]'
    )


def test_the_refusal_names_the_op_its_dtypes_what_is_accepted_and_the_way_out(target):
    with pytest.raises(egraph.NoLegalProgramError) as refusal:
        egraph.optimize(pipeline("x:f64 | Exp"), target)
    for part in ("Exp on f64 -> f64", "'exp#1'", "accepts", "f32", "--allow-lossy"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "change"), [("x:f64 | Exp", "f64 as f32"), ("x:i64 | Add 1", "i64 as i32")]
)
def test_the_least_harmful_step_is_taken_and_named(target, text, change):
    result = egraph.optimize(pipeline(text), target, allow_lossy=True)
    assert [step.change for step in result.summary().lossy_steps] == [change]
    assert change in str(result)


def test_no_step_is_taken_where_an_exact_form_exists(target):
    model = pipeline("x:f64[4,4] | Exp | transpose 1,0 | Sin")
    result = egraph.optimize(model, target, allow_lossy=True)
    assert [step.op for step in result.summary().lossy_steps] == ["Exp"]


def test_no_step_is_taken_for_an_op_that_no_output_needs(target):
    model = model_of("(double[4] x) => (double[4] y) { unread = Exp(x) y = Sin(x) }")
    assert egraph.optimize(model, target, allow_lossy=True).summary().lossy_steps == []


def test_no_step_is_taken_for_an_op_that_a_users_rule_removes(target):
    def careless(x: Tensor):
        yield equality("no-exp", op("exp", x), x)

    model = pipeline("x:f64 | Exp | Sin")
    result = egraph.optimize(model, target, allow_lossy=True, rules=[careless])
    assert result.summary().lossy_steps == []


def test_no_step_is_taken_to_save_cost(target):
    chain = "cast f64 | Sin | cast f32"
    assert optimized(f"x:f32 | {chain}", target, allow_lossy=True) == f"x | {chain}"
