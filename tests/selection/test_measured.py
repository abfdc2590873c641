"""By default, no result takes more of Vela's cycles or SRAM than its input."""

import csv
import subprocess

import pytest

import egraph
from benchmarks import vela
from tests.formats.tosa.mlir_tools import read
from tests.formats.tosa.models import function
from tests.formats.tosa.quantized_functions import Chain, random_function
from tests.formats.tosa.test_binary import needs_tools


def flatbuffer(text, folder):
    (program := read(str(text))).save(program.graphs, path := folder / "model.tosa")
    return path


def figures(model, npu):
    folder = model.with_suffix("")
    options = "--accelerator-config", npu, "--output-format", "raw", "--output-dir", folder
    subprocess.run(["vela", model, *options], check=True, capture_output=True)
    (row,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    return float(row["cycles_total"]), float(row["sram_memory_used"]) * 1024


@needs_tools
def test_a_vision_stem_gains_and_keeps_its_bits(tmp_path):
    stem = Chain(1, 3, 32, 32).transpose(0, 2, 3, 1).conv(32, 4).table().transpose(0, 3, 1, 2)
    model, output = flatbuffer(stem, tmp_path), tmp_path / "output.tosa"
    (result := egraph.optimize(model, "ethos-u85")).save(output)
    before, after = figures(model, "ethos-u85-256"), figures(output, "ethos-u85-256")
    assert before[0] >= 1.5 * after[0]
    assert before[1] >= after[1]
    assert result.summary().to_json()["vela"]["after"] == {
        "cycles": after[0],
        "sram_bytes": after[1],
    }
    assert "fewer cycles" in result.summary().outcome
    assert vela.reference_outputs(output) == vela.reference_outputs(model)


@needs_tools
@pytest.mark.parametrize(
    ("seed", "target"), [(1, "ethos-u55"), (2, "ethos-u85")], ids=["cycles", "SRAM"]
)
def test_a_change_that_only_the_costs_favour_is_left_out(tmp_path, seed, target):
    space, path = egraph.saturate(read(random_function(seed)), target), tmp_path / "model.tosa"
    result = space.extract()
    space.extract(target).save(path)
    assert not vela.estimate(path, target).is_within(result.vela.before)
    assert result.vela.after.is_within(result.vela.before)
    assert not result.optimal
    assert "Vela showed no gain" in str(result)


@needs_tools
def test_options_that_vela_refuses_are_reported(tmp_path):
    target = tmp_path / "chip.toml"
    target.write_text('version = 1\nextends = "ethos-u85"\nvela = ["--accelerator-config", "u99"]')
    result = egraph.optimize(read(random_function(2)), target)
    assert "u99" in result.vela.refusal
    assert "Vela cannot compile the input" in str(result)


@needs_tools
def test_an_open_batch_is_named_as_what_vela_refuses():
    steps = (f"%{y} = abs %{x} -> i32[?,8]" for x, y in ("xa", "xb"))
    model = read(function("%x: i32[?,8]", *steps, "%y = add %a, %b -> i32[?,8]", "%y"))
    legality = egraph.check(model, "ethos-u55")
    assert (legality.ok, legality.illegal, legality.open_inputs) == (False, [], ["x"])
    assert egraph.check(model, "TOSA-1.0+INT").ok
    summary = egraph.optimize(model, "ethos-u55").summary()
    assert summary.outcome == "Rewritten, but Vela cannot confirm it."
    assert "Vela needs fixed sizes, and some are open in 'x'" in str(summary)
    assert "Warning" not in str(summary)


def test_without_vela_only_what_legality_needs_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    chain = Chain(8, 8).transpose(1, 0).table().transpose(1, 0)
    chain.op(f"concat {chain.x}, %x {{axis = 1 : i32}}", [8, 16]).op(
        f"abs {chain.widen().x}", dtype="i32"
    )
    text = str(chain.narrow().reduce("reduce_max", 0))
    assert not egraph.optimize(read(text), "ethos-u85").changed

    result = egraph.optimize(read(text), "ethos-u55")
    assert egraph.check(read(result.model), "ethos-u55").ok
    assert result.model.count("tosa.transpose") == 2
    assert "pipx install ethos-u-vela" in " ".join(str(result).split())


@needs_tools
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_functions_never_lose(tmp_path, seed):
    for row in vela.compare(flatbuffer(random_function(seed), tmp_path)):
        assert row.same_bits
        assert row.after.is_within(row.before or row.after)
