import pytest

import egraph
from egraph.lang import Tensor, computed, equality, has_dtype, op
from tests.support import pipeline


@computed
def is_large(shape):
    return shape[0] > 100


@computed
def nothing(x):
    return None


def mine(x: Tensor):
    twice = op("neg", op("neg", x))
    yield equality("fires", twice, x)
    yield equality("absent", op("abs", op("abs", x)), op("abs", x))
    yield equality("typed", twice, x, has_dtype(x, "integer"))
    yield equality("sized", twice, x, has_dtype(x, "float"), is_large(x.shape))
    yield equality("empty", twice, nothing(x))


@pytest.mark.parametrize(
    ("rule", "failed", "guard", "words"),
    [
        ("fires", None, None, "fired, on "),
        ("absent", "pattern", None, "its pattern matches nothing."),
        ("typed", "guard", 1, "guard 1 of 1 fails"),
        ("sized", "guard", 2, "guard 2 of 2, `is_large`, fails"),
        ("empty", "right side", None, "it gives no tensor"),
        ("merge-transposes", "pattern", None, "matches nothing"),
    ],
)
def test_a_miss_is_put_down_to_the_pattern_a_guard_or_the_right_side(rule, failed, guard, words):
    miss = egraph.saturate(pipeline("x:f32 | Neg | Neg | Exp"), "any", rules=[mine]).why_not(rule)
    assert (miss.failed, miss.guard) == (failed, guard)
    assert words in str(miss)


def test_a_rule_that_ran_out_of_time_is_not_blamed():
    space = egraph.saturate(pipeline("x:f32 | Neg | Neg"), "any", rules=[mine], time_limit=1e-9)
    assert space.why_not("sized").failed == "guard"
    chain = pipeline("x:f32[2,3] | transpose 1,0 | Exp | Sin | transpose 1,0")
    assert (
        egraph.saturate(chain, "any", time_limit=1e-9).why_not("merge-transposes").failed
        == "budget"
    )


def test_every_rule_of_ours_has_an_answer_and_an_unknown_one_is_named():
    space = egraph.saturate(pipeline("x:bf16[2,3] | Exp | transpose 1,0 | Relu"), "onnxruntime-cpu")
    assert {space.why_not(rule).failed for rule in space.rules} >= {None, "pattern", "guard"}
    with pytest.raises(egraph.InputError, match="Did you mean 'widen'"):
        space.why_not("widn")
