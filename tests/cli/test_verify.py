import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from egraph.cli.commands import app
from tests.verification.models import chain, model

TOSA = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tosa.cast %x : (tensor<4xf32>) -> tensor<4xf16>
  %1 = tosa.cast %0 : (tensor<4xf16>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}"""


@pytest.fixture
def castopt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain("float", "float16", "float"), "rounded.onnx")
    onnx.save(chain("float", "float"), "plain.onnx")
    onnx.save(model("(float[4] x) => (float[4] y)", "y = com.example.Mystery(x)"), "odd.onnx")
    (tmp_path / "rounded.mlir").write_text(TOSA)
    np.savez("in.npz", x=[1, 2, 3, 4])
    return lambda line: CliRunner().invoke(app, ["verify", *line.split()])


@pytest.mark.parametrize(
    ("line", "exit_code", "verdict"),
    [
        ("rounded.onnx rounded.onnx", 0, "Same bits"),
        ("rounded.onnx rounded.mlir", 0, "Same bits"),
        ("rounded.mlir plain.onnx", 1, "Different"),
        ("rounded.onnx plain.onnx --atol 0.01 --no-edge-values", 0, "Within tolerance"),
        ("rounded.onnx plain.onnx --rtol 0.001 --range x=1:9", 0, "Within tolerance"),
        ("rounded.onnx plain.onnx --inputs in.npz --only-inputs", 0, "Same bits, over 1 trial."),
        ("plain.onnx odd.onnx", 1, "Not verified: odd.onnx cannot run"),
    ],
)
def test_the_last_line_and_the_exit_code_give_the_verdict(castopt, line, exit_code, verdict):
    result = castopt(line)
    assert result.exit_code == exit_code
    assert result.stdout.splitlines()[-1].startswith(verdict)


def test_a_target_shows_error_latency_and_memory_side_by_side(castopt):
    line = "rounded.onnx plain.onnx --target onnxruntime-cpu --inputs in.npz --only-inputs"
    rows = [row.split("  ")[1] for row in castopt(line).stdout.splitlines()[3:7]]
    assert rows == ["latency, ms", "peak memory, MB", "largest error", "relative error"]
    runs = json.loads(castopt(f"{line} --json").stdout)["runtime"]
    assert (runs["reference"], runs["trial"]) == ("runtime", "the given inputs")
    assert runs["before"]["latency_seconds"] > 0 < runs["after"]["latency_seconds"]


def test_functions_that_did_not_run_are_owned_up_to(castopt, tmp_path):
    (tmp_path / "two.mlir").write_text(f"{TOSA}\n{TOSA.replace('@main', '@other')}")
    assert "Only the main function" in castopt("two.mlir two.mlir").stdout
    assert "Only the main function" not in castopt("rounded.mlir rounded.mlir").stdout


def test_json_is_strict_even_if_the_error_is_infinite(castopt):
    report = json.loads(
        castopt("rounded.onnx plain.onnx --json").stdout, parse_constant=pytest.fail
    )
    assert (report["passed"], report["outcome"]) == (False, "different")
    assert report["outputs"][0]["largest_error"] is None
    assert report["outputs"][0]["relative_error"] is None
    assert report["outputs"][0]["parts_at"] == "y"
