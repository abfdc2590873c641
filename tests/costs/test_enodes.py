"""What a cost function is told of each node."""

import pytest

import egraph
from benchmarks.folders import BUNDLED
from tests.support import ORT, pipeline, spelled


def seen_in(model, target, **options):
    seen = []
    egraph.optimize(model, target, cost=lambda node: seen.append(node) or 1, **options)
    return seen


def test_attributes_follow_the_layout_and_the_origin_stays():
    model = pipeline("x:f32[2,3,4] | transpose 2,0,1 | Softmax axis=0 | transpose 1,2,0")
    seen = seen_in(model, "any", numerics="relaxed")
    softmaxes = {(node.attributes["axis"], node.origin) for node in seen if node.op == "Softmax"}
    assert softmaxes == {(0, "softmax#2"), (2, "softmax#2")}
    assert {"perm": (2, 0, 1)} in [node.attributes for node in seen]


@pytest.mark.parametrize(
    ("name", "target", "strides"),
    [
        ("resnet_bf16.onnx", ORT, "strides"),
        ("torchmlir_mobilenetv2_fp16.mlir", "any", "stride"),
    ],
)
def test_attributes_include_the_formats_own(name, target, strides):
    convolutions = [node for node in seen_in(BUNDLED / name, target) if node.kind == "conv"]
    assert {node.attributes[strides] for node in convolutions} == {(1, 1), (2, 2)}
    assert all(node.origin for node in convolutions)


def test_attributes_include_the_arguments_of_a_pytorch_call():
    torch = pytest.importorskip("torch")
    program = torch.export.export(torch.nn.Conv2d(1, 1, 3, stride=2), (torch.ones(1, 1, 8, 8),))
    (node,) = {node for node in seen_in(program, "any") if node.kind == "conv"}
    assert (node.attributes["stride"], node.origin) == ((2, 2), "conv2d")


@pytest.mark.parametrize("named", [True, False])
def test_equal_ops_can_be_priced_apart_by_their_origin(named):
    model = pipeline("x:f16 | cast f32 | Relu | cast f16 | Exp | cast f32 | Relu | cast f16")
    for node in () if named else model.graph.node:
        node.name = ""
    second = model.graph.node[5]

    def cost(node):
        return 1 + 9 * (node.origin == (second.name or second.output[0]) and node.dtype == "f16")

    result = egraph.optimize(model, "any", cost=cost)
    assert spelled(result) == "x | Relu | Exp | cast f32 | Relu | cast f16"
    assert result.cost == result.lower_bound == 5
