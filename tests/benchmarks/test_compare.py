import json
import platform
import shutil
from dataclasses import replace

import onnx
import pytest
from typer.testing import CliRunner

from benchmarks import commands, corpus, features, generated, tables, timing
from benchmarks.__main__ import app
from benchmarks.claims import broken_claims
from benchmarks.compare import Row, compare
from benchmarks.corpus import Model
from benchmarks.folders import BUNDLED
from benchmarks.timing import Timing
from benchmarks.tools import Tool, select
from egraph.errors import InputError
from tests.robustness.command import castopt
from tests.robustness.models import MLIR

GPT2 = Model.at(BUNDLED / "gpt2_fp16.onnx")


def copy(model, output):
    shutil.copyfile(model.path, output)


def refuse(model, output):
    raise ValueError("not today")


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("family", generated.FAMILIES)
def test_generated_graphs_are_valid_and_of_the_size_asked_for(family, tmp_path):
    path = generated.write_graph(family, 1000, tmp_path)
    onnx.checker.check_model(path, full_check=True)
    assert 900 < len(onnx.load(path).graph.node) < 1100


def test_heavy_model_is_valid_and_keeps_its_weights_outside(tmp_path):
    path = generated.write_heavy_model(100_000, tmp_path, width=64)
    onnx.checker.check_model(path, full_check=True)
    assert path.stat().st_size < 10_000 < 100_000 < path.with_suffix(".data").stat().st_size


def test_baselines_legalize_and_shortening_saves_casts():
    before, wrapped, shortened = compare(Model.at(BUNDLED / "llama_bf16.onnx"), select(["wrap*"]))
    assert not before.judgement.legal
    assert wrapped.error < 0.03
    assert shortened.error < 0.03
    assert shortened.cost < wrapped.cost


def test_a_missing_tool_and_a_failing_one_are_rows():
    tools = [Tool("absent", "peers", copy, needs="no_such_tool"), Tool("broken", "peers", refuse)]
    rows = compare(GPT2, tools)
    cells = tables.summary(rows).splitlines()[-1].replace(" ", "").split("|")
    assert cells[3:5] == ["missing", "failed"]
    assert "ValueError: not today" in tables.details(rows)


def test_castopt_is_set_beside_the_fastest_peer_that_ran():
    rows = [
        Row("m", "castopt", "ours", timing=Timing(runs=[9, 2, 2])),
        Row("m", "wrap", "baselines", timing=Timing(runs=[1])),
        Row("m", "slow", "peers", timing=Timing(runs=[7])),
        Row("m", "fast", "peers", timing=Timing(runs=[3])),
        Row("m", "broken", "peers", timing=Timing("crashed")),
    ]
    assert tables.times(rows).replace(" ", "").endswith("|failed|1.50|")


def test_claims_catch_a_loss_and_a_wrong_answer():
    before, ours, wrapped = compare(GPT2, select(["castopt-exact", "wrap"]))
    assert not list(broken_claims([before, ours, wrapped]))
    (loss,) = broken_claims([before, replace(ours, cost=wrapped.cost + 1), wrapped])
    (wrong,) = broken_claims([before, replace(ours, error=0.5)])
    bits, moves = broken_claims([before, replace(ours, tool="castopt")])
    assert "other bits than the input" in bits
    assert "loses to input" in moves
    assert "loses to wrap" in loss
    assert "off by 50.0%" in wrong


@pytest.mark.parametrize("selection", ["no/such/folder", "unet:many", "bundled:nothing*"])
def test_a_bad_selection_is_named(selection, tmp_path):
    with pytest.raises(InputError, match=selection.rstrip("*")):
        corpus.collect([selection], tmp_path)


def test_a_run_is_saved_and_published(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "MOST_ROUNDS", 1)
    page = tmp_path / "page.md"
    blocks = [
        f"<!-- {name} -->\n{old}\n<!-- end -->\n"
        for name, old in (("run Time", "stale"), ("other", "kept"))
    ]
    page.write_text(f"On Python {platform.python_version()}\n{''.join(blocks)}![](page/run.svg)\n")
    invoke("compare", "residual:20", "--tool", "castopt", "--latency", 0.01, "-o", tmp_path / "run")
    invoke("publish", "--folder", tmp_path, "--page", page)

    _, ours = json.loads((tmp_path / "run.json").read_text())["results"]
    assert ours["judgement"]["legal"]
    assert ours["gap"] == pytest.approx(0)
    counts = {"residual_20.onnx": 1, "stale": 0, "kept": 1, "Python": 1, "egglog": 1, "Bytes": 0}
    assert {word: page.read_text().count(word) for word in counts} == counts
    assert (tmp_path / "page" / "run.svg").exists()


def test_every_feature_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "take_turns", lambda jobs, _: map(timing.run_untimed, jobs))
    monkeypatch.setattr(commands.subprocess, "run", lambda words, **_: castopt(*words[1:]))
    model = tmp_path / "model.mlir"
    model.write_text(MLIR)
    results = list(features.times(Model.at(model), runs=1))
    assert [result.timing.failure for result in results] == [""] * 11
