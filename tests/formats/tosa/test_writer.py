from dataclasses import replace

import numpy as np
import pytest

from egraph.ir import DType, Graph, Node, Value
from egraph.numerics.casts import numpy_dtype
from tests.formats.tosa.mlir_tools import as_llvm22, opt, read, run, same_bits, validate
from tests.formats.tosa.models import BUNDLED, MIXED, copied, count, function

LLAMA = (BUNDLED / "torchmlir_llama_bf16.mlir").read_text()


def retyped(text, source, target):
    def change(value):
        if value.dtype is not source:
            return value
        load = value.load and (lambda: value.load().astype(numpy_dtype(target)))
        return replace(value, dtype=target, load=load)

    program = read(text)
    return program.build([copied(program.graphs[0], change)])


def with_constant(text, array, dtype):
    """The model, made to return `array` in the place of its first output."""
    program = read(text)
    main = program.graphs[0]
    output = Value('a "name"\n', dtype, array.shape, lambda: array)
    return program.build([Graph(main.inputs, [], [output])])


@pytest.mark.parametrize("text", [MIXED, LLAMA], ids=["mixed", "llama"])
def test_an_unchanged_model_is_the_same_text_and_is_saved_as_the_same_ops(text, tmp_path):
    program, first, second = read(text), tmp_path / "first.mlir", tmp_path / "second.mlir"
    assert program.build([replace(graph) for graph in program.graphs]) == text
    program.save(program.graphs, first)
    assert opt(first.read_text()) == opt(text)
    (again := read(first.read_text())).save(again.graphs, second)
    assert second.read_text() == first.read_text()


@pytest.mark.parametrize("flags", [None, ["--mlir-print-op-generic"], ["--mlir-print-debuginfo"]])
def test_a_model_written_afresh_is_the_same_to_mlir(flags):
    text = opt(MIXED, *flags) if flags else MIXED
    program = read(text)
    output = program.build([copied(graph) for graph in program.graphs])
    assert output != text
    assert opt(output, "--canonicalize") == opt(text, "--canonicalize")


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"]])
def test_zero_points_accumulators_and_signatures_follow_the_dtype(flags):
    window = "dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>"
    text = function(
        "%x: f16[1,1,1,2]",
        "%w = const [[[[1.0, 2.0]]]] -> f16[1,1,1,2]",
        "%b = const 0.5 -> f16[1]",
        "%z = const 0.0 -> f16[1]",
        f"%y = conv2d %x, %w, %b, %z, %z {{acc_type = f16, {window}}} -> f16[1,1,1,1]",
        "%n = negate %y, %z, %z -> f16[1,1,1,1]",
        "%n",
    )
    output = retyped(opt(text, *flags), DType.F16, DType.F32)
    validate(output, "TOSA-1.0+FP")
    assert "f16" not in output
    assert count(output, "const") == 3
    assert run(output, [[[[[3, 4]]]]])[0].item() == -11.5


@pytest.mark.parametrize(
    ("source", "low", "high", "target", "expected"),
    [
        (DType.F32, "-5.3", "0x7F800000", DType.I8, (-5, 127)),
        (DType.F32, "0xFF800000", "3.40282347E+38", DType.F16, (-np.inf, 65504)),
        (DType.F32, "0xFF800000", "1000.0", DType.F8E4M3FN, (-448, 448)),
        (DType.I32, "-70000", "2147483647", DType.I16, (-32768, 32767)),
        (DType.I8, "-3", "127", DType.F16, (-3, 127)),
    ],
)
def test_clamp_bounds_saturate_in_a_carrier(source, low, high, target, expected):
    bounds = f"{{min_val = {low} : {source}, max_val = {high} : {source}}}"
    text = function(f"%x: {source}[2]", f"%y = clamp %x {bounds} -> {source}[2]", "%y")
    (node,) = read(opt(retyped(text, source, target))).graphs[0].nodes
    assert (node.attributes["low"], node.attributes["high"]) == expected


