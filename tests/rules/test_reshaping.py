"""Each rule gives a form that Vela runs faster. MLIR runs both forms to the same bits."""

import numpy as np
import pytest

import egraph
from tests.formats.tosa.mlir_tools import read, run, same_bits, validate
from tests.formats.tosa.quantized_functions import Chain


def optimum(chain, target="ethos-u85"):
    text = str(chain)
    output = egraph.optimize(read(text), target, cost=target).model
    validate(output, target)
    graph = read(output).graphs[0]
    inputs = [np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)]
    assert same_bits(*run(output, inputs), *run(text, inputs))
    return graph.nodes


def only(nodes, name):
    (node,) = (node for node in nodes if node.op.name == name)
    return node


@pytest.mark.parametrize(
    "image",
    [lambda: Chain(2, 16, 24, 3), lambda: Chain(1, 3, 16, 24).transpose(0, 2, 3, 1)],
    ids=["NHWC", "NCHW"],
)
def test_a_convolution_on_patches_loses_its_stride(image):
    nodes = optimum(image().conv(8, 4))
    assert only(nodes, "conv2d").attributes["stride"] == (1, 1)
    assert only(nodes, "transpose").attributes["perm"] == (1, 0, 2)


def test_a_batch_of_planes_keeps_its_patches_apart():
    nodes = optimum(Chain(2, 3, 8, 8).transpose(0, 2, 3, 1).conv(8, 4))
    assert only(nodes, "conv2d").result.shape == (1, 1, 8, 8)


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_a_maximum_leaves_the_last_axis(target):
    nodes = optimum(Chain(1, 4, 49, 49).reduce("reduce_max", 3), target)
    reduction = only(nodes, "reduce_max")
    assert reduction.attributes["axes"] != (len(reduction.result.shape) - 1,)


def test_a_sum_over_an_image_moves_to_the_last_axis():
    reduction = only(optimum(Chain(1, 32, 32, 64).reduce("reduce_sum", 1)), "reduce_sum")
    assert reduction.attributes["axes"] == (len(reduction.result.shape) - 1,)


def test_a_slice_of_packed_heads_comes_before_their_transpose():
    packed = Chain(1, 64, 192).reshape(1, 64, 3, 4, 16).transpose(2, 0, 3, 1, 4)
    nodes = optimum(packed.slice(0, 1, 1).reshape(4, 64, 16))
    assert [n.op.name for n in nodes if n.op.name != "reshape"] == ["slice", "transpose"]
    assert np.prod(only(nodes, "slice").result.shape[:-3]) == 1


def test_reshapes_cancel_across_a_table():
    nodes = optimum(Chain(64, 32).reshape(1, 8, 8, 32).table().reshape(64, 32))
    assert [node.op.name for node in nodes] == ["table"]


def test_none_of_them_runs_where_only_bytes_count():
    space = egraph.saturate(read(str(Chain(1, 16, 24, 3).conv(8, 4))), "TOSA-1.0+INT")
    assert space.rules["conv-on-patches"].matches == 0
