"""Ops and signatures, written briefly."""

from egraph.ir import KINDS, DType, Op, Signature


def op(name, kind, slots="T -> T", version=0):
    dialect, _, name = name.partition(".")
    operands, results = (tuple(w.strip("_") for w in side.split()) for side in slots.split("->"))
    return Op(dialect, name, KINDS[kind], version, operands, results)


def signature(text, accumulator=None):
    operands, results = (
        tuple(None if word == "_" else DType.parse(word) for word in side.split())
        for side in text.split("->")
    )
    return Signature(operands, results, accumulator and DType.parse(accumulator))


def verdict(target, op, text, accumulator=None):
    return target.judge(op, signature(text, accumulator)).value


ONNX_ADD = op("onnx.Add", "add", version=18)
ONNX_CAST = op("onnx.Cast", "cast", "A -> T", version=18)
ONNX_LESS = op("onnx.Less", "less", "T T -> B", version=18)
ONNX_MATMUL = op("onnx.MatMul", "matmul", version=18)
ONNX_SOFTMAX = op("onnx.Softmax", "softmax", version=18)
ONNX_WHERE = op("onnx.Where", "select", "B T T -> T", version=18)
ATEN_ADD = op("aten.add.Tensor", "add")
TOSA_ADD = op("tosa.add", "add")
TOSA_CAST = op("tosa.cast", "cast", "A -> T")
TOSA_CONV = op("tosa.conv2d", "conv", "A B T A B -> T")
