import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import egglog.bindings
import onnx
import onnx_ir
import pytest

import egraph
from egraph import extract
from egraph.lang import Tensor, equality, op
from egraph.saturation import engine
from tests.support import ORT, count, optimized, pipeline, spelled

TWO_OPS = "x:bf16[8,8] | Exp | transpose 1,0 | Sin"


def test_the_model_comes_back_as_it_came_in_and_the_callers_is_untouched(tmp_path):
    proto = pipeline(TWO_OPS)
    original = proto.SerializeToString()
    onnx.save(proto, tmp_path / "model.onnx")
    assert isinstance(egraph.optimize(proto, ORT).model, onnx.ModelProto)
    assert isinstance(egraph.optimize(onnx_ir.from_proto(proto), ORT).model, onnx_ir.Model)
    assert isinstance(egraph.optimize(tmp_path / "model.onnx", ORT).model, onnx_ir.Model)
    assert proto.SerializeToString() == original


@pytest.mark.parametrize("cost", ["traffic", "casts", lambda node: 1 + len(node.operands)])
def test_the_cost_is_that_of_the_model_written_and_meets_its_bound(cost):
    result = egraph.optimize(pipeline(TWO_OPS), ORT, cost=cost)
    assert result.optimal
    assert result.cost == result.lower_bound == egraph.score(result.model, ORT, cost)
    assert result.score("traffic") == egraph.score(result.model, ORT)


def test_a_legal_input_with_nothing_to_gain_is_unchanged():
    model = pipeline("x:f32[8,8] | Exp | cast f16 | transpose 1,0")
    result = egraph.optimize(model, ORT)
    assert not result.changed
    assert result.model.SerializeToString() == model.SerializeToString()


def test_one_space_serves_several_targets():
    space = egraph.saturate(pipeline("x:bf16 | Exp"), ["any", ORT])
    assert spelled(space.extract(target="any")) == "x | Exp"
    assert spelled(space.extract(target=ORT.upper())) == "x | cast f32 | Exp | cast bf16"
    with pytest.raises(egraph.InputError, match="several targets"):
        space.extract()
    with pytest.raises(egraph.InputError, match="not for ethos-u55"):
        space.extract(target="ethos-u55")


def test_an_illegal_node_stays_out_whatever_it_costs():
    result = egraph.optimize(
        pipeline("x:bf16 | Exp"), ORT, cost=lambda node: 9 * (node.kind == "cast")
    )
    assert count(result, "cast") == 2


@pytest.mark.parametrize("cost", [math.nan, -1, None, "1"])
def test_a_cost_that_is_no_number_from_zero_up_is_refused(cost):
    with pytest.raises(egraph.InputError, match="the cost model gave"):
        egraph.optimize(pipeline(TWO_OPS), ORT, cost=lambda node: cost)


def test_a_space_says_what_its_rules_did():
    space = egraph.saturate(pipeline(TWO_OPS), ORT)
    assert space.stop_reason == "saturated"
    assert space.node_count >= space.class_count > 4
    assert space.rules["widen"].matches > 0
    assert space.rules["widen"].seconds > 0 == space.rules["cancel-requantization"].seconds
    assert space.rules["cancel-requantization"].matches == 0


def test_the_exported_json_has_the_same_optimum():
    space = egraph.saturate(pipeline(TWO_OPS), ORT)
    text = space.to_json()
    assert json.loads(text)["root_eclasses"]
    assert extract.solve(extract.from_json(text).problem).cost == space.extract().cost


@pytest.mark.parametrize("model", [pipeline(TWO_OPS), "examples/models/llama_bf16.onnx"])
def test_egglog_runs_the_exported_program_to_the_same_size(model):
    space = egraph.saturate(model, ORT)
    fresh = egglog.bindings.EGraph()
    *_, sizes = fresh.run_program(*fresh.parse_program(space.to_egg() + "(print-size)"))
    assert dict(sizes.sizes)["elements"] == space.class_count - len(space.terms.tuples)


def test_the_exported_program_reads_like_the_model():
    lines = egraph.saturate(pipeline("x:bf16[2,3] | Exp | transpose 1,0"), ORT).to_egg().split("\n")
    exp = '(Apply1 (op-of "Exp: bf16 -> bf16 [2, 3]") (tensor-of "x"))'
    assert f'(union (tensor-of "exp_1") {exp})' in lines
    assert '(set (elements (tensor-of "x")) $bf16)' in lines


