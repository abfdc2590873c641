"""TOSA from end to end: MLIR validates each result, and runs it beside its input."""

import numpy as np
import pytest

import egraph
from egraph.errors import NoLegalProgramError
from tests.formats.tosa.mlir_tools import as_llvm22, opt, read, run, same_bits, validate
from tests.formats.tosa.models import BUNDLED, MIXED, count, function

INT, FP, BOTH = "TOSA-1.0+INT", "TOSA-1.0+FP", "TOSA-1.0+INT+FP"
BF16 = f"{BOTH}+bf16"
SWAP = "{perms = array<i32: 1, 0>}"
I32_EDGES = [[16777217, -(2**31), 2**31 - 1], [-1, 65536, -32769]]

#: Each layout op of a `{t}[2,3]` called %x, into %y.
LAYOUT_OPS = {
    "concat": ["%y = concat %x, %x {{axis = 0 : i32}} -> {t}[4,3]"],
    "pad": ["%s = shape 0, 1, 2, 0", "%c = const 3 -> {t}[1]", "%y = pad %x, %s, %c -> {t}[3,5]"],
    "reshape": ["%s = shape 6", "%y = reshape %x, %s -> {t}[6]"],
    "reverse": ["%y = reverse %x {{axis = 1 : i32}} -> {t}[2,3]"],
    "slice": ["%a = shape 0, 0", "%n = shape 1, 3", "%y = slice %x, %a, %n -> {t}[1,3]"],
    "tile": ["%s = shape 2, 1", "%y = tile %x, %s -> {t}[4,3]"],
    "transpose": ["%y = transpose %x {{perms = array<i32: 1, 0>}} -> {t}[3,2]"],
}


@pytest.fixture
def optimized(tmp_path):
    """The text of the optimum, once MLIR has validated it."""

    def optimize(text, target, **options):
        path = tmp_path / "model.mlir"
        path.write_text(text)
        result = egraph.optimize(path, target=target, **options)
        assert result.optimal
        if target != "any":
            validate(as_llvm22(result.model), target)
        return result.model

    return optimize


def assert_same_results(before, after, *inputs):
    assert all(map(same_bits, run(before, inputs), run(after, inputs)))


def layout(op, dtype):
    return function(f"%x: {dtype}[2,3]", *(line.format(t=dtype) for line in LAYOUT_OPS[op]), "%y")


def bundled(name):
    sample = dict(np.load(BUNDLED / f"torchmlir_{name}.npz"))
    expected = sample.pop("out")
    return (BUNDLED / f"torchmlir_{name}.mlir").read_text(), list(sample.values()), expected


@pytest.mark.parametrize(
    ("name", "target", "allow_lossy"),
    [
        ("llama_bf16", BF16, False),
        ("llama_bf16", f"{FP}+bf16", False),
        ("gpt2_fp16", BOTH, True),
        pytest.param("gpt2_fp16", FP, True, marks=pytest.mark.slow),
    ],
)
def test_a_torch_mlir_transformer_becomes_valid(optimized, name, target, allow_lossy):
    text, inputs, expected = bundled(name)
    with pytest.raises(AssertionError, match="error"):
        validate(text, target)
    (output,) = run(optimized(text, target, allow_lossy=allow_lossy), inputs)
    assert np.abs(output.astype(np.float32) - expected).max() <= 0.03 * np.abs(expected).max()


def test_arithmetic_in_f64_needs_leave_to_be_lossy(optimized):
    with pytest.raises(NoLegalProgramError, match="allow-lossy"):
        optimized(bundled("gpt2_fp16")[0], BOTH)


def test_mobilenet_keeps_one_transpose_and_every_bit(optimized):
    text, inputs, _ = bundled("mobilenetv2_fp16")
    output = optimized(text, BOTH)
    assert count(output, "transpose") <= 1
    assert_same_results(text, output, *inputs)


def test_comparing_widened_floats_is_not_lossy(optimized):
    text = function(
        "%a: f32[3], %b: f32[3]",
        "%c = cast %a -> f64[3]",
        "%d = cast %b -> f64[3]",
        "%y = greater %c, %d -> i1[3]",
        "%y",
    )
    assert_same_results(text, optimized(text, FP), [1, np.nan, 3], [2, 1, 2.9999998])


