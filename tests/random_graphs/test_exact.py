"""On any graph and any target, the result is legal, valid, no costlier, and has the same bits."""

import os
from collections import Counter
from functools import partial

import onnx
import pytest

import egraph
from egraph.errors import NoLegalProgramError
from egraph.rules import FAMILIES
from egraph.rules.language import rules_of
from egraph.targets.legality import check
from tests.oracle import UndefinedError, assert_same_bits, run_exactly
from tests.random_graphs.cases import Gaps, cases, for_each

EXPANDING = ("expansion", "halves", "logic", "padding", "reshaping")


def optimized(case):
    """The result, or None if the target has no program for a model that is not legal itself."""
    try:
        return egraph.optimize(case.model, case.target, "exact")
    except NoLegalProgramError:
        assert not is_legal(case.model, case)
        return None


def is_legal(model, case):
    if isinstance(case.gaps, Gaps):
        return not case.gaps.hit_by(model)
    legality = check(model, case.target)
    return legality.ok and not legality.widened


def holds_its_promises(tally, graphs_by_rule, case):
    untouched = case.model.SerializeToString()
    result = optimized(case)
    assert case.model.SerializeToString() == untouched
    if result is None:
        tally["refused"] += 1
        return
    graphs_by_rule.update({name: rule.matches > 0 for name, rule in result.space.rules.items()})
    onnx.checker.check_model(result.model, full_check=True)
    assert is_legal(result.model, case)
    assert result.model.graph.input == case.model.graph.input
    assert [x.name for x in result.model.graph.output] == [x.name for x in case.model.graph.output]
    if is_legal(case.model, case):
        assert result.cost <= egraph.score(case.model, target=case.target)

    if result.space.prepared.evaluated:
        # The one stated exception: constants that the target cannot compute have NumPy's last bits.
        assert "NumPy's rounding" in result.summary().assumptions[0]
        tally["evaluated"] += 1
        return

    compared = False
    for feeds in case.feeds():
        try:
            expected = run_exactly(case.model, feeds, strict=True)
        except UndefinedError:
            continue
        assert_same_bits(run_exactly(result.model, feeds), expected)
        compared = True
    changed = result.model.graph.node != case.model.graph.node
    tally["undefined" if not compared else "rewritten" if changed else "unchanged"] += 1


def run(count, seed):
    tally, graphs_by_rule = Counter(), Counter()
    for_each(cases(), count, partial(holds_its_promises, tally, graphs_by_rule), start=seed)
    print(dict(tally), dict(graphs_by_rule))
    # These need TOSA, or a target that lacks one given op, and have tests of their own.
    expansions = {rule.name for name in EXPANDING for rule in rules_of(FAMILIES[name])}
    idle = {name for name, graphs in graphs_by_rule.items() if not graphs}
    assert idle <= {*expansions, "rescale-after-extremum", "rescale-after-choice"}
    assert tally["rewritten"] > count / 3


def test_a_short_run():
    run(120, seed=0)


@pytest.mark.slow
def test_a_long_run():
    run(int(os.environ.get("CASTOPT_GRAPHS", 20_000)), int(os.environ.get("CASTOPT_SEED", 1)))


def test_verify_agrees():
    """It takes a narrow cast through f32 where the oracle rounds once, and tries other edges."""
    tally = Counter()

    def agrees(case):
        if result := optimized(case):
            verification = egraph.verify(case.model, result.model)
            assert verification.outcome != "different", str(verification)
            tally[verification.passed] += 1

    for_each(cases(), 20, agrees, start=2)
    assert tally[True] >= 10