@pytest.mark.parametrize(
    ("lines", "attributes", "expected"),
    [
        (["%y = reverse %x {axis = 0 : i32}"], {"axes": (1,)}, [[2, 1], [4, 3]]),
        (["%y = reverse %x axis(0)"], {"axes": (1,)}, [[2, 1], [4, 3]]),
        (["%y = concat %x, %x {axis = 0 : i32}"], {"axis": 1}, [[1, 2, 1, 2], [3, 4, 3, 4]]),
        (
            ["%s = shape 2, 1", "%y = tile %x, %s"],
            {"repeats": (1, 2)},
            [[1, 2, 1, 2], [3, 4, 3, 4]],
        ),
        (
            ["%s = shape 1, 0, 0, 0", "%c = const 9 -> i32[1]", "%y = pad %x, %s, %c"],
            {"pads": ((0, 0), (1, 0))},
            [[9, 1, 2], [9, 3, 4]],
        ),
        (
            ["%a = shape 1, 0", "%n = shape 1, 2", "%y = slice %x, %a, %n"],
            {"axes": (1,), "starts": (1,), "ends": (2,), "steps": (1,)},
            [[2], [4]],
        ),
    ],
)
def test_changed_attributes_are_written_back(lines, attributes, expected):
    program = read(function("%x: i32[2,2]", *lines[:-1], f"{lines[-1]} -> i32[?,?]", "%y"))
    main = program.graphs[0]
    result = Value("y", DType.I32, np.shape(expected))
    node = replace(main.nodes[0], attributes=attributes, results=[result])
    output = program.build([Graph(main.inputs, [node], [result])])
    assert run(as_llvm22(output), [[[1, 2], [3, 4]]])[0].tolist() == expected


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("reverse %x {axis = 0 : i32}", "tosa.transpose %x {perms = array<i32: 1, 0>} :"),
        ("reverse %x axis(0)", "tosa.transpose %x perms([1, 0]) :"),
        ("abs %x", '"tosa.transpose"(%x) <{perms = array<i32: 1, 0>}> :'),
    ],
)
def test_new_ops_take_the_syntax_of_the_file_and_the_location_of_their_op(op, expected):
    program = read(function("%x: i32[2,2]", f'%y = {op} -> i32[2,2] loc("here")', "%y"))
    main = program.graphs[0]
    turned, product = (Value("t", DType.I32, (2, 2)) for _ in range(2))
    three = Value("t", DType.I32, (), lambda: np.array(3, np.int32))
    served = main.nodes[0].source
    nodes = [
        Node(program.op("transpose"), main.inputs, [turned], {"perm": (1, 0)}, serves=served),
        Node(program.op("mul"), [turned, three], [product], serves=served),
    ]
    output = program.build([Graph(main.inputs, nodes, [product])])
    assert expected in output
    assert output.count('loc("here")') == 2
    validate(as_llvm22(output), "TOSA-1.0+INT")
    assert run(as_llvm22(output), [[[1, 2], [3, 4]]])[0].tolist() == [[3, 9], [6, 12]]


@pytest.mark.parametrize("size", [4, 40])
@pytest.mark.parametrize("name", ["bool", "i4", "i8", "i48", "i64", "bf16", "f16", "f32", "f64"])
def test_new_constants_keep_every_bit(name, size):
    dtype = DType.parse(name)
    edges = [-0.0, np.inf, np.nan, 1e-7 / 3] if dtype.is_float else [-8, 0, 7, 1]
    array = np.resize(edges, (size // 2, 2)).astype(numpy_dtype(dtype)).T
    output = with_constant(function(f"%x: f64[2,{size // 2}]", "%x"), array, dtype)
    assert same_bits(read(opt(output)).graphs[0].outputs[0].load(), array)


def test_resources_follow_the_constants_that_are_read():
    array = np.arange(16 * 128, dtype=np.float32).reshape(1, 16, 128)
    output = with_constant(LLAMA, array, DType.F32)
    assert (output.count("dense_resource<"), output.count('"0x')) == (1, 1)
    assert same_bits(run(output, np.zeros((2, 1, 16)))[0], array)


def test_a_resource_outlives_one_of_two_constants_that_share_it():
    blob = '{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}'
    lines = "%a = const w -> f32[2]", "%b = const w -> f32[2]", "%a, %b"
    program = read(function("", *lines).replace("dense<", "dense_resource<") + blob)
    first, second = program.graphs[0].outputs
    narrow = Value("a", DType.F16, (2,), lambda: first.load().astype(np.float16))
    outputs = run(program.build([Graph([], [], [narrow, second])]), [])
    assert [(x.dtype, x.tolist()) for x in outputs] == [(np.float16, [1, 2]), (np.float32, [1, 2])]


def test_a_new_resource_is_listed_where_the_resources_come_first():
    blob = '{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}\n'
    text = blob + function("%x: f32[32]", "%x")
    array = np.arange(32, dtype=np.float16)
    output = with_constant(text, array, DType.F16)
    assert "dense_resource<" in output
    assert same_bits(run(output, [array])[0], array)


def test_an_operand_of_a_lower_rank_is_reshaped():
    program = read(function("%x: i32[2,2], %b: i32[2]", "%y = add %x, %x -> i32[2,2]", "%y"))
    main = program.graphs[0]
    output = program.build([replace(main, nodes=[replace(main.nodes[0], operands=main.inputs)])])
    validate(output, "TOSA-1.0+INT")
    assert run(output, [[[1, 2], [3, 4]], [10, 20]])[0].tolist() == [[11, 22], [13, 24]]
