import re
from pathlib import Path

import pytest

import egraph
from egraph.errors import InputError
from egraph.ir import DType
from egraph.targets import LISTED, file, load
from egraph.targets.toml_tables import MAX_BYTES
from tests.support import custom_target, pipeline
from tests.targets import ops
from tests.targets.ops import op, signature, verdict

VERSION_1 = Path(__file__).with_name("version_1.toml")


@pytest.fixture
def written(tmp_path):
    def write(text, name="mine.toml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("use", "dtypes", "accumulator", "expected"),
    [
        (ops.ONNX_SOFTMAX, "f32 -> f32", None, "legal"),
        (ops.ONNX_SOFTMAX, "f16 -> f16", None, "illegal"),
        (op("onnx.my.domain.Fancy", "opaque", "_ -> _"), "f32 i64 -> f32", None, "legal"),
        (op("onnx.my.domain.Other", "opaque", "_ -> _"), "f32 -> f32", None, "illegal"),
        (ops.ONNX_ADD, "bf16 bf16 -> bf16", None, "legal"),
        (ops.ONNX_ADD, "bf16 i8 -> bf16", None, "illegal"),
        (ops.ONNX_ADD, "f16 f16 -> f16", None, "legal"),
        (op("onnx.Add", "add", version=13), "i8 i8 -> i8", None, "illegal"),
        (op("onnx.Add", "add", version=21), "i8 i8 -> i8", None, "illegal"),
        (ops.TOSA_CONV, "i8 i4 i32 -> i32", "i32", "legal"),
        (ops.TOSA_CONV, "i8 i4 i32 -> i32", "i48", "illegal"),
        (ops.ONNX_WHERE, "bool f16 f16 -> f16", None, "illegal"),
        (ops.ONNX_WHERE, "bool f32 f32 -> f32", None, "legal"),
        (ops.TOSA_CAST, "bf16 -> f32", None, "legal"),
        (ops.TOSA_CAST, "i32 -> f16", None, "illegal"),
        (ops.TOSA_CAST, "i32 -> bf16", None, "unchecked"),
    ],
)
def test_a_version_1_file_keeps_its_verdicts(use, dtypes, accumulator, expected):
    assert verdict(load(VERSION_1), use, dtypes, accumulator) == expected


def test_a_version_1_file_keeps_its_settings():
    target = load(VERSION_1)
    assert target.name == "example-npu"
    assert (target.folds_constants, target.copies_outputs, target.fuses_quantized) == (True,) * 3
    assert target.stores(DType.BF16)
    assert not target.stores(DType.I16)
    assert target.runtime_widens(ops.ONNX_SOFTMAX, signature("bf16 -> bf16"))


@pytest.mark.parametrize("name", [*LISTED, "TOSA-1.1+INT+FP+bf16+mxfp+shape", str(VERSION_1)])
def test_a_printed_target_loads_as_itself(name, written):
    assert load(written(file.dumps(load(name)))) == load(name)


def test_a_derived_target_with_an_odd_name_prints(written):
    base = load(written('version = 1\nname = "a \\"b\\"\\n\\u007f \\u001b \u00e9"'))
    target = base.with_kernel(ops.TOSA_CONV, signature("i8 _ -> i32", "i32")).with_cast("i8", "f16")
    assert file.dumps(target).isascii()
    assert load(written(file.dumps(target))) == target


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("softmax", "SoftMax").replace("onnx.Add", "ONNX.add"),
        lambda text: text.replace('"f32"', '"Float32"').replace('"illegal"', '"Illegal"'),
        lambda text: text.replace("version =", "Version=").replace("[[row]]", "[[ Row ]]"),
    ],
)
def test_a_file_as_users_save_it_loads_the_same(save, written):
    assert load(written(save(VERSION_1.read_text()))) == load(VERSION_1)


def test_a_signature_may_be_spaced_in_any_way(written):
    target = load(written('version=1\n[[row]]\nallow="add"\nsignatures="T,I8 | i4->T"\nT="f32"'))
    assert verdict(target, ops.ONNX_ADD, "f32 i4 -> f32") == "legal"
    assert verdict(target, ops.ONNX_ADD, "f32 f32 -> f32") == "illegal"


def test_a_row_may_name_an_op_that_no_schema_knows(written):
    fma = op("onnx.my.domain.Fma", "opaque", "_ _ _ -> _")
    base = load(written('version = 1\nunlisted_ops = "illegal"'))
    assert verdict(base, fma, "f16 f16 f16 -> f16") == "illegal"
    for name in ("onnx.my.domain.Fma", fma):
        target = load(written(file.dumps(base.with_kernel(name, "f16"))))
        assert verdict(target, fma, "f16 f16 f16 -> f16") == "legal"
        assert verdict(target, fma, "f32 f32 f32 -> f32") == "illegal"


