import numpy as np
import pytest

from egraph import formats
from egraph.errors import InputError
from egraph.ir import DType, Role, Trait, walk
from tests.formats.tosa.mlir_tools import opt, read
from tests.formats.tosa.models import BUNDLED, MIXED, function


def outline(program):
    return [
        (node.op, node.signature, node.attributes, [value.shape for value in node.results])
        for graph in walk(program.graphs)
        for node in graph.nodes
    ]


def only_node(*lines):
    (node,) = read(function(*lines)).graphs[0].nodes
    return node


def constant(literal, type):
    return read(function("", f"%c = const {literal} -> {type}", "%c")).graphs[0].outputs[0].load()


def test_functions_regions_and_other_dialects():
    main, twice = read(MIXED).graphs
    assert (main.name, twice.name) == ("main", "twice")
    assert repr(main.inputs) == "[x:f32[2, 3], c:bool[], q:opaque[None, 4]]"
    names = "sub func.call cond_if tensor.empty linalg.generic transpose transpose while_loop"
    assert [node.op.name for node in main.nodes] == names.split()
    branch, loop = main.nodes[2], main.nodes[4]
    assert (branch.op.kind.role, loop.op.kind.role) == (Role.OPAQUE, Role.OPAQUE)
    assert branch.captures == [main.nodes[0].result]
    assert branch.bodies[1].outputs == [*branch.bodies[1].captures, *branch.bodies[1].inputs]
    assert branch.bodies[0].outputs[1].load().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert loop.operands == [branch.results[1], main.nodes[3].result]
    assert (loop.result.dtype, loop.result.shape) == (DType.F32, (2, 3))


@pytest.mark.parametrize("flags", [["--mlir-print-op-generic"], ["--mlir-print-debuginfo"]])
def test_every_syntax_of_a_model_reads_alike(flags):
    text = (BUNDLED / "torchmlir_llama_bf16.mlir").read_text()
    assert outline(read(opt(text, *flags))) == outline(read(text))


def test_a_file_saved_on_windows_reads_alike(tmp_path):
    path = tmp_path / "MODEL.MLIR"
    path.write_text(MIXED, encoding="utf-8-sig", newline="\r\n")
    program = formats.read(path)
    assert program.build(program.graphs) == MIXED


@pytest.mark.parametrize(
    ("dictionary", "keywords", "result", "attributes"),
    [
        ("transpose %x {perms = array<i32: 1, 0>}", "perms([1, 0])", "f32[3,2]", {"perm": (1, 0)}),
        ("reverse %x {axis = 1 : i32}", "axis(1)", "f32[2,3]", {"axes": (1,)}),
        (
            "argmax %x {axis = 0 : i32, nan_mode = IGNORE}",
            "axis(0) nan_mode<IGNORE>",
            "i32[3]",
            {"axis": 0, "keepdims": False, "nonstandard": True},
        ),
        (
            "clamp %x {max_val = 0x7F800000 : f32, min_val = -1.5 : f32}",
            "min_val(-1.5 : f32) max_val(0x7F800000 : f32)",
            "f32[2,3]",
            {"low": -1.5, "high": np.inf},
        ),
    ],
)
def test_attributes_of_llvm_22_and_24(dictionary, keywords, result, attributes):
    for op in (dictionary, dictionary.partition("{")[0] + keywords):
        assert only_node("%x: f32[2,3]", f"%y = {op} -> {result}", "%y").attributes == attributes


def test_shape_operands_become_attributes():
    node = only_node(
        "%x: f32[4,5]",
        "%a = shape 1, 2",
        "%n = shape 3, 2",
        "%y = slice %x, %a, %n -> f32[3,2]",
        "%y",
    )
    assert node.operands[1:] == [None, None]
    assert node.attributes == {"axes": (0, 1), "starts": (1, 2), "ends": (4, 4), "steps": (1, 1)}


@pytest.mark.parametrize(("shift", "variable"), [(0, "T"), (3, "")])
def test_a_shift_pins_a_multiply(shift, variable):
    lines = f"%s = const {shift} -> i8[1]", "%y = mul %x, %x, %s -> i32[2]"
    node = only_node("%x: i32[2]", *lines, "%y")
    assert (node.op.data_variable, "nonstandard" in node.attributes) == (variable, bool(shift))


def test_slots_that_differ_in_dtype_differ_in_variable():
    lines = "%s = const 0 -> i8[1]", "%y = mul %a, %b, %s -> i32[2]"
    op = only_node("%a: i8[2], %b: i64[2]", *lines, "%y").op
    assert len({*op.operand_variables[:2], *op.result_variables}) == 3


