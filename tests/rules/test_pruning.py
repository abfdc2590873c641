"""Guards that keep a rule from matching where it has nothing to add."""

import pytest

import egraph
from tests.support import custom_target, pipeline


@pytest.mark.parametrize(
    ("rule", "family", "text"),
    [
        ("merge-casts", "chains", "x:f16 | cast f32 | cast f16"),
        ("share-cast", "chains", "x:f32 | cast f16"),
        ("route-cast", "routes", "x:f16 | cast f32 | Exp | cast f64"),
    ],
)
def test_the_rule_stays_idle(rule, family, text):
    assert egraph.saturate(pipeline(text), rules=[family]).rules[rule].matches == 0


def test_only_the_pair_that_is_missing_is_routed(tmp_path):
    target = custom_target(tmp_path, 'deny = ["cast"]\nsignatures = ["f16 -> bf16"]')
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "i8", [4]).cast("bf16"), z=-graph.input("h", "f16", [4]))
    assert egraph.saturate(model, target, rules=["routes"]).rules["route-cast"].matches == 0
