"""Every rule alone has no counterexample, and has one once any of its guards is gone."""

import warnings
from contextlib import suppress
from dataclasses import replace

import pytest

import egraph
from egraph.lang import DType, Tensor, equality, has_dtype, op
from egraph.rules import FAMILIES
from egraph.rules.language import rules_of

#: The guards, by rule and position, that the samples give no counterexample for. Most only spare
#: work. The others have a test of their own, with their family.
UNWITNESSED = {
    0: """widen carry narrow merge-casts op-as-reshape transpose-after-op transpose-after-reduction
        absorb-first-transpose absorb-second-transpose cancel-requantization cast-as-select
        cast-as-f32-comparison divide-before-quantize index-as-count swap-choices
        count-as-select quantize-before-pad""",
    1: """drop-identity-cast share-cast cast-after-concat cast-before-layout relu-as-maximum
        clamp-as-extrema prelu-as-select cancel-requantization divide-before-quantize
        neg-as-product equal-as-ordering inf-as-comparison index-as-count
        or-as-and xor-as-equal swap-choices rescale-after-choice conv-on-patches
        quantize-before-pad reduce-other-axis slice-as-rows slice-before-reshape
        slice-before-transpose""",
    2: """nonzero-of-truth count-as-select convert-before-layout convert-after-layout
        rescale-after-extremum rescale-after-choice""",
    4: "rescale-after-choice",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_rule_fires_and_has_no_counterexample(family):
    checks = egraph.check_rules(FAMILIES[family])
    assert checks
    assert [str(check) for check in checks if not check.passed] == []


def guards():
    rules = {rule.name: rule for family in FAMILIES.values() for rule in rules_of(family)[::-1]}
    for rule in rules.values():
        for position, guard in enumerate(rule.guards):
            # What a target lacks or prices never makes a rule true.
            is_of_target = guard.function.__name__ in ("_lacks", "_prices_shapes")
            if not is_of_target and rule.name not in UNWITNESSED.get(position, "").split():
                yield pytest.param(rule, position, id=f"{rule.name}-{position}")


@pytest.mark.parametrize(("rule", "position"), list(guards()))
def test_each_guard_is_needed(rule, position):
    unguarded = replace(rule, guards=rule.guards[:position] + rule.guards[position + 1 :])
    # A guard may also give the rule a variable.
    with suppress(egraph.InputError), warnings.catch_warnings(action="ignore"):
        (check,) = egraph.check_rules(lambda: [unguarded])
        assert check.counterexample


def test_finds_the_value_that_an_unsound_rule_changes():
    def careless(x: Tensor, mid: DType, out: DType):
        yield equality("careless", x.cast(mid).cast(out), x.cast(out))

    (check,) = egraph.check_rules(careless)
    assert not check.passed
    assert "Cast(" in check.counterexample.first + check.counterexample.second
    assert check.counterexample.inputs


def test_tells_sound_from_unsound_ill_typed_and_idle():
    def twice(x: Tensor):
        for kind in ("neg", "abs", "conv"):
            yield equality(kind, op(kind, op(kind, x)), x)
        yield equality("shape", -x.transpose(1, 0), -x)

    neg, absolute, conv, shape = egraph.check_rules(twice)
    assert neg.passed
    assert absolute.counterexample
    assert (conv.fired, conv.passed) == (False, False)
    assert "ill-typed" in str(shape)


@pytest.mark.parametrize(("dtype", "holds"), [("integer", True), ("f32", False), ("f16", False)])
def test_floats_neither_associate_nor_distribute(dtype, holds):
    def ring(x: Tensor, p: Tensor, q: Tensor):
        yield equality("associate", (x + p) + q, x + (p + q), has_dtype(x, dtype))
        yield equality("distribute", x * (p + q), x * p + x * q, has_dtype(x, dtype))
        yield equality("factor", x * p + x * q, x * (p + q), has_dtype(x, dtype))

    checks = egraph.check_rules(ring)
    assert [(check.fired, check.passed) for check in checks] == 3 * [(True, holds)]
