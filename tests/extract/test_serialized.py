import json
from math import inf

import pytest

from egraph import extract
from tests.extract.oracle import problem_of, random_problem


def egraph(**node):
    nodes = {"leaf": {"op": "x", "eclass": "main", **node}}
    return json.dumps({"nodes": nodes, "root_eclasses": ["main"]}, indent=1)


def test_what_is_written_reads_back():
    for seed in range(20):
        problem = random_problem(seed, "masked")
        ops = [f'op "{node}"\n' for node in range(len(problem.node_cost))]
        named = extract.from_json(extract.to_json(problem, ops))
        read, number = named.problem, [int(name) for name in named.class_names]
        assert named.ops == ops
        assert read.node_cost == list(problem.node_cost)
        assert [number[owner] for owner in read.node_class] == list(problem.node_class)
        assert [number[root] for root in read.roots] == problem.roots
        children = [tuple(number[child] for child in row) for row in read.node_children]
        assert children == list(problem.node_children)


def test_a_class_without_nodes_stays_unproducible():
    text = extract.to_json(problem_of([(0, (1,), 1)], [0]), ["f"])
    assert extract.producible(extract.from_json(text).problem) == [False, False]


@pytest.mark.parametrize(
    ("node", "cost"),
    [({}, 1), ({"cost": -3}, -3), ({"subsumed": True}, inf), ({"note": "mine", "cost": 0.5}, 0.5)],
)
def test_costs(node, cost):
    assert extract.from_json(egraph(**node)).problem.node_cost == [cost]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(encoding):
    saved = egraph().replace("\n", "\r\n").encode(encoding)
    assert extract.from_json(saved) == extract.from_json(egraph())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: this is not JSON"),
        (egraph()[:-4], "line 10"),
        (b"\x08\x93\xff", "not UTF-8"),
        pytest.param("[" * 1_000_000, "nested", id="deep"),
        ("[]", "must be an object"),
        ('{"nodes": {}}', "'root_eclasses' is missing"),
        ('{"nodes": {}, "root_classes": []}', "Did you mean 'root_eclasses'"),
        ('{"nodes": {"a": {}, "a": {}}}', "'a' is given twice"),
        ('{"nodes": {"a": 1}}', "node 'a': it must be an object"),
        (egraph(costs=2), "line 6: node 'leaf': unknown key 'costs'. Did you mean 'cost'"),
        (egraph(Cost=2), "Did you mean 'cost'"),
        (egraph(cost="2"), "line 6: node 'leaf': 'cost' must be a number"),
        (egraph(cost=True), "'cost' must be a number"),
        (egraph(cost=float("nan")), "'cost' is nan"),
        (egraph(cost=-inf), "'cost' is -inf"),
        (egraph(children=["lef"]), "'lef', which is no node. Did you mean 'leaf'"),
        (egraph(children=[0]), "must hold node names"),
        (egraph(eclass="mains"), "line 8: 'root_eclasses' names 'main', which is no class. Did"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(extract.FormatError, match=message):
        extract.from_json(text)
