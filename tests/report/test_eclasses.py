import json
from math import inf
from xml.etree import ElementTree

import pytest

import egraph
from benchmarks.folders import BUNDLED
from tests.formats.onnx.graphs import model_of
from tests.support import ORT, pipeline

MODEL = "x:bf16[2,3] | Exp | transpose 1,0 | Sin"


def by_label(eclass):
    return {each.label: each for each in eclass.alternatives}


def test_an_eclass_has_its_alternatives_with_their_costs_and_faults():
    eclass = egraph.saturate(pipeline(MODEL), ORT).eclass("y", cost=lambda node: 7)
    found = by_label(eclass)
    assert (eclass.name, str(eclass.dtype), eclass.shape) == ("y", "bf16", (3, 2))
    assert (found["Cast to bf16"].cost, found["Sin"].cost) == (7, None)
    assert found["Sin"].illegal.startswith("No kernel for bf16 -> bf16. The target accepts: f32")
    (wide,) = found["Cast to bf16"].operands
    assert by_label(wide)["Sin"].node.origin == "sin#3"
    assert not any(each.chosen for each in eclass.alternatives)
    assert "f32[3,2], a form of 'y'" in str(eclass)


def test_an_infinite_cost_and_an_operand_without_a_legal_form_are_faults():
    space = egraph.saturate(pipeline(MODEL), ORT)
    found = by_label(space.eclass("y", cost=lambda node: inf if node.op == "Sin" else 1))
    assert found["Cast to bf16"].illegal.endswith("has no legal form.")
    (wide,) = found["Cast to bf16"].operands
    assert by_label(wide)["Sin"].illegal == "The cost model rules it out."


@pytest.mark.parametrize(
    ("name", "target", "numerics"),
    [
        ("resnet_bf16.onnx", ORT, "relaxed"),
        ("gpt2_fp16.onnx", ORT, "runtime"),
        ("distilbert_sdpa.onnx", "onnxruntime-webgpu", "runtime"),
        ("torchmlir_llama_bf16.mlir", "TOSA-1.0+INT+FP+bf16", "exact"),
    ],
)
def test_all_that_a_result_explains_is_the_chosen_node_of_its_eclass(name, target, numerics):
    result = egraph.optimize(BUNDLED / name, target, numerics)
    explained = list({(e.kind, e.source, e.target): e for e in result.explain()}.values())
    assert explained
    for each in explained:
        first, *others = result.eclass(each.node.result).alternatives
        assert (first.chosen, first.node.op, first.illegal) == (True, each.node.op.name, "")
        assert first.on_host or each.kind != "fallback"
        assert not any(other.chosen for other in others)


def test_an_op_outside_the_egraph_is_its_only_alternative():
    space = egraph.saturate(pipeline("x:f32 | Exp | Bernoulli"), "any")
    (only,) = space.eclass("y").alternatives
    assert (only.label, only.cost) == ("Bernoulli, left as it is", 1024 + 32)
    assert only.operands[0].name == "exp#1"


def test_a_name_that_is_unknown_or_gone_says_so():
    model = model_of("""(float[1] x) => (float[1] result) <float[1] c = {1}> {
        minus = Neg(c)
        plus = Neg(minus)
        result = Add(x, plus)
    }""")
    space = egraph.saturate(model, "any")
    with pytest.raises(egraph.InputError, match="Did you mean 'result'"):
        space.eclass("reslt")
    with pytest.raises(egraph.InputError, match="'minus' is not in the e-graph"):
        space.eclass("minus")


def test_a_name_is_only_text_in_the_picture():
    graph, name = egraph.GraphBuilder(), "<script>&\x1b"
    space = egraph.saturate(graph.build(y=graph.input(name, "bf16", [4]).op("Exp")), ORT)
    picture = ElementTree.fromstring(space.eclass("y")._repr_svg_())
    assert {element.tag.partition("}")[2] for element in picture.iter()} == {
        *("svg", "rect", "g", "text", "path")
    }
    assert "<script>&\\x1b" in list(picture.itertext())
    assert "\x1b" not in str(space.eclass(name))


def test_the_json_has_shapes_permutations_and_names():
    document = json.loads(egraph.saturate(pipeline(MODEL), ORT).to_json())
    assert {"x", "Transpose perm=[1,0]"} <= {node["op"] for node in document["nodes"].values()}
    (root,) = document["root_eclasses"]
    assert document["class_data"][root] == {"type": "bf16", "name": "y", "shape": "bf16[3,2]"}


def test_a_transpose_is_found_under_any_of_its_formats_names():
    torch = pytest.importorskip("torch")

    class Flip(torch.nn.Module):
        def forward(self, x):
            return x.transpose(0, 1).exp()

    result = egraph.optimize(torch.export.export(Flip(), (torch.ones(2, 3),)), "any")
    (transpose,) = result.explain()
    first = result.eclass(transpose.node.result).alternatives[0]
    assert (first.chosen, first.node.attributes["perm"]) == (True, (1, 0))