def test_an_illegal_subgraph_of_constants_is_stored(optimized):
    text = function(
        "%x: f32[3]",
        "%c = const [0.0, 1.0, 2.0] -> f64[3]",
        "%l = log %c -> f64[3]",
        "%n = cast %l -> f32[3]",
        "%y = add %x, %n -> f32[3]",
        "%y",
    )
    output = optimized(text, FP)
    assert count(output, "log") == 0
    assert_same_results(text, output, [1, 2, 3])


def test_a_narrowed_index_does_not_overflow_later(optimized):
    text = function(
        "%x: f32[1,4]",
        "%i = argmax %x {axis = 1 : i32} -> i64[1]",
        "%c = const 1000000000 -> i64[1]",
        "%s = const 0 -> i8[1]",
        "%m = mul %i, %c, %s -> i64[1]",
        "%y = cast %m -> f32[1]",
        "%y",
    )
    with pytest.raises(NoLegalProgramError):
        optimized(text, BOTH)


@pytest.mark.parametrize("op", LAYOUT_OPS)
@pytest.mark.parametrize(
    ("dtype", "values"),
    [("i16", [[2049, -32768, 32767]] * 2), ("i32", I32_EDGES)],
)
def test_integers_move_on_the_float_profile_without_loss(optimized, op, dtype, values):
    text = layout(op, dtype)
    assert_same_results(text, optimized(text, FP), values)


def test_an_i32_transpose_and_reverse_on_the_float_profile(optimized):
    lines = f"%t = transpose %x {SWAP} -> i32[3,2]", "%y = reverse %t {axis = 0 : i32} -> i32[3,2]"
    (output,) = run(optimized(function("%x: i32[2,3]", *lines, "%y"), FP), [I32_EDGES])
    assert output.tolist() == np.transpose(I32_EDGES)[::-1].tolist()


def test_a_run_of_layout_ops_shares_one_pair_of_casts(optimized):
    lines = f"%t = transpose %x {SWAP} -> i16[3,2]", "%y = reverse %t {axis = 0 : i32} -> i16[3,2]"
    assert count(optimized(function("%x: i16[2,3]", *lines, "%y"), FP), "cast") == 2


def test_floats_do_not_move_on_the_integer_profile(optimized):
    with pytest.raises(NoLegalProgramError):
        optimized(layout("transpose", "f32"), INT)


@pytest.mark.parametrize(("target", "casts"), [(INT, 2), (f"{INT}+int16", 0)])
def test_an_i16_concat_needs_its_extension(optimized, target, casts):
    text = layout("concat", "i16")
    output = optimized(text, target)
    assert count(output, "cast") == casts
    assert_same_results(text, output, [[2049, -32768, 32767]] * 2)


def test_a_pad_commutes_with_transposes_and_casts(optimized):
    text = function(
        "%x: f16[2,3]",
        f"%t = transpose %x {SWAP} -> f16[3,2]",
        "%w = cast %t -> f32[3,2]",
        "%s = shape 1, 0, 0, 2",
        "%c = const 1.5 -> f32[1]",
        "%p = pad %w, %s, %c -> f32[4,4]",
        "%n = cast %p -> f16[4,4]",
        f"%y = transpose %n {SWAP} -> f16[4,4]",
        "%y",
    )
    output = optimized(text, FP)
    assert (count(output, "cast"), count(output, "transpose")) == (0, 0)
    assert_same_results(text, output, [[1, 2, 3], [4, 5, 6]])


def test_a_quantized_pad_keeps_its_constant_and_parameters(optimized):
    q = "!quant.uniform<i8:f32, 5.000000e-01:3>"
    text = function(
        f"%x: tensor<2x3x{q}>",
        f"%t = transpose %x {SWAP} -> tensor<3x2x{q}>",
        "%s = shape 1, 0, 0, 2",
        f"%c = const 7 -> tensor<1x{q}>",
        f"%p = pad %t, %s, %c -> tensor<4x4x{q}>",
        f"%y = transpose %p {SWAP} -> tensor<4x4x{q}>",
        "%y",
    ).replace(f"dense<7> : tensor<1x{q}>", "dense<7> : tensor<1xi8>")
    output = opt(optimized(text, "any"))
    assert count(output, "transpose") == 0
    assert_same_results(text.replace(q, "i8"), output.replace(q, "i8"), [[1, 2, 3], [4, 5, 6]])


