"""Each kind of bad input, through the command. The readers' own tests have the many variations."""

import os
from pathlib import Path

import pytest

from tests.robustness.command import assert_refused, castopt, contents
from tests.robustness.models import MLIR, onnx_model, weighted_model

ONNX = onnx_model().SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
CYCLE = onnx_model("t = Neg(y) y = Add(t, x)").SerializeToString()
UNDEFINED = onnx_model("y = Neg(z)").SerializeToString()

BAD_MODELS = {
    "cut.onnx": (ONNX[:-9], "cut short"),
    "mlir.onnx": (MLIR.encode(), "not an ONNX model"),
    "cycle.onnx": (CYCLE, "a cycle"),
    "undefined.onnx": (UNDEFINED, "'z', which the Neg node 'y' reads, is never defined"),
    "alone.onnx": (weighted_model("gone.data").SerializeToString(), "cannot read its weights"),
    "outside.onnx": (weighted_model("../w.data").SerializeToString(), "outside the model's folder"),
    "cut.mlir": (MLIR[:150].encode(), "line 3"),
    "onnx.mlir": (ONNX, "line "),
    "cycle.mlir": (MLIR.replace("cast %x", "cast %y").encode(), "line 2"),
    "undefined.mlir": (MLIR.replace("exp %back", "exp %z").encode(), "line 4"),
    # With PyTorch the message is its loader's, and without it says how to install it.
    "onnx.pt2": (ONNX, "PyTorch"),
    "cut.pt2": (b"PK\3\4\0\0\10\10", "PyTorch"),
    "model.safetensors": (b"\10\0\0\0\0\0\0\0{}", "reads .onnx, .mlir, "),
    **{f"empty.{suffix}": (b"", "is empty") for suffix in ("onnx", "mlir", "pt2")},
    **{f"lfs.{suffix}": (LFS_POINTER, "git lfs pull") for suffix in ("onnx", "mlir", "pt2")},
}
OPTIMIZE = "optimize good.onnx -o out.onnx --target any"


def refuse(folder, line, *phrases):
    before = contents(folder)
    assert_refused(castopt(*line.split()), *phrases)
    assert contents(folder) == before


@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_bad_model(folder, name):
    content, cause = BAD_MODELS[name]
    Path(name).write_bytes(content)
    refuse(folder, f"optimize {name} -o out{Path(name).suffix} --target any", name, cause)
    refuse(folder, f"check {name} --target any", name, cause)
    refuse(folder, f"verify good.onnx {name}", name, cause)
    refuse(folder, f"lower-casts {name} -o out.mlir", name, cause)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Path.mkdir, "is a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: None, "No such file"),
        (lambda path: path.symlink_to(path), "symbolic links"),
    ],
)
@pytest.mark.parametrize("name", ["model.onnx", "model.mlir", "model.pt2"])
def test_a_model_that_is_no_file(folder, name, make, cause):
    make(Path(name))
    refuse(folder, f"optimize {name} -o out{Path(name).suffix} --target any", name, cause)


@pytest.mark.parametrize(
    ("option", "row", "line", "nearest"),
    [
        ("--target", 'allow = ["add"]\ndtpyes = ["f32"]', 5, "dtypes"),
        ("--target", 'allow = ["add"]\ndtypes = ["flaot32"]', 5, "float32"),
        ("--target", 'allow = ["onnx.MatMull"]', 4, "onnx.MatMul"),
        ("--cost", 'ops = ["add"]\nper_bite = 1', 5, "per_byte"),
        ("--cost", 'ops = ["add"]\ndtypes = ["flaot32"]\nper_op = 1', 5, "float32"),
        ("--cost", 'ops = ["matmull"]\nper_op = 1', 4, "matmul"),
    ],
)
def test_a_mistyped_table(folder, option, row, line, nearest):
    top = "per_op = 1" if option == "--cost" else 'name = "mine"'
    Path("mine.toml").write_text(f"version = 1\n{top}\n[[row]]\n{row}\n")
    refuse(folder, f"{OPTIMIZE} {option} mine.toml", f"mine.toml:{line}:", f"mean '{nearest}'?")


@pytest.mark.parametrize("option", ["--target", "--cost"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "version = 1"), (b'version = 1\nname = "cut', "TOML"), (b"\n\xff\xfe", ":2: not UTF-8")],
)
def test_a_damaged_table(folder, option, content, cause):
    Path("mine.toml").write_bytes(content)
    refuse(folder, f"{OPTIMIZE} {option} mine.toml", "mine.toml", cause)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1"),
        (b'{"nodes": {\n"a": {"op"', "line 2"),
        (LFS_POINTER, "line 1"),
        (b'{"ndoes": {}}', "'nodes'"),
        (b'{"nodes": {"a": {"op": "f", "children": [], "eclas": "1"}}}', "'eclass'"),
    ],
)
def test_a_bad_e_graph(folder, content, cause):
    Path("graph.json").write_bytes(content)
    refuse(folder, "extract graph.json", "graph.json", cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target onnxruntime", "Did you mean 'onnxruntime-cpu'?"),
        ("--target TOSA-1.0+FP+bf61", "Did you mean 'bf16'?"),
        ("--target gone.toml", "gone.toml: No such file"),
        ("--numerics exakt", "Did you mean 'exact'?"),
        ("--cost trafic", "Did you mean 'traffic'?"),
        ("--dim bacth=4", "Did you mean 'batch'?"),
        ("--dim batch", "expected NAME=N"),
        ("--dim batch=-1", "negative"),
        ("--range xx=0:1", "Did you mean 'x'?"),
        ("--range x=0", "expected NAME=LO:HI"),
        ("--range x=1:0", "--range 'x'"),
        ("--range x=nan:1", "--range 'x'"),
        ("--keep wdie", "Did you mean 'wide'?"),
        ("--io-dtype past*=f32", "names no input or output"),
        ("--io-dtype x=f33", "Did you mean 'f32'?"),
        ("--time-limit -1", "more than 0 seconds"),
        ("-o gone/out.onnx", "there is no folder"),
        ("-o temporary", "not a regular file"),
        (f"-o {'n' * 300}.onnx", "too long"),
        ("--report gone/page.html", "there is no folder"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_option(folder, options, cause):
    refuse(folder, f"{OPTIMIZE} {options}", cause)


def test_lowered_casts_are_not_written_under_the_name_of_a_binary_form(folder):
    refuse(folder, "lower-casts good.mlir -o out.tosa", "out.tosa", "writes MLIR text")