@pytest.mark.parametrize(
    ("element", "result", "role"),
    [
        ("!quant.uniform<i8:f32, 0.5>", "!quant.uniform<i8:f32, 0.5>", Role.LAYOUT),
        ("!quant.uniform<i8:f32, 0.5>", "!quant.uniform<i8:f32, 0.25>", Role.FIXED),
        ("!quant.uniform<i8:f32:0, {1.0,2.0}>", "!quant.uniform<i8:f32:0, {1.0,2.0}>", Role.FIXED),
        ("f32", "f16", Role.FIXED),
    ],
)
def test_a_layout_op_moves_only_elements_of_one_meaning(element, result, role):
    line = f"%y = reverse %x {{axis = 0 : i32}} -> tensor<2x{result}>"
    assert only_node(f"%x: tensor<2x{element}>", line, "%y").op.kind.role is role


def test_a_block_scaled_cast_is_not_elementwise():
    blocks = "tensor<32x!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:f8E4M3FN>>"
    kind = only_node("%x: f32[32]", f"%y = cast %x -> {blocks}", "%y").op.kind
    assert (kind.role, kind.traits) == (Role.FIXED, Trait.NONE)


@pytest.mark.parametrize(
    ("literal", "type", "expected"),
    [
        ("[[1.5, -2.0], [0xFF80, 1.0e+00]]", "bf16[2,2]", [[1.5, -2], [-np.inf, 1]]),
        ("[255, -1, 0x10]", "i8[3]", [-1, -1, 16]),
        ("9223372036854775807", "i64[2]", [2**63 - 1] * 2),
        ("true", "i1[]", True),
        ('"0x0501"', "i1[9]", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('"0x010001"', "i1[3]", [1, 0, 1]),
        ('"0x0F0107"', "i4[3]", [-1, 1, 7]),
        ('"0x010000000000FFFFFFFFFFFF"', "i48[2]", [1, -1]),
        ('"0x003C"', "f16[2]", [1, 1]),
        ("", "f32[0]", []),
    ],
)
def test_constants(literal, type, expected):
    assert constant(literal, type).tolist() == expected


def test_weights_are_decoded_only_on_demand():
    text = function("", '%c = const "0xnonsense" -> i8[4]', "%c")
    (weight,) = read(text).graphs[0].outputs
    with pytest.raises(InputError, match="line 2: the elements of this constant"):
        weight.load()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tosa.sub %x,", "tosa.sub %nothing,", "line 17: %nothing is not defined"),
        ("tosa.sub %x,", "tosa.sub %1,", "line 17: %1 is not defined.*cycle"),
        ("%1 = call", "%0 = call", "line 19: %0 is defined twice"),
        ("%a, %a : (!row, !row)", "%a : (!row)", "line 10: tosa.add has the wrong number"),
        ("%a, %a : (!row, !row)", "%a, %a : (!row)", "line 10: tosa.add needs one type"),
        ("%a : (!row) -> !row\n", "%a : (tensor<2xi8>) -> !row\n", "line 22: %a is a !row, not"),
        ("array<i32: 1, 0>}", "array<i32: 1, 1>}", "line 36: tosa.transpose has invalid axes"),
        ("{axis = 0 : i32}", "{axis = 2 : i32}", "line 38: .* shapes do not fit"),
        ("{axis = 0 : i32}", "{axis = 1 : i32}", r"line 38: .* should be \[2x1\]"),
        ("{axis = 0 : i32}", "", "line 38: tosa.reduce_max lacks its axis"),
        ("{values = dense<9", "{value = dense<9", "line 16: tosa.const lacks its values"),
        ("      weights:", "      others:", "line 15: the resource 'weights' is missing"),
        ("0000C040", "", "line 15: the elements of this constant"),
        ("    return %0 : !row\n", "", "line 11: @twice does not end in a return"),
        ("    return %0 ", "cf.br ^next\n^next: return %0 ", "line 12: .* structured control flow"),
        ("%c: tensor<i1>", f"%c: tensor<{'1x' * 33}i1>", "line 13: a tensor is limited"),
        ("%c: tensor<i1>", f"%c: tensor<{'9' * 5000}xi1>", "line 13: a tensor is limited"),
        ("%2:2 =", "%2:999999999 =", "line 20: an op is limited"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_model_is_refused_with_its_line(old, new, message):
    assert old in MIXED
    with pytest.raises(InputError, match=rf"^model\.mlir, {message}"):
        read(MIXED.replace(old, new, 1))


def test_a_file_that_is_cut_short_anywhere_is_refused():
    for end in range(0, len(MIXED) - 1, 7):
        with pytest.raises(InputError, match=r"^model\.mlir"):
            read(MIXED[:end])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ML\xefR\x0d", "bytecode"),
        (b"\x08\x09\x12\x07pytorch", "line 1: expected an operation"),
        (b'{"nodes": {}}', "line 1: expected an operation"),
        (b"// nothing\n", "no function"),
        (b"module {" * 100_000, "regions nest over 100 deep"),
        (b"func.func @f" + b"(" * 100_000, "cut short"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_what_is_not_mlir_text_is_refused(tmp_path, content, message):
    path = tmp_path / "model.mlir"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        formats.read(path)
