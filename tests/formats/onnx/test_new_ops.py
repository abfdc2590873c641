from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from egraph.formats import read
from egraph.formats.onnx.protos import CODES
from egraph.formats.onnx.table import NEW_OPS
from egraph.ir import KINDS, DType, Node, Value
from egraph.ir.catalogue import Trait
from egraph.ir.dtypes import ONNX_CAST
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.onnx.graphs import checked, function_of, model_of, run

F = np.float32([[0.5, 1.5, 2.5], [4, 0.25, 3]])
SIGNED = F - np.float32(2)
EXTREME = np.float32([-np.inf, -1, 0.05, 7, np.inf])
INTS, UINTS = np.int32([[7, -7, 3], [0, 9, -2]]), np.uint32([[1, 2, 3], [4, 5, 6]])
BOOLS = F > 1
SCALE, ZERO = np.float32(0.5), np.int8(0)
UNARY = "identity relu abs neg sign floor ceil round sin cos sinh cosh tanh erf sigmoid exp gelu"
COMPARISONS = "less less_equal greater greater_equal"
REDUCTIONS = "reduce_max reduce_min reduce_sum reduce_prod reduce_mean"
SLICE = {"axes": (1,), "starts": (0,), "ends": (3,)}
PADS = {"pads": ((1, 0), (0, 2))}
PRODUCT = {"transpose_a": False, "transpose_b": True}
FIRST_OPSETS = {
    **dict.fromkeys(["sign", "sinh", "cosh", "erf", "select", "is_nan", "fill"], 9),
    **dict.fromkeys(["is_inf", "mod", "fmod", "quantize", "dequantize"], 10),
    **dict.fromkeys(["round", "cumsum", "shift_left", "shift_right"], 11),
    **dict.fromkeys(["less_equal", "greater_equal"], 12),
    **dict.fromkeys(["softmax", "log_softmax"], 13),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"], 18),
    "expand": 8,
    "gelu": 20,
}


def uses(kinds, operands, shape=(2, 3), dtype=None, since=7, **attributes):
    dtype = np.dtype(dtype or operands[-1].dtype)
    return [
        (kind, operands, shape, dtype, attributes, max(since, FIRST_OPSETS.get(kind, 7)))
        for kind in kinds.split()
    ]


USES = [
    *uses(UNARY, [SIGNED]),
    *uses("sqrt reciprocal log", [F]),
    *uses("add sub mul div pow prelu fmod", [F, SIGNED[0]]),
    *uses("maximum minimum", [F, SIGNED[0]], since=8),
    *uses("maximum", [F, SIGNED]),
    *uses("mod fmod bitwise_and bitwise_or bitwise_xor", [INTS, INTS[0]]),
    *uses("bitwise_not", [INTS]),
    *uses("shift_left shift_right", [UINTS * 9, UINTS]),
    *uses(COMPARISONS, [F, F[0]], dtype=bool),
    *uses("equal", [INTS, INTS[0]], dtype=bool),
    *uses("is_nan is_inf", [EXTREME], (5,), bool),
    *uses("logical_and logical_or logical_xor", [BOOLS, BOOLS[0]]),
    *uses("logical_not", [BOOLS]),
    *uses("select", [BOOLS, F, SIGNED]),
    *uses("cast", [F], dtype=np.float16, mode=ONNX_CAST),
    *[(*use[:4], {"shape": (3, -1)}, 7) for use in uses("reshape", [F], (3, 2))],
    *uses("transpose", [F], (3, 2), perm=(1, 0)),
    *uses("concat", [F, SIGNED, F], (2, 9), axis=1),
    *uses("slice", [F], **SLICE, steps=(1,)),
    *uses("slice", [F], (2, 2), since=10, **SLICE, steps=(2,)),
    *uses("slice", [F], since=10, axes=(1,), starts=(-1,), ends=(-4,), steps=(-1,)),
    *uses("pad", [F], (3, 5), **PADS),
    *uses("pad", [F], (3, 5), **PADS, fill=0.1),
    *uses("pad", [F], (3, 5), **PADS, mode="edge"),
    *uses("pad", [F], (3, 5), since=19, **PADS, mode="wrap"),
    *uses("tile", [F], (4, 3), repeats=(2, 1)),
    *uses("expand", [F], (4, 2, 3)),
    *uses("fill", [], dtype=np.float32, fill=0.1),
    *uses("gather", [F, np.int64([2, 0])], (2, 2), np.float32, axis=1),
    *uses(REDUCTIONS, [F], (2,), axes=(1,), keepdims=False),
    *uses(REDUCTIONS, [F], (1, 1), axes=(0, 1), keepdims=True),
    *uses("argmax argmin", [F], (2,), np.int64, axis=1, keepdims=False),
    *uses("softmax log_softmax cumsum", [F], axis=0),
    *uses("clamp", [EXTREME], (5,), low=0.1, high=6.0),
    *uses("clamp", [EXTREME], (5,), low=0.0),
    *uses("clamp", [EXTREME, SCALE], (5,), since=11),
    *uses("matmul", [F, F.T], (2, 2)),
    *uses("gemm", [F, SIGNED], (2, 2), since=11, **PRODUCT),
    *uses("gemm", [F, SIGNED, F[0, :2]], (2, 2), **PRODUCT),
    *uses("quantize", [F, SCALE, ZERO]),
    *uses("quantize", [F, F[0], np.int8([0, 1, 2])], since=13, axis=1),
    *uses("dequantize", [INTS.astype(np.int8), SCALE]),
    *uses("shape", [F], (2,), np.int64),
    *uses("size", [F], (), np.int64),
]


