import json
from dataclasses import replace

import onnxruntime
import pytest
from typer.testing import CliRunner

import egraph
from egraph.cli.commands import app
from egraph.costs.calibration import calibrator
from egraph.costs.calibration.fit import fit_prices
from egraph.costs.calibration.probes import probes
from egraph.costs.calibration.timing import model_of, session_of
from egraph.costs.lookup import cost_model
from egraph.costs.table import CostTable
from egraph.ir import DType
from egraph.targets.names import row_name
from tests.costs.enodes import enode, matmul, view

PRODUCTS = [matmul("f32", *sizes) for sizes in [(2, 2, 2), (1, 900, 900), (99, 99, 99), (9, 9, 9)]]
PRICES = ("per_byte", "per_flop")


def probe_of(op):
    return next(probe for probe in probes() if probe.op == op)


def test_a_fit_recovers_the_prices_behind_the_timings():
    prices = {"per_op": 0.5, "per_byte": 2e-5, "per_flop": 1e-5}
    assert fit_prices(PRODUCTS, list(map(CostTable(prices), PRODUCTS)), PRICES) == prices


def test_a_fit_has_no_negative_price_even_where_larger_ops_were_faster():
    prices = fit_prices(PRODUCTS, [4.0, 1.0, 2.0, 3.0], PRICES)
    assert list(prices) == ["per_op"]
    assert 1 < prices["per_op"] < 4


def test_every_probe_stands_for_real_ops():
    names = [name for probe in probes() for name in probe.stands_for]
    assert list(map(row_name, names)) == names


@pytest.mark.parametrize("op", ["Add", "Cast", "Reshape", "Conv", "MaxPool"])
def test_the_runtime_runs_every_copy_though_nothing_reads_it(op, tmp_path, monkeypatch):
    def profiling(options=onnxruntime.SessionOptions):
        made = options()
        made.enable_profiling, made.profile_file_prefix = True, str(tmp_path / "profile")
        return made

    monkeypatch.setattr(onnxruntime, "SessionOptions", profiling)
    probe = probe_of(op)
    model, feeds = model_of(probe, probe.uses[0], DType.F32, copies=5)
    session = session_of(model, 1, optimized=probe.needs_optimizer)
    session.run(None, feeds)
    events = json.loads((tmp_path / session.end_profiling()).read_bytes())
    assert [event["args"].get("op_name") for event in events].count(op) == 5


def test_a_burst_of_noise_does_not_reach_the_table(monkeypatch):
    """On a made-up machine, where a call takes 7 µs and a Relu 1 µs and 1 ns an element."""
    relu = replace(probe_of("Relu"), dtypes=[DType.F32])
    calls = []

    def fastest_run(model, feeds, threads, optimized):
        calls.append(model)
        copies = len(model.graph.node) - 1
        is_first_pass = len(calls) <= len(relu.uses) + 1
        return (7e-6 + copies * (1e-6 + 1e-9 * feeds["operand0"].size)) * (
            9 if is_first_pass else 1
        )

    monkeypatch.setattr(calibrator, "fastest_run", fastest_run)
    table = calibrator.measure([relu], threads=1)
    node = enode("Relu", "relu", view("f32", 5000), view("f32", 5000))
    assert table(node) == pytest.approx(6)


def test_the_command_measures_every_probe_and_writes_a_table_that_loads(tmp_path, monkeypatch):
    smallest = [replace(probe, uses=probe.uses[:1]) for probe in probes()]
    monkeypatch.setattr(calibrator, "probes", lambda: smallest)
    monkeypatch.setattr(calibrator, "PASSES", 1)
    result = CliRunner().invoke(app, ["calibrate", "-o", str(tmp_path / "costs.toml")])
    assert result.exit_code == 0, result.output
    table = cost_model(tmp_path / "costs.toml")
    assert {row.ops for row in table.rows} == {probe.stands_for for probe in smallest}
    assert any((row.dtypes, row.to) == (("bf16",), ("f32",)) for row in table.rows)
    assert onnxruntime.__version__ in table.description


@pytest.mark.parametrize(
    ("output", "threads", "message"), [("no/costs.toml", 1, "no folder"), ("a.toml", 0, "threads")]
)
def test_bad_options_are_refused_before_any_work(output, threads, message, tmp_path):
    with pytest.raises(egraph.InputError, match=message):
        egraph.calibrate(tmp_path / output, threads=threads, progress=pytest.fail)
