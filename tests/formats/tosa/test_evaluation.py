"""The NumPy kernels, against mlir-runner."""

import numpy as np
import pytest

from egraph.ir import NotEvaluableError
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.tosa.mlir_tools import read, run, same_bits
from tests.formats.tosa.models import MIXED, function, rescale


def arrays(**sizes):
    return ", ".join(f"{name} = array<i64: {str(list(n))[1:-1]}>" for name, n in sizes.items())


WINDOW = arrays(pad=(1, 0, 1, 2), stride=(2, 1), dilation=(1, 2))
VOLUME = arrays(pad=(0, 0, 1, 0, 0, 1), stride=(1, 1, 1), dilation=(1, 1, 1))
POOL = arrays(kernel=(3, 2), pad=(1, 1, 0, 1), stride=(2, 1))
SPREAD = arrays(out_pad=(0, 1, -1, 0), stride=(2, 2))
IGNORE = "nan_mode = IGNORE"

INTEGER_OPS = [
    f"conv2d %x, %w, %bias, %zp, %zero {{acc_type = i32, {WINDOW}}} -> i32[1,3,6,3]",
    f"depthwise_conv2d %x, %d, %one, %zp, %zero {{acc_type = i32, {WINDOW}}} -> i32[1,3,6,4]",
    f"avg_pool2d %x, %zp, %zero {{acc_type = i32, {POOL}}} -> i8[1,3,5,2]",
    f"max_pool2d %x {{{POOL}}} -> i8[1,3,5,2]",
    "negate %x, %zp, %zero -> i8[1,5,5,2]",
    "negate %x, %zero, %zero -> i8[1,5,5,2]",
    "mul %x, %x, %zero -> i32[1,5,5,2]",
    "mul %n, %n, %shift -> i32[1,4,4]",
    "matmul %m, %m, %zp, %zero -> i32[1,4,4]",
    "matmul %m, %m, %zero, %zero -> i32[1,4,4]",
    "arithmetic_right_shift %n, %three {round = true} -> i32[1,4,4]",
    "clz %n -> i32[1,4,4]",
    "table %x, %bytes -> i8[1,5,5,2]",
    "table %h, %words -> i32[64]",
    "gather %n, %rows -> i32[1,3,4]",
    "scatter %n, %rows, %part -> i32[1,4,4]",
    f"rescale %n, %times, %shift, %nought, %zp {rescale()} -> i8[1,4,4]",
    f"rescale %n, %times, %shift, %nought, %nought {rescale('DOUBLE_ROUND')} -> i32[1,4,4]",
    f"rescale %x, %pair, %shifts, %zp, %zp {rescale(per_channel=True)} -> i8[1,5,5,2]",
    f"rescale %x, %times, %shift, %zp, %zero {rescale(input_unsigned=True)} -> i8[1,5,5,2]",
    f"rescale %x, %times, %shift, %zero, %zp {rescale(output_unsigned=True)} -> i8[1,5,5,2]",
    "resize %x, %scale, %offset, %border {mode = BILINEAR} -> i32[1,10,7,2]",
    "resize %x, %scale, %offset, %border {mode = NEAREST_NEIGHBOR} -> i8[1,10,7,2]",
]
FLOAT_OPS = [
    f"conv2d %x, %w, %bias, %zero, %zero {{acc_type = f32, {WINDOW}}} -> f32[1,3,6,3]",
    f"conv3d %v, %v, %zero, %zero, %zero {{acc_type = f32, {VOLUME}}} -> f32[1,1,2,2,1]",
    f"transpose_conv2d %x, %w, %bias, %zero, %zero {{acc_type = f32, {SPREAD}}} -> f32[1,11,9,3]",
    f"avg_pool2d %x, %zero, %zero {{acc_type = f32, {POOL}}} -> f32[1,3,5,2]",
    f"max_pool2d %x {{{POOL}}} -> f32[1,3,5,2]",
    "resize %x, %scale, %offset, %border {mode = BILINEAR} -> f32[1,10,7,2]",
    f"maximum %holes, %full {{{IGNORE}}} -> f32[2,2]",
    f"minimum %full, %holes {{{IGNORE}}} -> f32[2,2]",
    f"clamp %holes {{min_val = -1.0 : f32, max_val = 2.0 : f32, {IGNORE}}} -> f32[2,2]",
    f"reduce_max %holes {{axis = 0 : i32, {IGNORE}}} -> f32[1,2]",
    f"reduce_min %holes {{axis = 1 : i32, {IGNORE}}} -> f32[2,1]",
    f"argmax %holes {{axis = 0 : i32, {IGNORE}}} -> i32[2]",
]


def resizing(offset):
    return [
        "%scale = shape 4, 2, 3, 2",
        f"%offset = shape {offset}, 0",
        f"%border = shape {offset + 2}, 0",
    ]


