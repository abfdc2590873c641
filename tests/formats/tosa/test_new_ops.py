import json
import re

import numpy as np
import pytest

from egraph.formats.tosa.tensor_types import ELEMENTS
from egraph.ir import KINDS, Graph, Node, Value
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.new_nodes import COMMON, F32, I32, PAIR, assert_computes, uses
from tests.formats.tosa.mlir_tools import opt, read, run, validate
from tests.formats.tosa.models import function

WRITTEN = [
    *COMMON,
    *uses("shift_left shift_right arithmetic_shift_right", "i32", *PAIR),
    *uses("reduce_all", "bool", axes=(1,), keepdims=True),
    *uses("argmax", "f32", axis=1, keepdims=False, result_dtype=I32),
    *uses("matmul", "i8", (1, 2, 3), (1, 3, 2), result_dtype=I32),
    *uses("slice", "f32", axes=(0, 1), starts=(1, 0), ends=(2, -1), steps=(1, 1)),
]
REFUSED = [
    *uses("pad", "f32", (2, 3), (), pads=((0, 1), (2, 0))),
    *uses("div", "f32", *PAIR),
    *uses("sqrt", "f32"),
    *uses("add", "f32", (2, 3), (3,)),
    *uses("add", "f32", *PAIR, (2, 3)),
    *uses("matmul", "f32", (2, 3), (3, 2)),
    *uses("matmul", "f32", (2, 2, 3), (1, 3, 2)),
    *uses("reduce_sum", "f32", axes=(0, 1), keepdims=True),
    *uses("reduce_sum", "f32", axes=(0,), keepdims=False),
    *uses("argmax", "f32", axis=1, keepdims=True, result_dtype=I32),
    *uses("reverse", "f32", axes=(0, 1)),
    *uses("slice", "f32", axes=(1,), starts=(0,), ends=(3,), steps=(2,)),
    *uses("slice", "f32", axes=(1,), starts=(-2,), ends=(3,), steps=(1,)),
    *uses("pad", "f32", pads=((0, 0), (-1, 0))),
    *uses("clamp", "f32", low=2, high=1),
]


def program_for(use, *lines):
    """A function with the operands of `use`, whose one output is there to be replaced."""
    types = [f"{ELEMENTS[x.dtype]}[{','.join(map(str, x.shape))}]" for x in use.operands()]
    arguments = ", ".join(f"%x{at}: {type}" for at, type in enumerate(types))
    sizes = ",".join(map(str, use.expected().shape))
    return read(function(arguments, *lines, f"%y = unknown %x0 -> f64[{sizes}]", "%y"))


@pytest.mark.parametrize("use", WRITTEN, ids=str)
def test_a_new_node_is_valid_and_has_its_plain_meaning(use):
    program = program_for(use)
    graph = use.graph(program)
    text = program.build([graph])
    validate(text, "TOSA-1.0+INT+FP")
    assert_computes(use, run(text, use.arrays())[0])
    again = read(opt(text))
    assert_computes(use, evaluate_graph(again.graphs[0], use.arrays(), (), again)[0])
    if use.kind not in ("identity", "reshape", "transpose", "pad"):
        assert again.graphs[0].nodes[-1].op is graph.nodes[0].op


def test_every_kind_with_an_op_is_tested():
    program = read(function("%x: f32[1]", "%x"))
    assert set(filter(program.op, KINDS)) == {"cast", *(use.kind for use in WRITTEN)}


@pytest.mark.parametrize(
    "use", [*uses("div logical_and", "i8", *PAIR), *uses("neg", "i8 i16")], ids=str
)
def test_an_op_does_not_admit_a_dtype_that_mlir_refuses_or_in_which_it_saturates(use):
    (node,) = use.graph(program_for(use)).nodes
    assert not node.op.admits(node.signature)


@pytest.mark.parametrize("use", REFUSED, ids=str)
def test_a_use_that_tosa_lacks_has_no_op(use):
    assert use.graph(program_for(use)) is None


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [("add", {}, [[8, 9]]), ("pad", {"pads": ((0, 0), (1, 0))}, [[7, 1, 2]])],
)
def test_a_constant_operand_is_written_in_the_rank_that_its_op_needs(kind, attributes, expected):
    program = read(function("%x: i32[1,2]", "%y = abs %x -> i32[?,?]", "%y"))
    main, result = program.graphs[0], Value("y", I32, (None, None))
    operands = [*main.inputs, Value("seven", I32, (), lambda: np.array(7, np.int32))]
    node = Node(program.op_for(kind, operands, result, attributes), operands, [result], attributes)
    text = program.build([Graph(main.inputs, [node], [result])])
    opt(text)
    again = read(text)
    assert evaluate_graph(again.graphs[0], [np.int32([[1, 2]])], (), again)[0].tolist() == expected


@pytest.mark.parametrize("axis", ["{axis = 0 : i32}", "axis(0)"])
def test_a_declared_kernel_is_a_custom_op(axis):
    program = read(function("%x: f32[2]", f"%y = reverse %x {axis} -> f32[2]", "%y"))
    main, result = program.graphs[0], Value("y", F32, (2,))
    settings = {"epsilon": 0.5, "mode": 'a "é"\\\n'}
    attributes = {"nonstandard": True, "settings": tuple(settings.items())}
    node = Node(program.custom_op("my.domain.Fused"), main.inputs * 2, [result], attributes)
    text = opt(program.build([Graph(main.inputs, [node], [result])]))
    validate(text, "TOSA-1.0+FP")
    assert 'tosa.custom %arg0, %arg0 {domain_name = "my.domain",' in text
    escaped = re.search(r'implementation_attrs = "(.*)", operator_name = "Fused"', text)[1]
    assert json.loads(escaped.replace(r"\22", '"').replace("\\\\", "\\")) == settings
    assert read(text).graphs[0].nodes[0].op.name == node.op.name
