"""Every variant that is claimed for an op gives what the claim says, on edge values."""

import numpy as np
import pytest

import egraph
from egraph import formats
from egraph.ir import NUMERIC, DType
from egraph.ir.edit import between_casts
from egraph.numerics.analysis import analyse
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.evaluator import evaluate_node
from egraph.numerics.samples import edge_members
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, variants
from tests.oracle import assert_same_bits
from tests.support import pipeline

_SIZE = 4096


class Case:
    """The last node of a model, on inputs in a range."""

    def __init__(self, model, bounds=None):
        self.program = formats.read(model)
        self.graph = self.program.graphs[0]
        self.node = self.graph.nodes[-1]
        given = {x: ValueSet.between(x.dtype, *bounds) for x in self.graph.inputs if bounds}
        self.sets = analyse([self.graph], given, lambda _: True)

    def variants(self, *, is_lacking=True):
        found = variants(self.node, self.sets, NUMERIC, is_lacking=is_lacking)
        return [variant for variant in found if self.node.op.admits(variant.signature)]

    def result_dtypes(self, **options):
        return {str(variant.signature.results[0]) for variant in self.variants(**options)}

    def run(self, nodes, arrays):
        arrays = dict(arrays)
        for node in nodes:
            operands = [v and (v.load() if v.load else arrays[v]) for v in node.operands]
            arrays |= zip(node.results, evaluate_node(node, operands, self.program), strict=True)
        return arrays

    def check(self):
        generator = np.random.default_rng(0)
        arrays = {}
        for x in self.graph.inputs:
            edges = np.array(edge_members(self.sets[x]), object)
            arrays[x] = generator.choice(edges, x.shape).astype(_exact(x.dtype))
            arrays[x] = arrays[x].astype(numpy_dtype(x.dtype))
        arrays = self.run(self.graph.nodes, arrays)
        result, mode = self.node.result, self.program.cast_mode
        found = self.variants()
        assert found
        for signature, fidelity in found:
            nodes, version = between_casts(self.program, self.node, signature)
            computed = self.run(nodes[: nodes.index(version) + 1], arrays)[version.result]
            other = version.result.dtype
            if fidelity is not Fidelity.NARROWER:
                assert_same_bits(convert(computed, other, result.dtype, mode), arrays[result])
            if fidelity is not Fidelity.WIDER:
                assert_same_bits(computed, convert(arrays[result], result.dtype, other, mode))


def _exact(dtype):
    return np.float64 if dtype.is_float else np.uint64 if dtype is DType.U64 else np.int64


def binary(op, dtype, widened_from=None, **attributes):
    graph = egraph.GraphBuilder()
    a, b = (graph.input(name, widened_from or dtype, [_SIZE]) for name in "ab")
    if widened_from:
        a, b = a.cast(dtype), b.cast(dtype)
    return graph.build(y=a.op(op, b, **attributes))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "i8", "u16", "i32"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max", "Less", "Equal"])
def test_binary_ops(op, dtype):
    Case(binary(op, dtype)).check()


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
@pytest.mark.parametrize("op", ["Add", "Mul", "Div", "Min"])
def test_ops_that_the_model_widened(op, narrow):
    Case(binary(op, "f32", narrow)).check()


@pytest.mark.parametrize(
    ("op", "dtype", "bounds"),
    [
        ("Add", "i64", (-100, 100)),
        ("Mul", "i32", (-5000, 5000)),
        ("Mul", "i64", (-200, 0)),
        ("Div", "i32", (1, 2**31 - 1)),
        ("Mod", "i16", (1, 30_000)),
    ],
)
def test_integer_ops_in_a_range(op, dtype, bounds):
    Case(binary(op, dtype), bounds).check()


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("x:i8[4096] | Neg", None),
        ("x:i8[4096] | Abs", None),
        ("x:i8[4096] | Div -3", None),
        ("x:f32[4096] | Neg", (0, 1)),
        ("x:bf16[4096] | Sqrt", None),
        ("x:bf16[4096] | Mul 1", None),
        ("x:f16[4096] | Exp", None),
        ("x:u8[4096] | BitShift 3,direction='LEFT'", None),
        ("x:i32[64,64] | ReduceSum [1]", (0, 30)),
        ("x:i32[64,64] | Clip 0,100", None),
        ("x:i32[64,64] | Pad [1,1,1,1],1000", (0, 9)),
    ],
)
def test_unary_ops(text, bounds):
    Case(pipeline(text), bounds).check()