def reshaped_cast(source, target, first, middle, last, outputs="%y", cast="cast %r"):
    def sizes(shape):
        return shape.replace("?", "-1").replace(",", ", ")

    return function(
        f"%x: {source}[{first}]",
        f"%m = shape {sizes(middle)}",
        f"%l = shape {sizes(last)}",
        f"%r = reshape %x, %m -> {source}[{middle}]",
        f'%c = {cast} -> tensor<{middle.replace(",", "x")}x{target}> loc("the cast")',
        f"%y = reshape %c, %l -> tensor<{last.replace(',', 'x')}x{target}>",
        outputs,
    )


@pytest.mark.parametrize(
    ("case", "reshapes"),
    [
        (("f32", "bf16", "1,4,8", "4,8", "1,4,8"), 0),
        (("i8", "i32", "2,4", "8", "2,4"), 0),
        (("f32", "bf16", "1,4,8", "32", "2,16"), 1),
        (("f32", "bf16", "1,4,8", "4,8", "1,4,8", "%c, %y"), 1),
        (("f32", "bf16", "1,?,4", "?,4", "1,?,4"), 0),
    ],
    ids=["floats", "integers", "another shape", "shared", "dynamic"],
)
def test_reshapes_round_a_cast_leave_the_cast_as_it_was(optimized, case, reshapes):
    text = reshaped_cast(*case, cast='cast %r {test.tag = "keep"}')
    output = optimized(text, "any")
    assert (count(output, "cast"), count(output, "reshape")) == (1, reshapes)
    (cast,) = (line for line in output.splitlines() if "tosa.cast" in line)
    assert '{test.tag = "keep"}' in cast
    assert cast.endswith('loc("the cast")')
    shape = [size or 3 for size in read(text).graphs[0].inputs[0].shape]
    assert_same_results(text, output, np.random.default_rng(0).uniform(-99, 99, shape))


def test_a_block_scaled_cast_stays_between_its_reshapes(optimized):
    blocks = "!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:f8E4M3FN>"
    text = reshaped_cast("f32", blocks, "64,32", "32,64", "64,32")
    assert optimized(text, "any") == text


def chain(source, *dtypes, size):
    lines = [f"%{i + 1} = cast %{i} -> {dtype}[{size}]" for i, dtype in enumerate(dtypes)]
    return function(f"%0: {source}[{size}]", *lines, f"%{len(dtypes)}")


@pytest.mark.parametrize(
    ("dtypes", "target", "values", "expected", "casts"),
    [
        ("f32 i32 i1", BOTH, [-0.2, 0, 0.1], [0, 0, 0], 2),
        ("f32 i32 f32", BOTH, [1.5, 2.5, -2.7], [2, 2, -3], 2),
        ("f32 i1 f32", BOTH, [100, 0, -0.5, np.nan], [1, 0, 1, 1], 0),
        ("i32 i1 i16", BOTH, [-2, 65536], [1, 1], 2),
        ("f32 f16 f32", FP, [1e-12, 123456.7], [0, np.inf], 2),
        ("f32 bf16 f32", BF16, [3.1415927], [3.140625], 2),
        ("f32 i32 i8", BOTH, [300], [44], 2),
        ("f32 f64 i8", BOTH, [300], [127], 1),
        ("i1 i8 f16", BOTH, [1, 0], [1, 0], None),
        ("i1 f16", BOTH, [1, 0], [1, 0], None),
        ("i8 i16 f16", BOTH, [-128], [-128], 1),
        ("i32 f32 f16", FP, [2049, 16777217], [2048, np.inf], 1),
        ("i32 f32 bf16", BF16, [16842753], [16777216], 2),
        ("f16 f32 f16", FP, [0.5], [0.5], 0),
        ("i32 i64 i32", INT, [2**31 - 1], [2**31 - 1], 0),
        ("f16 bf16", BF16, [257], [256], 2),
    ],
)
def test_chains_of_casts(optimized, dtypes, target, values, expected, casts):
    output = optimized(chain(*dtypes.split(), size=len(values)), target)
    assert casts is None or count(output, "cast") == casts
    assert run(output, [values])[0].tolist() == expected


