"""Every rule alone has no counterexample, and has one once any of its guards is gone."""

from dataclasses import replace

import pytest
from egglog import RewriteOrRule

import egraph
from egraph.lang import Tensor, apply, equality, i64, is_kind, operands, rewrite
from rules import FAMILIES
from rules.program import equates, rules_of

#: The guards, by rule and position, that have no counterexample among the samples. Each has a test
#: of its own, in `test_pruning.py` or with its family.
UNWITNESSED = {
    "merge-casts": [1],
    "share-cast": [1],
    "merge-transposes": [2],
    "route-cast": [1],
    "cast-before-layout": [2],
    "drop-identity-cast": [2],
    "cancel-requantization": [3],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_rule_fires_and_has_no_counterexample(family):
    checks = egraph.check_rules(FAMILIES[family])
    assert checks
    assert [str(check) for check in checks if not check.passed] == []


def guards():
    for family in FAMILIES.values():
        for rule in rules_of(family):
            if equates(rule):
                for position in range(1, len(rule.decl.body)):
                    yield pytest.param(rule, position, id=f"{rule.decl.name}-{position}")


@pytest.mark.parametrize(("rule", "position"), list(guards()))
def test_each_guard_is_needed(rule, position):
    body = rule.decl.body[:position] + rule.decl.body[position + 1 :]
    unguarded = RewriteOrRule(rule.__egg_decls__, replace(rule.decl, body=body))
    try:
        (check,) = egraph.check_rules(lambda: [unguarded])
        is_needed = check.counterexample is not None
    except egraph.InputError:
        # The guard was a table that gives the rule a variable, so egglog rejects the rule.
        is_needed = True
    assert is_needed != (position in UNWITNESSED.get(rule.decl.name, ()))


def test_finds_the_value_that_an_unsound_rule_changes():
    def careless(x: Tensor, mid: i64, out: i64):
        yield rewrite(x.cast(mid).cast(out)).to(x.cast(out))

    (check,) = egraph.check_rules(careless)
    assert not check.passed
    assert "Cast(" in check.counterexample.first + check.counterexample.second
    assert check.counterexample.inputs


def test_tells_sound_from_unsound_and_idle():
    def twice(x: Tensor, op: i64, d: i64):
        once = apply(op, d, operands(x))
        for kind in ("neg", "abs", "tanh"):
            yield equality(kind, apply(op, d, operands(once)), x, is_kind(op, kind))

    neg, absolute, tanh = egraph.check_rules(twice)
    assert neg.passed
    assert absolute.counterexample
    assert (tanh.fired, tanh.passed) == (False, False)
