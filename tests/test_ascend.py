"""The Ascend targets, in all three formats. Each format's own tool runs the result."""

import numpy as np
import onnx
import pytest
import torch

import egraph
from egraph import formats
from egraph.formats.torch.tensors import TORCH_DTYPES, to_array, to_tensor
from egraph.ir import DType
from egraph.numerics.casts import numpy_dtype
from tests.formats.torch import programs
from tests.formats.tosa import mlir_tools
from tests.oracle import run_exactly

CHIPS = ["ascend-910b", "ascend-950"]


class Model:
    """A graph on vectors of one element, such as `x:bf16 | y = exp x | z = cast y f32`.

    The last value is the output. A binary op has the dtype of its operands.
    """

    def __init__(self, text):
        inputs, *steps = text.split(" | ")
        self.inputs = dict(pair.split(":") for pair in inputs.split())
        self.dtypes = dict(self.inputs)
        self.steps = []
        for name, _, op, *operands in map(str.split, steps):
            self.dtypes[name] = operands.pop() if op == "cast" else self.dtypes[operands[0]]
            self.steps.append((name, op, operands))
        self.output = self.steps[-1][0]

    def optimize(self, target, numerics="exact"):
        """The casts of the legal result, as pairs of dtypes."""
        self.result = egraph.optimize(self.build(), target, numerics).model
        graph = self.read().graphs[0]
        assert egraph.check(self.read(), target).ok
        assert [str(value.dtype) for value in graph.inputs] == list(self.inputs.values())
        assert [str(value.dtype) for value in graph.outputs] == [self.dtypes[self.output]]
        self.kinds = [node.op.kind.name for node in graph.nodes]
        casts = [node for node in graph.nodes if node.op.kind.name == "cast"]
        return [f"{node.reads()[0].dtype}>{node.result.dtype}" for node in casts]

    def read(self):
        return formats.read(self.result)

    def __call__(self, *numbers):
        dtypes = (numpy_dtype(DType.parse(dtype)) for dtype in self.inputs.values())
        arrays = [np.array([n]).astype(dtype) for n, dtype in zip(numbers, dtypes, strict=True)]
        return float(self.run(arrays)[0])


class Onnx(Model):
    def build(self):
        def code(name):
            return onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(DType.parse(self.dtypes[name])))

        def node(name, op, operands):
            attributes = {"cast": {"to": code(name)}, "fmod": {"fmod": 1}}.get(op, {})
            op_type = op.removeprefix("f").title()
            return onnx.helper.make_node(op_type, operands, [name], **attributes)

        *inputs, output = (
            onnx.helper.make_tensor_value_info(name, code(name), [1])
            for name in (*self.inputs, self.output)
        )
        graph = onnx.helper.make_graph([node(*s) for s in self.steps], "main", inputs, [output])
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 22)])

    def run(self, arrays):
        return run_exactly(self.result, dict(zip(self.inputs, arrays, strict=True)))[0]


class Tosa(Model):
    def build(self):
        types = {name: f"tensor<1x{dtype}>" for name, dtype in self.dtypes.items()}
        arguments = ", ".join(f"%{name}: {types[name]}" for name in self.inputs)
        lines = [f"func.func @main({arguments}) -> {types[self.output]} {{"]
        for name, op, operands in self.steps:
            if op == "mul":
                types[shift := f"{name}_shift"] = "tensor<1xi8>"
                zero = f"values = dense<0> : {types[shift]}"
                lines.append(f'%{shift} = "tosa.const"() <{{{zero}}}> : () -> {types[shift]}')
                operands = [*operands, shift]
            names = ", ".join(f"%{operand}" for operand in operands)
            signature = f"({', '.join(map(types.get, operands))}) -> {types[name]}"
            lines.append(f"%{name} = tosa.{op} {names} : {signature}")
        lines += [f"return %{self.output} : {types[self.output]}", "}"]
        return mlir_tools.read("\n".join(lines))

    def read(self):
        return mlir_tools.read(self.result)

    def run(self, arrays):
        return mlir_tools.run(self.result, arrays)[0]


class Torch(Model):
    def build(self):
        dtypes = {name: TORCH_DTYPES[DType.parse(dtype)] for name, dtype in self.dtypes.items()}

        def function(*inputs):
            values = dict(zip(self.inputs, inputs, strict=True))
            for name, op, operands in self.steps:
                tensors = [values[operand] for operand in operands]
                values[name] = (
                    tensors[0].to(dtypes[name]) if op == "cast" else getattr(torch, op)(*tensors)
                )
            return values[self.output]

        return programs.export(function, *(torch.ones(1, dtype=dtypes[n]) for n in self.inputs))

    def run(self, arrays):
        dtypes = map(DType.parse, self.inputs.values())
        return to_array(programs.run(self.result, *map(to_tensor, arrays, dtypes)))


