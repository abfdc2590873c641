import pytest
import torch

from egraph import formats
from egraph.formats.torch.tensors import to_array
from egraph.ir import KINDS, Graph, Node, Value
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.new_nodes import BOOL, COMMON, F32, I32, I64, PAIR, assert_computes, uses
from tests.formats.torch.programs import calls, export, noise, reloaded, run

CORE = [
    *COMMON,
    *uses("sqrt sinh cosh round relu", "f32"),
    *uses("sign", "i32"),
    *uses("div fmod", "f32", (2, 3), (3,)),
    *uses("mod fmod floor_div", "i32", *PAIR),
    *uses("not_equal less less_equal", "f32", *PAIR, result_dtype=BOOL),
    *uses("is_nan is_inf", "f32", result_dtype=BOOL),
    *uses("clamp", "f32", (2, 3), (), (3,)),
    *uses("argmax argmin", "f32", axis=1, keepdims=True, result_dtype=I64),
    *uses("softmax log_softmax", "f32", axis=0),
    *uses("cumsum", "f32 i32", axis=1),
    *uses("reduce_mean reduce_sum reduce_max", "f32", axes=(0, 1), keepdims=False),
    *uses("matmul", "f32 i32", (2, 3), (3, 2)),
    *uses("gemm", "f32", (2, 3), (3, 4), (4,), transpose_a=False, transpose_b=False),
    *uses("slice", "f32", axes=(1,), starts=(-3,), ends=(3,), steps=(2,)),
    *uses("pad", "f32", pads=((0, 0), (-1, 1))),
]
NOT_CORE = [
    *uses("copysign", "f32", *PAIR),
    *uses("shift_left arithmetic_shift_right", "i32", *PAIR),
    *uses("reduce_all", "bool", axes=(1,), keepdims=False),
    *uses("matmul", "f32", (2, 2, 3), (3,)),
    *uses("gemm", "f32", (2, 3), (4, 3), transpose_a=False, transpose_b=True),
]
REFUSED = [
    *uses("reverse", "u16", axes=(0,)),
    *uses("sign", "f32"),
    *uses("mod floor_div", "f32", *PAIR),
    *uses("shift_right", "i32", *PAIR),
    *uses("add", "f32", *PAIR, (2, 3)),
    *uses("argmax", "f32", axis=1, keepdims=True, result_dtype=I32),
    *uses("matmul", "i8", (2, 3), (3, 2), result_dtype=I32),
    *uses("gemm", "f32", (3, 2), (3, 4), transpose_a=True, transpose_b=False),
    *uses("reduce_prod", "f32", axes=(0, 1), keepdims=True),
    *uses("reduce_sum", "f32", axes=(), keepdims=True),
    *uses("slice", "f32", axes=(1,), starts=(2,), ends=(0,), steps=(-1,)),
    *uses("pad", "f32", (2, 3), (), pads=((0, 1), (2, 0))),
]


@torch.library.custom_op("castopt_test::scaled_sum", mutates_args=())
def scaled_sum(x: torch.Tensor, y: torch.Tensor, factor: float) -> torch.Tensor:
    return (x + y) * factor


scaled_sum.register_fake(lambda x, y, factor: x + y)


def program_for(inputs, result, *, is_core=False):
    """A program with these inputs, whose one output is there to be replaced."""
    exported = export(lambda *_: torch.zeros(result.shape, dtype=result.dtype), *inputs)
    return formats.read(exported.run_decompositions({}) if is_core else exported)


def prepared(use, *, is_core):
    inputs = [torch.tensor(array) for array in use.arrays()]
    return program_for(inputs, torch.tensor(use.expected().copy()), is_core=is_core), inputs


@pytest.mark.parametrize(
    ("use", "is_core"),
    [(use, False) for use in CORE + NOT_CORE] + [(use, True) for use in CORE],
    ids=str,
)
def test_a_new_node_has_its_plain_meaning(use, is_core):
    program, inputs = prepared(use, is_core=is_core)
    graph = use.graph(program)
    built = program.build([graph])
    assert_computes(use, to_array(run(built, *inputs)))
    assert_computes(use, program.evaluate(graph.nodes[0], use.arrays())[0])
    if is_core:
        targets = [node.target for node in built.graph.nodes if node.op == "call_function"]
        assert all(torch.Tag.core in target.tags for target in targets)
    again = formats.read(built)
    assert_computes(use, evaluate_graph(again.graphs[0], use.arrays(), (), again)[0])
    if use.kind != "identity":
        assert again.graphs[0].nodes[0].op is graph.nodes[0].op


@pytest.mark.parametrize(
    ("use", "is_core"),
    [(use, False) for use in REFUSED] + [(use, True) for use in NOT_CORE],
    ids=str,
)
def test_a_use_that_the_dialect_lacks_has_no_op(use, is_core):
    assert use.graph(prepared(use, is_core=is_core)[0]) is None


def test_every_kind_with_an_op_is_tested():
    program = program_for([noise(1)], noise(1))
    tested = {"cast", "gelu", "prelu", *(use.kind for use in CORE + NOT_CORE)}
    assert set(filter(program.op, KINDS)) == tested


def written(program, op, attributes):
    main, result = program.graphs[0], Value("y", F32, (4,))
    node = Node(op(main.inputs, result), main.inputs, [result], attributes)
    return reloaded(program.build([Graph(main.inputs, [node], [result], source=main.source)]))


@pytest.mark.parametrize(
    ("kind", "count", "function"),
    [
        ("gelu", 1, lambda x: x / 2 * (1 + torch.erf(x / 2**0.5))),
        ("prelu", 2, lambda x, slope: torch.where(x > 0, x, x * slope)),
    ],
)
def test_activations_that_the_evaluator_lacks(kind, count, function):
    inputs = [noise(4, seed=seed) for seed in range(count)]
    program = program_for(inputs, inputs[0])
    built = written(program, lambda *sides: program.op_for(kind, *sides, {}), {})
    torch.testing.assert_close(run(built, *inputs), function(*inputs))


def test_a_declared_kernel_is_the_registered_op():
    x, y = noise(4), noise(4, seed=1)
    program = program_for([x, y], x)
    op = program.custom_op("castopt_test.scaled_sum")
    built = written(program, lambda *_: op, {"nonstandard": True, "settings": (("factor", 3.0),)})
    assert calls(built) == ["castopt_test.scaled_sum.default"]
    assert run(built, x, y).equal((x + y) * 3)


@pytest.mark.parametrize("name", ["castopt_test.missing", "com.example.Fused", "aten.relu_"])
def test_a_kernel_that_is_not_registered_or_that_writes_has_no_op(name):
    assert program_for([noise(1)], noise(1)).custom_op(name) is None
