"""With no ONNX Runtime that it can use, castopt optimizes as ever, and says what needs one."""

from pathlib import Path

import onnx
import pytest

import egraph
from tests.formats.onnx.graphs import model_of
from tests.robustness.command import assert_refused, castopt_process

MODEL = Path(__file__).parents[1] / "examples" / "models" / "gpt2_fp16.onnx"
ABSENT = "import sys; sys.modules['onnxruntime'] = None"
#: The evaluator has no kernel of its own for `Trilu`.
CONSTANT_MASK = """(float[2, 2] x) => (float[2, 2] y) <float[2, 2] ones = {1, 1, 1, 1}>
    { mask = Trilu(ones) y = Mul(x, mask) }"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_constants_are_folded_and_the_result_is_verified():
    onnx.save(model_of(CONSTANT_MASK), "in.onnx")
    for line in ("optimize in.onnx -o out.onnx -t onnxruntime-cpu", "verify in.onnx out.onnx"):
        done = castopt_process(*line.split(), prelude=ABSENT)
        assert (done.returncode, done.stderr) == (0, "")
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == ["Mul"]
    assert egraph.verify("in.onnx", "out.onnx", target="onnxruntime-cpu")


def test_an_op_that_only_the_runtime_has_names_the_extra():
    onnx.save(model_of("(float[4] x) => (float[4] y) { y = com.microsoft.Gelu(x) }"), "in.onnx")
    done = castopt_process("verify", "in.onnx", "in.onnx", prelude=ABSENT)
    assert done.returncode == 1
    assert "`onnxruntime` extra" in done.stdout


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (None, "none is installed"),
        ("", "yours does not load"),
        ("raise ImportError('DLL load failed')", "DLL load failed"),
        ("__version__ = '1.9.0'", "yours is 1.9.0"),
    ],
)
def test_verifying_on_the_runtime_names_the_fault_and_the_extra(source, fault):
    Path("onnxruntime.py").write_text(source or "")
    prelude = ABSENT if source is None else "import sys; sys.path.insert(0, '.')"
    done = castopt_process("verify", MODEL, MODEL, "-t", "onnxruntime-cpu", prelude=prelude)
    assert_refused(done, fault, "`onnxruntime` extra")


def test_calibrating_names_the_extra():
    prelude = f"{ABSENT}; from egraph import *"
    done = castopt_process("calibrate", "-o", "costs.toml", prelude=prelude)
    assert_refused(done, "`onnxruntime` extra")