def program_for(operands, shape, dtype, opset):
    """A model with these inputs and this output, whose one node is there to be replaced."""

    def info(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    inputs = [info(f"x{i}", x.dtype, x.shape) for i, x in enumerate(operands)]
    node = helper.make_node("Unknown", [], ["y"], domain="local")
    graph = helper.make_graph([node], "main", inputs, [info("y", np.dtype(dtype), shape)])
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    program = read(helper.make_model(graph, opset_imports=imports, ir_version=10))
    program.graphs[0].outputs[0].shape = shape
    return program, program.graphs[0]


@pytest.mark.parametrize(("kind", "operands", "shape", "dtype", "attributes", "since"), USES)
def test_a_new_node_is_written_from_the_first_opset_with_its_meaning(
    kind, operands, shape, dtype, attributes, since
):
    for opset in (7, 8, 9, 10, 11, 12, 13, 17, 18, 19, 20, 23):
        program, graph = program_for(operands, shape, dtype, opset)
        op = program.op_for(kind, graph.inputs, graph.outputs[0], attributes)
        assert (op is not None) == (opset >= since), opset
        if op is None:
            continue
        graph = replace(graph, nodes=[Node(op, graph.inputs, graph.outputs, attributes)])
        model = checked(program.build([graph]))
        (again,) = read(model).graphs[0].nodes
        assert again.op is op
        assert op.kind is KINDS[kind]
        assert "nonstandard" not in again.attributes
        arrays = [np.asarray(x) for x in operands]
        (expected,) = evaluate_graph(graph, arrays, (), program)
        (found,) = run(model, **{f"x{i}": x for i, x in enumerate(arrays)})
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_every_kind_with_an_op_is_tried():
    assert {use[0] for use in USES} == set(NEW_OPS)
    elementwise = {name for name, kind in KINDS.items() if Trait.ELEMENTWISE in kind.traits}
    assert elementwise - set(NEW_OPS) == {
        *("not_equal", "floor_div", "rsqrt", "copysign", "arithmetic_shift_right"),
        *("leaky_relu", "float_function", "fixed_function"),
    }


@pytest.mark.parametrize(
    ("kind", "operands", "shape", "dtype", "attributes", "opset"),
    [
        *uses("not_equal", [F, F], dtype=bool, since=21),
        *uses("mod", [F, F], since=21),
        *uses("add", [F, INTS], since=21),
        *uses("add", [F], since=21),
        *uses("add maximum", [F, F, F], since=21),
        *uses("add", [F, F], since=21, nonstandard=True),
        *uses("matmul", [F, F.T], (2, 2), since=21, accumulator=DType.F32),
        *uses("prelu", [F[0], F], since=21),
        *uses("clamp", [F, F, F], since=21),
        *uses("clamp", [F.astype(np.float64)], since=10, low=0.1, high=1.0),
        *uses("gemm", [F[None], F], (1, 2, 2), since=21, **PRODUCT),
        *uses("gemm", [F[:1], F, F[:, :2]], (2, 2), since=21, **PRODUCT),
        *uses("reduce_sum", [F], since=21, axes=(), keepdims=False),
        *uses("slice", [F], (2, 0), since=21, axes=(1,), starts=(-9,), ends=(-9,), steps=(-1,)),
        *uses("expand", [F], ("n", 2, 3), since=21),
        *uses("quantize", [F, SCALE], dtype=np.int8, since=21),
        *uses("shape", [F], (1,), np.int64, since=21, axes=(1,)),
        *uses("shift_left", [UINTS, UINTS], since=28),
    ],
)
def test_a_use_without_the_plain_meaning_gets_no_op(
    kind, operands, shape, dtype, attributes, opset
):
    program, graph = program_for(operands, shape, dtype, opset)
    assert program.op_for(kind, graph.inputs, graph.outputs[0], attributes) is None


@pytest.mark.parametrize("in_function", [False, True])
def test_a_declared_kernel_is_written_with_its_settings_and_its_import(in_function):
    body = "{ y = local.F(x) }" if in_function else "{ y = Neg(x) }"
    function = function_of("F (x) => (y) { y = Neg(x) }") if in_function else ""
    model = model_of(f"(float[2,3] x) => (float[2,3] y) {body}", functions=function)
    del model.opset_import[1]
    program = read(model)
    *others, graph = program.graphs
    op = program.custom_op("com.microsoft.QuickGelu")
    assert op is program.custom_op("com.microsoft.QuickGelu")
    node = Node(
        op, graph.inputs, graph.outputs, {"nonstandard": True, "settings": (("alpha", 3.0),)}
    )
    graph = replace(graph, nodes=[node])
    model = checked(program.build([*others, graph]))
    expected = SIGNED / (1 + np.exp(-3 * SIGNED))
    np.testing.assert_allclose(run(model, x=SIGNED)[0], expected, rtol=1e-4)
    np.testing.assert_allclose(evaluate_graph(graph, [SIGNED], (), program)[0], expected, rtol=1e-4)


def test_the_result_of_an_unknown_kernel_is_annotated():
    program = read(model_of("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    (graph,) = program.graphs
    fused = Value("fused", DType.F32, (2,))
    nodes = [
        Node(
            program.custom_op("my.domain.Fma"), [*graph.inputs] * 3, [fused], {"nonstandard": True}
        ),
        Node(program.op("neg"), [fused], graph.outputs),
    ]
    model = checked(program.build([replace(graph, nodes=nodes)]))
    assert (model.graph.node[0].domain, model.graph.node[0].op_type) == ("my.domain", "Fma")
    assert helper.make_opsetid("my.domain", 1) in model.opset_import
    assert [info.type.tensor_type.elem_type for info in model.graph.value_info] == [
        CODES[DType.F32]
    ]