@pytest.mark.parametrize(
    ("literal", "dtypes", "expected"),
    [
        ("true", "i1 i8 i32", 1),
        ("2.5", "f32 i32", 2),
        ("300.0", "f32 i8", 127),
        ("300", "i32 i8", 44),
        ("16842753", "i32 bf16", 16908288),
        ("1000.0", "f32 f8E4M3FN f32", np.nan),
    ],
)
def test_casts_of_constants_fold_as_tosa_defines_them(optimized, literal, dtypes, expected):
    source, *rest = dtypes.split()
    lines = [f"%{i + 1} = cast %{i} -> {dtype}[1]" for i, dtype in enumerate(rest)]
    text = function("", f"%0 = const {literal} -> {source}[1]", *lines, f"%{len(rest)}")
    output = optimized(text, BF16)
    assert count(output, "cast") == 0
    np.testing.assert_equal(float(run(output, [])[0][0]), expected)


def test_a_promoted_op_rounds_as_before_unless_told_otherwise(optimized):
    text = function(
        "%x: f32[1], %one: f32[1]",
        "%a = cast %x -> f16[1]",
        "%b = cast %one -> f16[1]",
        "%c = add %a, %b -> f16[1]",
        "%d = add %c, %b -> f16[1]",
        "%y = cast %d -> f32[1]",
        "%y",
    )
    assert run(optimized(text, FP), [[2048], [1]])[0].tolist() == [2048]


def test_casts_for_a_branch_sit_inside_it(optimized):
    text = """func.func @main(%c: tensor<i1>, %x: tensor<2xi16>) -> tensor<2xi16> {
      %0 = tosa.cond_if %c (%a = %x) : tensor<i1> (tensor<2xi16>) -> tensor<2xi16> {
      ^bb0(%a: tensor<2xi16>):
        %1 = tosa.reverse %a {axis = 0 : i32} : (tensor<2xi16>) -> tensor<2xi16>
        tosa.yield %1 : tensor<2xi16>
      } else {
      ^bb0(%a: tensor<2xi16>):
        tosa.yield %a : tensor<2xi16>
      }
      return %0 : tensor<2xi16> }"""
    output = optimized(text, f"{FP}+controlflow")
    assert [node.op.name for node in read(output).graphs[0].nodes] == ["cond_if"]
    assert run(output, [True, [2049, 1]])[0].tolist() == [1, 2049]


def test_what_is_not_understood_comes_through(optimized):
    assert optimized(MIXED, "any") == MIXED


@pytest.mark.parametrize("element", ["ui8", "i48", "!quant.uniform<i8:f32, 5.000000e-01>"])
def test_transposes_of_unusual_elements_merge(optimized, element):
    text = function(
        f"%x: tensor<2x3x4x{element}>",
        f"%t = transpose %x {{perms = array<i32: 1, 0, 2>}} -> tensor<3x2x4x{element}>",
        f"%y = transpose %t {{perms = array<i32: 0, 2, 1>}} -> tensor<3x4x2x{element}>",
        "%y",
    )
    output = opt(optimized(text, "any"))
    assert (count(output, "transpose"), count(output, "cast")) == (1, 0)


def test_an_illegal_constant_that_nothing_reads_is_dropped(optimized):
    text = function("%x: f32[1]", "%c = const 1.0 -> f64[1]", "%y = abs %x -> f32[1]", "%y")
    assert not egraph.check(read(text), FP).ok
    assert count(optimized(text, FP), "const") == 0


def test_a_sum_is_not_narrowed_to_where_it_may_overflow(optimized):
    lines = "%s = add %x, %x -> i64[2]", "%y = cast %s -> i32[2]"
    assert "-> tensor<2xi64>" in optimized(function("%x: i64[2]", *lines, "%y"), "any")


def test_a_negation_is_not_narrowed_to_where_it_saturates(optimized):
    lines = "%z = const 0 -> i32[1]", "%n = negate %x, %z, %z -> i32[2]", "%y = cast %n -> i8[2]"
    output = optimized(function("%x: i32[2]", *lines, "%y"), INT)
    assert run(output, [[-128, 300]])[0].tolist() == [-128, -44]


@pytest.mark.parametrize(("dtype", "target"), [("i16", FP), ("i32", INT)])
def test_an_integer_clamp_that_the_profile_lacks(optimized, dtype, target):
    bounds = f"{{min_val = -3 : {dtype}, max_val = 2049 : {dtype}}}"
    text = function(f"%x: {dtype}[3]", f"%y = clamp %x {bounds} -> {dtype}[3]", "%y")
    assert run(optimized(text, target), [[-32768, 0, 32767]])[0].tolist() == [-3, 0, 2049]