def test_a_result_does_not_depend_on_the_models_before_it():
    model = "examples/models/torchmlir_gpt2_fp16.mlir"
    with ThreadPoolExecutor(1) as fresh:
        alone = fresh.submit(lambda: egraph.optimize(model, "TOSA-1.0+FP", allow_lossy=True).model)
    egraph.optimize("examples/models/llama_bf16.onnx", ORT)
    assert egraph.optimize(model, "TOSA-1.0+FP", allow_lossy=True).model == alone.result()


def test_families_can_be_left_out_or_selected():
    chain = "x:f16[4,4] | cast f32 | transpose 1,0 | cast f16 | transpose 1,0 | Exp"
    assert optimized(chain) == "x | Exp"
    assert optimized(chain, rules=["-layout"]).count("transpose") == 2
    assert optimized(chain, rules=["chains"]).count("cast") == 2
    with pytest.raises(egraph.InputError, match="Did you mean 'layout'"):
        egraph.optimize(pipeline(chain), rules=["-layot"])


def test_a_rule_of_the_users_joins_ours():
    def double_negation(x: Tensor):
        yield equality("double-negation", op("neg", op("neg", x)), x)

    assert optimized("x:bf16 | Neg | Neg | Exp", ORT, rules=[double_negation]).count("Neg") == 0


def test_a_budget_stops_saturation_and_the_summary_says_so(monkeypatch):
    monkeypatch.setattr(engine, "MAX_ITERATIONS", 1)
    result = egraph.optimize(pipeline(TWO_OPS + " | Exp | transpose 1,0"), ORT)
    assert (result.stop_reason, result.cost) == ("iteration limit", result.lower_bound)
    assert (result.optimal, result.timed_out) == (False, False)
    assert "among the programs explored" in str(result)
    assert egraph.check(result.model, ORT).ok


def test_rules_that_would_never_end_are_stopped():
    model = pipeline("x:bool[4] | cast f16 | cast bf16 | cast i8")
    result = egraph.optimize(model, "TOSA-1.0+INT+FP+bf16", rules=["-chains"])
    assert result.space.stop_reason == "node limit"


def test_a_step_that_would_pass_the_node_limit_many_times_over_is_not_taken():
    draw, graph = random.Random(0), egraph.GraphBuilder()
    values = [graph.input("x", "bf16", [2] * 6)]
    for _ in range(100):
        values.append(values[-1].transpose(*draw.sample(range(6), 6)) + draw.choice(values[-8:]))
    space = egraph.saturate(graph.build(y=values[-1]), ORT)
    assert space.stop_reason == "node limit"
    assert space.node_count < 3 * (engine.NODES_PER_VALUE * 200 + engine.SPARE_NODES)


def test_a_time_out_still_gives_a_legal_program():
    result = egraph.optimize(pipeline(TWO_OPS), ORT, time_limit=1e-9)
    assert egraph.check(result.model, ORT).ok
    assert (result.optimal, result.timed_out) == (False, True)
    assert result.lower_bound <= egraph.optimize(pipeline(TWO_OPS), ORT).cost <= result.cost


def test_a_deep_graph_needs_no_deep_recursion():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "bf16", [4])
    for _ in range(1500):
        x = x.op("Sin")
    result = egraph.optimize(graph.build(y=x), ORT)
    assert (result.optimal, count(result, "cast")) == (True, 3000)


def test_a_wide_concat_saturates():
    graph = egraph.GraphBuilder()
    parts = [graph.input(f"x{n}", "bf16", [4, 4]).op("Sin").transpose(1, 0) for n in range(60)]
    result = egraph.optimize(graph.build(y=graph.op("Concat", *parts, axis=0).transpose(1, 0)), ORT)
    assert (result.space.stop_reason, count(result, "transpose")) == ("saturated", 0)


def test_names_stay_with_rewritten_ops():
    model = pipeline(TWO_OPS)
    for node in model.graph.node:
        node.metadata_props.add(key="scope", value=node.name)
    nodes = egraph.optimize(model, ORT).model.graph.node
    assert {node.name for node in model.graph.node} <= {node.name for node in nodes}
    assert [nodes[end].metadata_props[0].value for end in (0, -1)] == ["exp#1", "sin#3"]