def test_an_op_whose_bits_are_not_fixed_widens_only_if_it_is_lacking():
    case = Case(pipeline("x:f16 | Exp"))
    assert (case.result_dtypes(), case.result_dtypes(is_lacking=False)) == ({"f32"}, set())


def test_a_sum_of_mixed_signs_never_runs_in_a_float():
    graph = egraph.GraphBuilder()
    terms = graph.input("x", "i8", [4]).cast("i32")
    signed = Case(graph.build(y=terms.op("ReduceSum")))
    assert not any(dtype.startswith(("f", "bf")) for dtype in signed.result_dtypes())
    assert "f32" in Case(pipeline("x:u8[4] | cast i32 | ReduceSum")).result_dtypes()


def test_a_maximum_that_may_be_of_nothing_keeps_its_integer_type():
    case = Case(pipeline("x:i8['n'] | ReduceMax"))
    assert case.result_dtypes(is_lacking=False) == set()


def test_a_product_runs_on_half_floats_only_if_they_hold_its_operands(tmp_path):
    def operand_dtypes(source):
        a, b = "tensor<1x2x2xf32>", f"tensor<1x2x2x{source}>"
        path = tmp_path / "product.mlir"
        path.write_text(f"""func.func @main(%x: {b}) -> {a} {{
          %zp = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
          %w = tosa.cast %x : ({b}) -> {a}
          %y = tosa.matmul %w, %w, %zp, %zp : ({a}, {a}, tensor<1xf32>, tensor<1xf32>) -> {a}
          return %y : {a}
        }}""")
        return {str(v.signature.operands[0]) for v in Case(path).variants(is_lacking=False)}

    assert (operand_dtypes("f16"), operand_dtypes("i16")) == ({"f16"}, set())


def test_a_bound_that_its_dtype_rounds_allows_only_wider_forms():
    case = Case(pipeline("x:f16[4] | Clip 0,1"))
    case.node.attributes = {"low": 0.1, "high": 0.3}
    assert {(str(s.results[0]), fidelity) for s, fidelity in case.variants()} == {
        ("f32", Fidelity.WIDER),
        ("f64", Fidelity.WIDER),
    }


@pytest.mark.parametrize("kind", ["quantize", "dequantize"])
@pytest.mark.parametrize("code", ["i8", "f8e4m3fn"])
def test_the_codes_of_a_quantization_keep_their_dtype(kind, code):
    graph = egraph.GraphBuilder()
    name, source = ("QuantizeLinear", "bf16") if kind == "quantize" else ("DequantizeLinear", code)
    x = graph.input("x", source, [4])
    scale = graph.constant(2, "f32" if kind == "quantize" else "bf16")
    case = Case(graph.build(y=x.op(name, scale, graph.constant(0, code))))
    found = variants(case.node, case.sets, NUMERIC, is_lacking=True)
    assert {str(variant.signature.operands[2]) for variant in found} == {code}


def test_a_signed_shift_and_an_op_of_another_meaning_have_no_integer_variants():
    shift = Case(pipeline("x:u8 | BitShift 3,direction='RIGHT'"))
    for value in (*shift.node.reads(), shift.node.result):
        value.dtype = DType.I8
    assert list(variants(shift.node, shift.sets, NUMERIC, is_lacking=True)) == []
    scaled = Case(binary("Mul", "i8"))
    scaled.node.attributes = {"nonstandard": True}
    assert scaled.variants() == []
