import json
import sys

import onnx
import pytest

from egraph.cli import main
from tests.support import ORT, pipeline


@pytest.fixture
def optimize(tmp_path, monkeypatch, capsys):
    """Runs the command on a pipeline, and gives its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        onnx.save(pipeline(text), "in.onnx")
        monkeypatch.setattr(
            sys, "argv", ["castopt", "optimize", "in.onnx", "-o", "out.onnx", *options]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code, " ".join(printed.out.split()), printed.err

    return run


def test_the_summary_has_the_figures_and_the_proof(optimize):
    code, out, err = optimize("x:bf16[1000] | Exp", "--target", ORT)
    assert (code, err) == (0, "")
    for part in ("illegal ops 1 0", "casts 0 2", "cast bytes 0 B 12.0 kB", "Proven optimal"):
        assert part in out
    assert len(onnx.load("out.onnx").graph.node) == 3


def test_json_is_one_object(optimize):
    _, out, _ = optimize("x:bf16['n'] | Exp", "--target", ORT, "--json", "--dim", "n=10")
    summary = json.loads(out)
    assert (summary["optimal"], summary["after"]["cast_bytes"]) == (True, 120)
    assert summary["cost"] == summary["lower_bound"]


def test_the_file_of_the_weights_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(pipeline("x:bf16 | Add 1"), "in.onnx", save_as_external_data=True, size_threshold=0)
    arguments = ["optimize", "in.onnx", "-o", "out.onnx", "--target", "any"]
    monkeypatch.setattr(sys, "argv", ["castopt", *arguments])
    with pytest.raises(SystemExit):
        main()
    (weights,) = tmp_path.glob("weights-*.data")
    assert f"Wrote out.onnx and {weights.name}." in capsys.readouterr().out


def test_a_guessed_size_is_reported(optimize):
    _, out, _ = optimize("x:bf16['batch','seq'] | Exp", "--target", ORT)
    assert "Guessed sizes: batch=1, seq=128. 100% of the bytes" in out


def test_f16_is_compared_with_the_runtimes_own_casts(optimize):
    model = "x:f16[1000] | Exp | Sin | Cos"
    _, out, _ = optimize(model, "--target", ORT)
    assert out.startswith("Runs as it is: nothing found is cheaper.")
    assert "ops that the runtime widens 3 3 casts 2 2" in out
    _, out, _ = optimize(model, "--target", ORT, "--numerics", "exact")
    assert "casts 2 6" in out
    assert "slower than the input" in out
    assert "--numerics relaxed would drop roundings, and save about 41% of the cost" in out
    _, out, _ = optimize(model, "--target", ORT, "--numerics", "relaxed")
    assert "casts 2 2" in out
    assert "slower" not in out


def test_no_legal_program_exits_1_and_writes_nothing(optimize, tmp_path):
    code, out, err = optimize("x:f32 | Exp", "--target", "ethos-u55")
    assert (code, out) == (1, "")
    assert "in.onnx" in err
    assert "Quantize it" in err
    assert not (tmp_path / "out.onnx").exists()


def test_every_option_reaches_the_optimizer(optimize):
    options = ["--range", "x=0:9", "--io-dtype", "y=f16", "--cost", "casts", "--time-limit", "5"]
    code, out, _ = optimize("x:i64 | cast i8 | cast f32", "--target", "ANY", *options)
    assert code == 0
    assert "casts 2 1" in out
    assert "'x' lies in 0:9" in out