def both_results(arguments, constants, ops):
    lines = [f"%r{index} = {op}" for index, op in enumerate(ops)]
    text = function(arguments, *constants, *lines, ", ".join(line.split()[0] for line in lines))
    program, random = read(text), np.random.default_rng(0)
    inputs = []
    for value in program.graphs[0].inputs:
        limit = 2 ** min(value.dtype.bits - 1, 15)
        numbers = random.integers(-limit, limit, value.shape)
        inputs.append(
            (numbers / limit if value.dtype.is_float else numbers).astype(numpy_dtype(value.dtype))
        )
    ours = evaluate_graph(program.graphs[0], inputs, [], program)
    return zip(ops, ours, run(text, inputs), strict=True)


def test_integer_ops():
    arguments = "%x: i8[1,5,5,2], %w: i8[3,2,2,2], %d: i8[2,2,2,2], %bias: i32[3]"
    arguments += ", %m: i8[1,4,4], %n: i32[1,4,4], %part: i32[1,3,4], %h: i16[64], %bytes: i8[256]"
    constants = [
        "%zero = const 0 -> i8[1]",
        "%zp = const -7 -> i8[1]",
        "%nought = const 0 -> i32[1]",
        "%one = const 1 -> i32[4]",
        "%three = const 3 -> i32[1,1,1]",
        "%rows = const [[3, 0, 2]] -> i32[1,3]",
        "%times = const 1518500250 -> i32[1]",
        "%shift = const 33 -> i8[1]",
        "%pair = const [1518500250, 1073741824] -> i32[2]",
        "%shifts = const [31, 29] -> i8[2]",
        f"%words = const {[(i - 256) ** 2 // 4 for i in range(513)]} -> i16[513]",
    ]
    # Before the first row, MLIR's integer resize extrapolates where the specification clamps.
    for op, ours, theirs in both_results(arguments, constants + resizing(1), INTEGER_OPS):
        assert same_bits(ours, theirs), op


def test_float_ops():
    arguments = "%x: f32[1,5,5,2], %w: f32[3,2,2,2], %bias: f32[3], %v: f32[1,2,2,2,2]"
    constants = [
        "%zero = const 0.0 -> f32[1]",
        "%full = const 0.5 -> f32[2,2]",
        "%holes = const [[0x7FC00000, 3.0], [-2.0, 0x7FC00000]] -> f32[2,2]",
    ]
    for op, ours, theirs in both_results(arguments, constants + resizing(-1), FLOAT_OPS):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=op, strict=True)


def test_fourier_transforms():
    pair = "tensor<1x2x4xf32>, tensor<1x2x4xf32>"
    halves = pair.replace("x4x", "x3x")
    text = f"""func.func @main(%a: tensor<1x2x4xf32>, %b: tensor<1x2x4xf32>)
        -> ({pair}, {halves}) {{
      %0, %1 = tosa.fft2d %a, %b {{inverse = true}} : ({pair}) -> ({pair})
      %2, %3 = tosa.rfft2d %a : (tensor<1x2x4xf32>) -> ({halves})
      return %0, %1, %2, %3 : {pair}, {halves} }}"""
    program, inputs = read(text), np.random.default_rng(0).random((2, 1, 2, 4), np.float32)
    ours = evaluate_graph(program.graphs[0], list(inputs), [], program)
    for mine, theirs in zip(ours, run(text, inputs), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("condition", [False, True])
def test_calls_branches_and_loops(condition):
    text = MIXED.replace("x!q>", "xi8>")
    text = text.replace(text[text.index("%empty =") : text.index("%4 =")], "").replace(
        "(%3)", "(%2#1)"
    )
    program = read(text)
    inputs = [np.eye(2, 3, dtype=np.float32), np.array(condition), np.eye(4, dtype=np.int8)]
    ours = evaluate_graph(program.graphs[0], inputs, [], program)
    assert all(map(same_bits, ours, run(text, inputs)))


def test_mixed_operands_are_promoted():
    program = read(function("%a: f16[1], %b: f32[1]", "%y = add %a, %b -> f32[1]", "%y"))
    inputs = [np.float16([2048]), np.float32([1])]
    assert evaluate_graph(program.graphs[0], inputs, [], program)[0].tolist() == [2049]


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_undefined(index):
    program = read(function("%x: i8[1,2,1], %i: i32[1,1]", "%y = gather %x, %i -> i8[1,1,1]", "%y"))
    with pytest.raises(NotEvaluableError, match="gather"):
        evaluate_graph(program.graphs[0], [np.int8([[[1], [2]]]), np.int32([[index]])], [], program)


def test_a_constant_that_nothing_reads_does_not_stop_a_run():
    program = read(function("%x: i32[1]", "%c = const 1 -> i8[1]", "%y = abs %x -> i32[1]", "%y"))
    assert evaluate_graph(program.graphs[0], [np.int32([-3])], [], program)[0].tolist() == [3]
