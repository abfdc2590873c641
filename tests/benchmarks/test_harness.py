"""`egraph.bench` and `castopt bench`, on a user's own files."""

import csv
import json
import os
import shutil

import onnx
import pytest

import egraph
from egraph.benchmarks import harness, timing
from egraph.formats.tosa.binary import encoded
from tests.formats.tosa.test_binary import needs_tools
from tests.robustness.command import castopt
from tests.support import pipeline

QUICK = {"timed": False, "latency": 0}
NAME = "=a|<b>$x$.onnx"

MINE = """
import shutil
from egraph import extract

def copy(source, output):
    shutil.copyfile(source, output)

def tree(problem):
    return extract.tree(problem)

def ops(node):
    return 1
"""


@pytest.fixture
def model(tmp_path):
    onnx.save(pipeline("x:bf16[4,8] | Exp | transpose 1,0 | Sin"), tmp_path / NAME)
    return tmp_path / NAME


def by_tool(results, column):
    return {row["tool"]: row[column] for row in results}


def test_the_command_takes_a_users_tool_extractor_target_and_cost(model, tmp_path):
    (mine := tmp_path / "mine.py").write_text(MINE)
    options = ["--tool", "castopt", "--tool", f"{mine}:copy", "--extractor", f"{mine}:tree"]
    options += ["--cost", f"{mine}:ops", "--target", "any", "--no-timed", "--latency", "0"]
    done = castopt("bench", model, *options, "-o", tmp_path / "run.csv")
    assert done.returncode == 0, done.stderr
    assert "=a\\|&lt;b>$x$.onnx" in done.stdout

    saved = json.loads((tmp_path / "run.json").read_text())
    assert by_tool(saved["results"], "cost") == dict.fromkeys(
        ["input", "castopt", "copy", "castopt+tree"], 3
    )
    assert "onnxruntime" in saved["versions"]
    with (tmp_path / "run.csv").open() as file:
        assert {row["model"] for row in csv.DictReader(file)} == {f"'{NAME}"}
    assert b"/Type3" not in (tmp_path / "run.pdf").read_bytes()
    assert (tmp_path / "run.svg").read_text().startswith("<?xml")


def test_each_failure_stays_in_its_row(model):
    tools = {
        "raises": lambda source, output: 1 / 0,
        "exits": lambda source, output: exit(3),
        "idle": lambda source, output: None,
        "garbage": lambda source, output: output.write_text("no model"),
        "relaxed": {"numerics": "relaxed"},
    }
    results = egraph.bench(model, [tools, "castopt"], **QUICK)
    assert by_tool(results, "status") == {
        **dict.fromkeys(["input", "garbage"], "does not load"),
        **dict.fromkeys(["raises", "exits", "idle"], "failed"),
        **dict.fromkeys(["relaxed", "castopt"], "ok"),
    }
    assert by_tool(results, "casts")["relaxed"] == 2 < by_tool(results, "casts")["castopt"]
    assert "wrote no file" in str(results)
    labels = [text.get_text() for text in results.plot(columns=["casts"]).axes[0].texts]
    assert labels[:2] == ["does not load", "failed"]


def test_a_lambda_is_timed_in_a_process_of_its_own(model, monkeypatch):
    monkeypatch.setattr(timing, "MOST_ROUNDS", 2)
    here = os.getpid()
    tool = {"mine": lambda source, output: os.getpid() == here or shutil.copyfile(source, output)}
    _, row = egraph.bench(model, tool, latency=0)
    assert row["seconds"] > 0
    assert row["file_bytes"] == model.stat().st_size


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"tools": ["castop"]}, "Did you mean 'castopt'"),
        ({"tools": []}, "no tool was given"),
        ({"tools": [7]}, "Give a function of two paths"),
        ({"tools": {"input": print}}, "two rows would be called 'input'"),
        ({"targt": "any"}, "Did you mean 'target'"),
        ({"target": "nowhere"}, "nowhere"),
        ({"cost": "trafic"}, "Did you mean 'traffic'"),
        ({"latency": float("nan")}, "Give 0 or more"),
        ({"models": pipeline("x:f32 | Exp")}, "give each model as a path"),
        ({"models": "absent.onnx"}, "absent.onnx: found no"),
    ],
)
def test_bad_arguments_are_refused_before_any_tool_runs(model, arguments, fault):
    with pytest.raises(egraph.InputError, match=fault):
        egraph.bench(**{"models": model, **arguments})


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--tool", "absent.py:f"], "absent.py: cannot load it"),
        (["--tool", "shutil:copyfil"], "Did you mean 'copyfile'"),
        (["--extractor", "greedy"], "expected FILE.py:FUNCTION"),
        (["-o", "no/such/folder/run"], "there is no folder"),
    ],
)
def test_the_command_names_what_is_wrong(model, options, fault):
    done = castopt("bench", model, *options)
    assert done.returncode == 2
    assert fault in done.stderr


def test_a_broken_model_and_a_missing_extra_are_named(model, monkeypatch):
    model.write_text("no model")
    with pytest.raises(egraph.InputError, match="ONNX"):
        egraph.bench(model)
    monkeypatch.setattr(harness, "find_spec", lambda name: name != "matplotlib")
    with pytest.raises(egraph.InputError, match=r"needs matplotlib.*`bench` extra"):
        egraph.bench(model)


TRANSPOSED_TWICE = """
func.func @main(%x: tensor<8x4xi8>) -> tensor<8x4xi8> {
  %a = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<8x4xi8>) -> tensor<4x8xi8>
  %b = tosa.clamp %a {min_val = 0 : i8, max_val = 9 : i8} : (tensor<4x8xi8>) -> tensor<4x8xi8>
  %y = tosa.transpose %b {perms = array<i32: 1, 0>} : (tensor<4x8xi8>) -> tensor<8x4xi8>
  return %y : tensor<8x4xi8>
}"""


@needs_tools
@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs MLIR")
def test_vela_judges_a_binary_model_for_an_ethos_target(tmp_path):
    path = tmp_path / "model.tosa"
    path.write_bytes(encoded(TRANSPOSED_TWICE, path))
    before, after = egraph.bench(path, "castopt", target="ethos-u85", cost="ethos-u85", **QUICK)
    assert after["vela_cycles"] < before["vela_cycles"]
