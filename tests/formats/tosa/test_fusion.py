"""Vela runs rescale, op, rescale as one step, but only while the pattern is whole and unshared."""

import numpy as np
import pytest

import egraph
from egraph.numerics.casts import numpy_dtype
from tests.formats.tosa.mlir_tools import read, run, same_bits, validate
from tests.formats.tosa.models import function, rescale

CONSTANTS = [
    "%m = const 1073741824 -> i32[1]",
    "%up = const 30 -> i8[1]",
    "%down = const 36 -> i8[1]",
    "%z8 = const 0 -> i8[1]",
    "%z32 = const 0 -> i32[1]",
]
PATTERN = ["rescale", "rescale", "mul", "rescale"]

pytestmark = pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])


def widened(result, operand, shape):
    return f"{result} = rescale {operand}, %m, %up, %z8, %z32 {rescale()} -> i32[{shape}]"


def narrowed_product(result, a, b, shape):
    return [
        f"{result}p = mul {a}, {b}, %z8 -> i32[{shape}]",
        f"{result} = rescale {result}p, %m, %down, %z32, %z8 {rescale()} -> i8[{shape}]",
    ]


def product(result, a, b, shape, b_shape=None):
    return [
        widened(f"{result}a", a, shape),
        widened(f"{result}b", b, b_shape or shape),
        *narrowed_product(result, f"{result}a", f"{result}b", shape),
    ]


def ops_left(target, arguments, *lines):
    """In order, once MLIR has validated the optimum and run it to the same bits."""
    text = function(arguments, *CONSTANTS, *lines)
    output = egraph.optimize(read(text), target, cost=target if "ethos" in target else None).model
    validate(output, target)
    graph, random = read(output).graphs[0], np.random.default_rng(0)
    inputs = [random.integers(-128, 128, x.shape, numpy_dtype(x.dtype)) for x in graph.inputs]
    assert same_bits(*run(output, inputs), *run(text, inputs))
    return [node.op.name for node in graph.nodes]


def test_a_constant_keeps_its_rescale(target):
    model = (
        "%x: i8[4,8]",
        "%c = const 37 -> i8[1,1]",
        *product("%y", "%x", "%c", "4,8", "1,1"),
        "%y",
    )
    assert ops_left(target, *model) == PATTERN
    assert ops_left("TOSA-1.0+INT", *model).count("rescale") == 2


def test_a_constant_keeps_its_rescale_ahead_of_a_reshape(target):
    left = ops_left(
        target,
        "%x: i8[4,8]",
        "%c = const 37 -> i8[1]",
        "%n = shape 1, 1",
        widened("%a", "%x", "4,8"),
        widened("%w", "%c", "1"),
        "%b = reshape %w, %n -> i32[1,1]",
        *narrowed_product("%y", "%a", "%b", "4,8"),
        "%y",
    )
    assert left == PATTERN


def test_two_patterns_do_not_share_an_equal_rescale(target):
    products = *product("%v", "%a", "%b", "4,8"), *product("%y", "%a", "%v", "4,8")
    model = "%a: i8[4,8], %b: i8[4,8]", *products, "%y"
    assert ops_left(target, *model) == PATTERN * 2
    assert ops_left("TOSA-1.0+INT", *model).count("rescale") == 5


def test_a_slice_stays_out_of_a_pattern(target):
    cut = "%i = shape 0, 0", "%n = shape 1, 8", "%y = slice %v, %i, %n -> i8[1,8]"
    model = "%a: i8[64,8], %b: i8[64,8]", *product("%v", "%a", "%b", "64,8"), *cut, "%y"
    assert ops_left(target, *model) == [*PATTERN, "slice"]
    assert ops_left("TOSA-1.0+INT", *model)[-2:] == ["slice", "rescale"]


def test_transposes_cancel_across_a_whole_pattern(target):
    left = ops_left(
        target,
        "%x: i8[4,8]",
        "%c = const [[1, 2, 3, 4]] -> i8[1,4]",
        "%t = transpose %x {perms = array<i32: 1, 0>} -> i8[8,4]",
        *product("%v", "%t", "%c", "8,4", "1,4"),
        "%y = transpose %v {perms = array<i32: 1, 0>} -> i8[4,8]",
        "%y",
    )
    assert left == PATTERN


@pytest.mark.parametrize("op", ["reduce_max", "reduce_min"])
def test_an_extremum_moves_ahead_of_its_rescale(target, op):
    """As in TFLite's softmax. The U55 has these only in i8 and i16."""
    left = ops_left(
        target,
        "%x: i8[64,64]",
        widened("%w", "%x", "64,64"),
        f"%e = {op} %w {{axis = 1 : i32}} -> i32[64,1]",
        "%y = sub %w, %e -> i32[64,64]",
        "%y",
    )
    assert [name for name in left if name not in ("transpose", "reshape")].index(op) <= 1
    assert left.count("rescale") == 2


def test_it_moves_along_another_axis_too(target):
    lines = widened("%w", "%x", "64,64"), "%y = reduce_max %w {axis = 0 : i32} -> i32[1,64]", "%y"
    assert ops_left(target, "%x: i8[64,64]", *lines) == ["reduce_max", "rescale"]
