import numpy as np
import pytest

import egraph
from egraph import formats
from tests.support import ORT, count, custom_target, optimized


class Quantized:
    def __init__(self):
        self.graph = egraph.GraphBuilder()

    def convert(self, name, x, scale=0.1, scale_dtype="f32", **axis):
        zero = self.graph.constant(np.full(np.shape(scale), 3), "i8")
        return x.op(name, self.graph.constant(scale, scale_dtype), zero, **axis)

    def down(self, x, *scale, **options):
        return self.convert("QuantizeLinear", x, *scale, **options)

    def up(self, x, *scale, **options):
        return self.convert("DequantizeLinear", x, *scale, **options)


@pytest.fixture
def q():
    return Quantized()


def test_requantizing_across_a_transpose_cancels(q):
    x = q.graph.input("x", "i8", [8, 8])
    assert optimized(q.graph.build(y=q.down(q.up(x).transpose(1, 0)))) == "x | transpose 1,0"


@pytest.mark.parametrize(("first", "second", "dtype"), [(0.1, 0.2, "f32"), (1000, 1000, "f16")])
def test_requantizing_stays_if_any_integer_would_change(q, first, second, dtype):
    x = q.graph.input("x", "i8", [8])
    model = q.graph.build(y=q.down(q.up(x, first, dtype), second, dtype))
    assert optimized(model) == "x | DequantizeLinear | QuantizeLinear"


def test_quantizing_and_dequantizing_never_cancels(q):
    x = q.graph.input("x", "f32", [8])
    assert optimized(q.graph.build(y=q.up(q.down(x)))) == "x | QuantizeLinear | DequantizeLinear"


def test_a_layout_op_runs_on_the_integers(q):
    x = q.graph.input("x", "i8", [64, 64])
    model = q.graph.build(y=q.up(x).op("Slice", [0], [8]).transpose(1, 0))
    assert optimized(model) == "x | Slice | transpose 1,0 | DequantizeLinear"


def test_the_channel_axis_follows_a_transpose(q):
    x = q.graph.input("x", "i8", [3, 64])
    model = q.graph.build(y=q.up(x, [0.1, 0.2, 0.3], axis=0).transpose(1, 0))
    assert optimized(model) == "x | transpose 1,0 | DequantizeLinear"
    assert egraph.verify(model, egraph.optimize(model, "any").model).passed


def test_a_pattern_that_the_runtime_fuses_stays_whole(q):
    a, b = (q.graph.input(name, "i8", [64, 64]) for name in "ab")
    model = q.graph.build(y=q.down(q.up(a.transpose(1, 0)) + q.up(b.transpose(1, 0))))
    assert not egraph.optimize(model, ORT).changed
    assert count(egraph.optimize(model, "any"), "transpose") == 1


def test_a_pad_with_zeros_stays_on_the_floats(q):
    x = q.graph.input("x", "i8", [64])
    model = q.graph.build(y=q.up(x).op("Pad", [64, 64]))
    assert optimized(model) == "x | DequantizeLinear | Pad"


def test_a_decomposed_cast_before_a_quantize_is_computed_once(q, tmp_path):
    target = custom_target(tmp_path, 'deny = ["cast"]\nsignatures = ["bool -> f32"]', extends=ORT)
    number = q.graph.input("x", "bool", [4]).cast("f32")
    result = egraph.optimize(q.graph.build(y=number, z=q.down(number)), target)
    assert [node.output[0] for node in result.model.graph.node] == ["y", "z"]


def test_requantizing_to_another_integer_type_stays(q):
    half = q.graph.constant(0.5, "f32")
    same, other = (
        q.graph.input(dtype, dtype, [4]).op("DequantizeLinear", half).op("QuantizeLinear", half)
        for dtype in ("u8", "i8")
    )
    program = formats.read(q.graph.build(same=same, other=other))
    # ONNX has an op for each integer type, which another format need not.
    nodes = program.graphs[0].nodes
    nodes[2].op = nodes[0].op
    assert count(egraph.optimize(program, "any"), "quantize") == 1