each_format = pytest.mark.parametrize("spelling", [Onnx, Tosa, Torch])
each_chip = pytest.mark.parametrize("chip", CHIPS)


@each_format
@pytest.mark.parametrize(
    ("numerics", "total", "count"), [("exact", 256, 5), ("excess-precision", 258, 3)]
)
def test_rounding_between_promoted_ops(spelling, numerics, total, count):
    model = spelling("x:bf16 k:bf16 | y = add x k | z = add y k")
    assert len(model.optimize("ascend-910b", numerics)) == count
    assert model(256, 1) == total


@pytest.mark.parametrize("spelling", [Onnx, Torch])
def test_an_overflow_between_promoted_ops_stays_unless_precision_may_exceed(spelling):
    model = spelling("x:f16 | y = mul x x | z = sqrt y")
    model.optimize("ascend-910b")
    assert model(300) == np.inf
    model = spelling("x:f16 k:f16 | y = mul x x | z = mul y k")
    model.optimize("ascend-910b", "excess-precision")
    assert model(300, 0.5) == pytest.approx(45000, rel=1e-3)


@each_format
def test_a_run_of_promoted_ops_shares_two_casts_with_excess_precision(spelling):
    model = spelling("x:bf16 | y = log x | z = exp y")
    assert model.optimize("ascend-910b", "excess-precision") == ["bf16>f32", "f32>bf16"]
    assert model(100) == 100


@each_format
@each_chip
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_value_is_widened_once_for_all_its_readers(spelling, chip, dtype):
    model = spelling(f"x:{dtype} | y = mul x x | z = sub y x")
    widening, rounding = f"{dtype}>f32", f"f32>{dtype}"
    assert model.optimize(chip) == [widening, rounding, widening, rounding]
    assert model(3) == 6


@each_format
def test_each_chip_has_its_own_deny_list(spelling):
    model = spelling("x:bf16 | y = log x")
    assert [len(model.optimize(chip)) for chip in CHIPS] == [2, 0]


@each_format
def test_i32_to_f16_goes_through_f32_on_the_950_alone(spelling):
    model = spelling("x:i32 | y = cast x f16")
    assert model.optimize("ascend-910b") == ["i32>f16"]
    assert model.optimize("ascend-950") == ["i32>f32", "f32>f16"]
    assert model(2051) == 2052


@each_format
def test_a_chain_shortens_only_to_a_cast_that_the_chip_has(spelling):
    model = spelling("x:i32 | y = cast x f32 | z = cast y f16")
    assert [len(model.optimize(chip)) for chip in CHIPS] == [1, 2]
    model = spelling("x:f16 | y = cast x f32 | z = cast y bf16")
    assert model.optimize("ascend-910b") == ["f16>f32", "f32>bf16"]


@each_format
def test_a_cast_that_the_tables_do_not_mention_stays_and_is_unchecked(spelling):
    model = spelling("x:i8 | y = cast x bf16")
    assert model.optimize("ascend-910b") == ["i8>bf16"]
    unchecked = egraph.check(model.read(), "ascend-910b").unchecked
    assert [str(group.signature) for group in unchecked] == ["i8 -> bf16"]


@each_format
@each_chip
def test_an_input_that_would_reach_an_output_is_still_copied(spelling, chip):
    model = spelling("x:bf16 | y = cast x f32 | z = cast y bf16")
    assert model.optimize(chip) == []
    assert model.kinds == ["identity"]


# CANN's own tests give an op operands of two dtypes. The three formats spell that with a cast.
UPSTREAM = [
    ("a:f32 b:bf16 | c = cast b f32 | d = add a c | e = cast d bf16", "ascend-910b", 2),
    ("a:bf16 b:bf16 | c = add a b | d = add c c", "ascend-910b", 3),
    ("a:i32 | b = cast a f16", "ascend-950", 2),
]


@each_format
@pytest.mark.parametrize(("text", "chip", "upstream"), UPSTREAM)
def test_no_more_casts_than_upstream(spelling, text, chip, upstream):
    assert len(spelling(text).optimize(chip, "excess-precision")) <= upstream


@pytest.mark.parametrize("spelling", [Onnx, Torch])
def test_no_more_casts_than_upstream_for_mod(spelling):
    model = spelling("a:f16 b:f32 | c = cast a f32 | d = fmod c b | e = cast d f16")
    assert len(model.optimize("ascend-910b", "excess-precision")) <= 2
    assert model(7, 4) == 3


@each_format
def test_a_rounding_that_the_model_wrote_needs_relaxed_numerics_to_go(spelling):
    model = spelling("a:f32 b:bf16 | c = cast b f32 | d = add a c | t = cast d bf16 | e = add t t")
    levels = ("excess-precision", "relaxed")
    assert [len(model.optimize("ascend-910b", level)) for level in levels] == [4, 2]
