"""An extractor of the user's: what it sees, what it may state, and what is checked."""

import json
from dataclasses import replace

import numpy as np
import pytest

import egraph
from egraph import extract
from tests.support import ORT, count, pipeline, spelled

ROUND_TRIP = "x:f16[2,3] | cast f32 | cast f16 | Exp"
WEBGPU = "onnxruntime-webgpu"


def stalling():
    """`Mod` has no kernel on the device."""
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [4]).op("Exp")
    return graph.build(y=graph.op("MatMul", graph.op("Mod", x, x, fmod=1), x))


def problem_of(model, target):
    seen = []
    egraph.optimize(model, target, extractor=lambda p: seen.append(p) or extract.solve(p))
    return seen[0]


def test_an_extractor_sees_typed_nodes_and_classes():
    problem = problem_of(pipeline("x:bf16[2,3] | transpose 1,0 | Exp"), ORT)
    ops = [(at, node) for at, node in enumerate(problem.nodes) if node]
    assert {node.op for _, node in ops} == {"Cast", "Exp", "Transpose"}
    for at, node in ops:
        assert node.results == (problem.tensors[problem.node_class[at]],)
        assert node.operands == tuple(problem.tensors[c] for c in problem.node_children[at])
        assert node.origin == "exp#2" or node.op != "Exp"
    assert problem.names[problem.roots[0]] == "y"


def test_copies_between_host_and_device_are_typed_and_exported():
    problem = problem_of(stalling(), WEBGPU)
    chosen = extract.solve(problem).choice.values()
    ops = [problem.nodes[node].op for node in chosen if problem.nodes[node]]
    assert ops == ["Exp", "CopyToHost", "Mod", "CopyToDevice", "MatMul"]
    space = egraph.saturate(stalling(), WEBGPU)
    assert extract.solve(extract.from_json(space.to_json()).problem).cost == space.extract().cost
    homes = {data.get("home") for data in json.loads(space.to_json())["class_data"].values()}
    assert {"host", "device"} <= homes


def test_a_stated_objective_is_reported_and_its_choice_kept_though_the_input_is_cheaper():
    model = pipeline("x:bf16[8,4] | transpose 1,0 | cast f32")

    def wide_transpose(problem):
        costs = [1 + 9 * bool(n and n.dtype == "bf16") for n in problem.nodes]
        return replace(extract.solve(replace(problem, node_cost=costs)), objective="mine")

    result = egraph.optimize(model, "any", extractor=wide_transpose)
    assert spelled(result) == "x | cast f32 | transpose 1,0"
    assert result.score("traffic") > egraph.score(model, "any")
    assert (result.cost, result.lower_bound, result.optimal) == (3, 3, True)


def test_the_schedule_of_a_choice_is_that_of_its_result_with_the_ops_outside_the_egraph():
    model, seen = pipeline("x:bf16 | Exp | cast f32 | Bernoulli"), []

    def extractor(problem):
        solution = extract.solve(problem)
        seen.append(problem.schedule(solution.choice))
        return solution

    steps = egraph.optimize(model, "any", extractor=extractor).schedule()
    assert seen == [steps]
    assert "Bernoulli" in [step.node.op for step in steps]
    assert [step.reads for step in steps[1:]] == [step.writes for step in steps[:-1]]


def test_a_proof_about_other_costs_is_not_reported():
    def fewest_nodes(problem):
        problem.node_cost[:] = [1] * len(problem.node_cost)
        return extract.solve(problem)

    result = egraph.optimize(pipeline("x:bf16 | Exp"), ORT, extractor=fewest_nodes)
    assert (result.optimal, result.lower_bound) == (False, 0)
    assert result.cost == result.score("traffic")


def cyclic(problem):
    """Each class takes a node that reads a class which can read it back."""
    edges = {
        (c, child): n
        for n, c in enumerate(problem.node_class)
        for child in problem.node_children[n]
    }
    cycle = {a: node for (a, b), node in edges.items() if (b, a) in edges}
    return extract.solve(problem).choice | cycle


@pytest.mark.parametrize(
    ("choose", "fault"),
    [
        (cyclic, r"class \d+ \('x', f16\[2,3\]\) is on a cycle"),
        (lambda p: {}, r"class \d+ \('y', f16\[2,3\]\) is needed, but has no node"),
        (lambda p: {p.roots[0]: 10**6}, "has 1000000, which is not the number of a node"),
        (lambda p: {p.roots[0]: -1}, "has -1, which is not"),
        (lambda p: {p.roots[0]: "Exp"}, "has 'Exp', which is not"),
        (lambda p: {p.roots[0]: 0, 0: 0, 1: 0}, "has node 0, which belongs to class"),
        (lambda p: [0], "must return an `extract.Solution`"),
    ],
)
def test_a_choice_that_is_no_program_is_refused(choose, fault):
    with pytest.raises(egraph.InputError, match=fault):
        egraph.optimize(pipeline(ROUND_TRIP), extractor=lambda p: extract.Solution(choose(p), 0))


@pytest.mark.parametrize("given", [None, extract.Solution({}, np.nan, objective="mine")])
def test_what_is_no_solution_is_refused(given):
    with pytest.raises(egraph.InputError, match="extractor"):
        egraph.optimize(pipeline(ROUND_TRIP), extractor=lambda problem: given)


def test_a_choice_may_have_numpys_numbers_and_classes_that_no_root_needs():
    def extractor(problem):
        choice = dict(zip(problem.node_class, range(10**6), strict=False))
        choice |= extract.solve(problem).choice
        return extract.Solution({np.int64(c): np.int64(n) for c, n in choice.items()}, 0)

    assert count(egraph.optimize(pipeline(ROUND_TRIP), "any", extractor=extractor), "cast") == 0
