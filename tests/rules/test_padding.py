"""Dequantize, pad, quantize is a pad of integers, which transposes cross, in every format."""

import numpy as np
import pytest

import egraph
from tests.formats.tosa.mlir_tools import read, run, same_bits, validate
from tests.formats.tosa.models import function, rescale
from tests.support import ORT, optimized

PADS = [1, 0, 2, 3]


def converted(x, name, dtype="i8", scale=0.1):
    return x.op(name, x.graph.constant(scale, "f32"), x.graph.constant(3, dtype))


def padded(x, fill, dtype="i8"):
    wide = converted(x, "DequantizeLinear", dtype).op("Pad", PADS, x.graph.constant(fill, "f32"))
    return converted(wide, "QuantizeLinear", dtype)


def on_the_runtime(model, x):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("target", [None, "any", ORT])
@pytest.mark.parametrize(("fill", "code"), [(1.3, 16), (0, 3), (1e9, 127), (-np.inf, -128)])
def test_in_onnx(target, fill, code):
    graph = egraph.GraphBuilder()
    model = graph.build(
        y=padded(graph.input("x", "i8", [16, 16]).transpose(1, 0), fill).transpose(1, 0)
    )
    output = egraph.optimize(model, target).model
    assert [node.op_type for node in output.graph.node] == ["Pad"]
    x = np.arange(-128, 128, dtype=np.int8).reshape(16, 16)
    assert on_the_runtime(output, x)[0, 0] == code
    assert np.array_equal(on_the_runtime(output, x), on_the_runtime(model, x))


def test_a_fill_of_nan_stays():
    graph = egraph.GraphBuilder()
    model = graph.build(y=padded(graph.input("x", "i8", [4, 4]), np.nan))
    assert optimized(model) == "x | DequantizeLinear | Pad | QuantizeLinear"


@pytest.mark.parametrize(("dtype", "changes"), [("u8", True), ("i8", False)])
def test_between_other_conversions_the_runtime_keeps_its_kernels(dtype, changes):
    graph = egraph.GraphBuilder()
    first = converted(graph.input("x", "f32", [4, 4]).op("Sigmoid"), "QuantizeLinear", dtype)
    last = converted(padded(first, 1.3, dtype), "DequantizeLinear", dtype).op("Sigmoid")
    model = graph.build(y=converted(last, "QuantizeLinear", dtype))
    result, x = egraph.optimize(model, ORT), np.linspace(-3, 3, 16, dtype=np.float32).reshape(4, 4)
    assert result.changed == changes
    assert np.array_equal(on_the_runtime(result.model, x), on_the_runtime(model, x))


@pytest.mark.parametrize("target", ["TOSA-1.0+INT", "ethos-u85"])
def test_in_tosa(target):
    swap = "{perms = array<i32: 1, 0>}"
    text = function(
        "%x: i8[16,16]",
        *(
            "%m = const 1073741824 -> i32[1]",
            "%up = const 26 -> i8[1]",
            "%down = const 34 -> i8[1]",
        ),
        *("%z = const 3 -> i8[1]", "%z32 = const 0 -> i32[1]", "%fill = const 210 -> i32[1]"),
        "%pads = shape 1, 2, 0, 3",
        f"%t = transpose %x {swap} -> i8[16,16]",
        f"%w = rescale %t, %m, %up, %z, %z32 {rescale()} -> i32[16,16]",
        "%p = pad %w, %pads, %fill -> i32[19,19]",
        f"%q = rescale %p, %m, %down, %z32, %z {rescale()} -> i8[19,19]",
        f"%y = transpose %q {swap} -> i8[19,19]",
        "%y",
    )
    output = egraph.optimize(read(text), target, cost="traffic").model
    validate(output, target)
    assert [node.op.name for node in read(output).graphs[0].nodes] == ["pad"]
    x = [np.arange(-128, 128, dtype=np.int8).reshape(16, 16)]
    assert same_bits(*run(output, x), *run(text, x))


def test_in_pytorch():
    torch = pytest.importorskip("torch")
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    ops, scale = torch.ops.quantized_decomposed, (0.1, 3, -128, 127, torch.int8)

    class Model(torch.nn.Module):
        def forward(self, x):
            wide = torch.nn.functional.pad(ops.dequantize_per_tensor(x.T, *scale), PADS, value=1.3)
            return ops.quantize_per_tensor(wide, *scale).T.abs().sum(0)

    x = torch.arange(-128, 128, dtype=torch.int8).reshape(16, 16)
    result = egraph.optimize(torch.export.export(Model(), (x,)), "any")
    kinds = [node.op.kind.name for node in result.graphs[0].nodes]
    assert kinds[0] == "pad"
    assert not {"quantize", "dequantize", "transpose"} & {*kinds}
    assert torch.equal(result.model.module()(x), Model()(x))

    class Annotated(torch.nn.Module):
        def forward(self, x):
            wide = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *scale), *scale)
            codes = ops.quantize_per_tensor(torch.nn.functional.pad(wide, PADS), *scale)
            return ops.dequantize_per_tensor(codes, *scale)

    assert not egraph.optimize(torch.export.export(Annotated(), (x.float(),)), "any").changed