def test_a_base_is_found_beside_the_file_that_extends_it(written):
    written('version = 1\nextends = "ascend-950"', "base.toml")
    target = load(str(written('version = 1\nextends = "base.toml"')))
    assert (target.name, target.copies_outputs) == ("mine", True)


ROW = 'version = 1\n[[row]]\nallow = ["sub"]\ndtypes = ["f32"]\n\n[[row]]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a target file starts with `version = 1`"),
        ("verison = 1", ":1: unknown key 'verison'. Did you mean 'version'?"),
        ("\nversion = 2", ":2: this castopt reads target files of version 1, not 2"),
        ("version = true", ":1: 'version' must be a number"),
        ("version = 1\n# store\nstore = []", ":3: unknown key 'store'. Did you mean 'stores'?"),
        ("version = 1\nstores = [\n'f32',\n'f61']", ":4: unknown dtype 'f61'. Did you mean"),
        ("version = 1\nunlisted_ops = 'ilegal'", "Did you mean 'illegal'?"),
        (
            "version = 1\nfolds_constants = 'yes'",
            ":2: 'folds_constants' has a bad value. Expected `bool`",
        ),
        ("version = 1\nextends = 'ethos-u56'", ":2: unknown target 'ethos-u56'. Did you mean"),
        ("version = 1\nextends = 'mine.toml'", "mine.toml extends itself"),
        ("version = 1\nextends = 'gone.toml'", "gone.toml: No such file"),
        ('version = 1\nextends = "a\\u0000.toml"', ":2: 'a\\x00.toml' is not a name"),
        ("version = 1\n[row]\nallow = 'add'", ":2: 'row' must be tables headed [[row]]"),
        ("version = 1\nrow = [1]", ":2: 'row' must be tables headed [[row]]"),
        ("version = 1\nname = ", "not valid TOML"),
        ("version = 1\nrow = " + "[" * 5000, "nest too deeply"),
        (b"version = 1\nname = '\xe9'", ":2: not UTF-8 text"),
        (b"#" * (MAX_BYTES + 1), "4 MiB at most"),
        (ROW + "allow = ['sofmax']", ":7: unknown op or kind 'sofmax'. Did you mean 'softmax'?"),
        (ROW + "allow = ['onnx.Matmull']", "Did you mean 'onnx.MatMul'?"),
        (ROW + "allow = ['onnx.com.microsft.Gelu']", "Did you mean 'onnx.com.microsoft.Gelu'?"),
        (ROW + "allow = ['Where']", "Did you mean 'onnx.Where'?"),
        (ROW + "allow = ['tosa.conv2']", "Did you mean 'tosa.conv2d'?"),
        (ROW + "allow = []", ":7: 'allow' is empty"),
        (ROW + "allow = [3]", ":7: 'allow' must be a list of strings"),
        (ROW + "deny = 'add'\ndtype = ['f32']", ":8: unknown key 'dtype'. Did you mean 'dtypes'?"),
        (ROW + "dtypes = ['f32']", ":6: a row needs exactly one of"),
        (ROW + "deny = 'add'\nsignatures = ['f16 f16']", ":8: 'f16 f16' is not a signature"),
        (ROW + "deny = 'add'\nsignatures = ['T -> T']", ":8: type variable T has no dtypes"),
        (ROW + "deny = 'add'\nsignatures = ['bf61 -> _']", ":8: unknown dtype 'bf61'"),
        (ROW + "deny = 'add'\nsignatures = '_ -> _'\nT = 'f32'", ":9: unknown key 'T'"),
        (
            ROW + "deny = 'add'\nsignatures = '_ -> _'\ndtypes = 'f32'",
            ":9: a row takes 'dtypes' or",
        ),
        (ROW + "deny = 'add'\nsince = 9\nuntil = 8", ":9: 'until' is before 'since'"),
        (
            ROW + "deny = 'add'\nonly_as = 'selct'",
            ":8: unknown kind 'selct'. Did you mean 'select'",
        ),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_file_is_refused_with_its_line(text, message, written):
    path = written(text)
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{re.escape(message)}"):
        load(path)


def test_a_departure_is_read_and_written(tmp_path):
    row = 'departs = "sign"\ndtypes = "f16"\non = "NaN"\nvaries_with = "dtype"'
    target = custom_target(tmp_path, row, moves_transposes=True)
    (tmp_path / "copy.toml").write_text(file.dumps(target))
    model = pipeline("x:f16[64] | cast f32 | Sign")
    for each in (target, load(tmp_path / "copy.toml")):
        assert each.moves_transposes
        assert not egraph.optimize(model, each).changed
        assert egraph.optimize(model, each, ranges={"x": (-9, 9)}).changed
    with pytest.raises(InputError, match="only a row with 'departs' takes 'on'"):
        custom_target(tmp_path, 'deny = "sign"\non = "nan"')
