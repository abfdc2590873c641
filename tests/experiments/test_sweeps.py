import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import egraph
from benchmarks.folders import BUNDLED
from egraph import InputError
from egraph.experiments import subjects
from egraph.lang import Tensor, equality, op
from egraph.targets import load

RESNET, BERT = BUNDLED / "resnet_bf16.onnx", BUNDLED / "bert_bf16.onnx"


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def negated_twice():
    graph = egraph.GraphBuilder()
    negated = -graph.input("x", "f32", [8]).op("Exp")
    return graph.build(y=(-negated).op("Sin"))


def ops_left_with_a_custom_rule(executor):
    def double_negation(x: Tensor):
        yield equality("double-negation", op("neg", op("neg", x)), x)

    table = egraph.sweep(
        {"with": negated_twice(), "without": negated_twice()},
        load("ascend-910b").with_kernel("add", "bf16"),
        costs=lambda node: 10,
        executor=executor,
        per_model={"with": {"rules": [double_negation]}},
    )
    return [(row["reason"], row["ops"], row["cost"]) for row in table]


def test_each_cell_is_what_optimize_gives_from_one_saturation_a_space(threads, monkeypatch):
    saturated = []
    monkeypatch.setattr(
        subjects, "saturate", lambda *a, **k: saturated.append(a) or egraph.saturate(*a, **k)
    )
    axes = [RESNET], ["any", "onnxruntime-cpu"], ["exact", "relaxed"], ["traffic", "roofline"]
    frame = pd.DataFrame(egraph.sweep(*axes, executor=threads))
    assert len(saturated) == 4
    assert list(frame.cost) == [egraph.optimize(*cell, cost=c).cost for *cell, c in product(*axes)]
    labels = frame[["model", "target", "numerics", "cost_model"]].itertuples(index=False, name=None)
    assert list(labels) == list(product([RESNET.name], *axes[1:]))
    assert frame.optimal.all()
    assert frame.notna().all(axis=None)


def test_a_failed_cell_is_a_row_with_its_reason(threads):
    costs = {"fine": "traffic", "negative": lambda node: -1, "broken": lambda node: 1 / 0}
    table = egraph.sweep([RESNET, "gone.onnx"], ["any", "ethos-u55"], costs=costs, executor=threads)
    fine, negative, broken, infeasible, *_, missing = table
    assert (fine["status"], fine["reason"]) == ("ok", "")
    assert (negative["status"], negative["cost"]) == ("error", None)
    assert "the cost model gave -1" in negative["reason"]
    assert broken["reason"] == "ZeroDivisionError: division by zero"
    assert infeasible["status"] == "infeasible"
    assert "gone.onnx: No such file" in missing["reason"]
    assert all(list(row) == list(fine) for row in table)


def test_what_cannot_be_sent_is_a_row_too(threads):
    lock = threading.Lock()
    (row,) = egraph.sweep(RESNET, costs=lambda node: lock.locked() + 1, executor=threads)
    assert "cannot pickle" in row["reason"]


def test_namesakes_get_rows_of_their_own(threads):
    table = egraph.sweep(negated_twice(), costs=[lambda _: 1, lambda _: 2], executor=threads)
    assert {row["cost_model"]: row["cost"] for row in table} == {"<lambda> #1": 4, "<lambda> #2": 8}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "ethos-55"}, "Did you mean 'ethos-u55'"),
        ({"numerics": ["exact", "relaxd"]}, "unknown numerics level 'relaxd'"),
        ({"costs": "trafic"}, "Did you mean 'traffic'"),
        ({"costs": []}, "Give at least one"),
        ({"dim": {"seq": 1}}, "Did you mean 'dims'"),
        ({"per_model": {"bert_bf16": {}}}, "Did you mean 'bert_bf16.onnx'"),
    ],
)
def test_a_mistyped_argument_is_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        egraph.sweep(BERT, **options)


def test_a_worker_that_dies_fails_only_its_own_cell():
    def fatal_on_convolutions(node):
        return os._exit(1) if node.kind == "conv" else 1

    table = egraph.sweep([RESNET, negated_twice()], costs=fatal_on_convolutions)
    assert [row["status"] for row in table] == ["error", "ok"]


def test_a_dask_cluster_runs_a_lambda_and_a_custom_rule(tmp_path):
    with (
        LocalCluster(
            n_workers=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):
        assert ops_left_with_a_custom_rule(client.get_executor()) == [("", 2, 20), ("", 4, 40)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pool_that_forks_after_egglog_has_run_does_not_hang():
    egraph.optimize(BERT, "onnxruntime-cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        (row,) = egraph.sweep(BERT, "onnxruntime-cpu", executor=executor)
    assert row["status"] == "ok"


def in_a_pool(task):
    if task == "sweep":
        return egraph.sweep(RESNET, "onnxruntime-cpu")[0]["status"]
    try:
        return egraph.optimize(RESNET, "onnxruntime-cpu").changed and "ok"
    except egraph.CastoptError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_forked_pool_a_sweep_runs_and_optimize_runs_or_gives_the_way_out():
    egraph.optimize(RESNET, "onnxruntime-cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        swept, optimized = pool.map_async(in_a_pool, ["sweep", "optimize"]).get(60)
    assert swept == "ok"
    assert optimized == "ok" or 'get_context("spawn")' in optimized


SCRIPT = f"""
from __future__ import annotations
import egraph
from egraph.lang import Conversion, Tensor, equality

def own(x: Tensor, d: Conversion):
    yield equality("cast-once", x.cast(d).cast(d), x.cast(d))

print("started")
(row,) = egraph.sweep({str(RESNET)!r}, costs=lambda node: 1, rules=[own])
print(row["status"], row["reason"])
"""


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.stdout.split(), run.stderr) == (["started", "ok"], "")


STUCK = f"""
import signal, time, egraph
signal.signal(signal.SIGINT, signal.default_int_handler)
egraph.sweep([{str(RESNET)!r}] * 8, costs=lambda _: print("busy", flush=True) or time.sleep(600))
"""


def test_ctrl_c_ends_the_workers():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
    with subprocess.Popen([sys.executable, "-c", STUCK], env=environment, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        # A worker that lived on would hold the pipes open.
        _, errors = process.communicate(timeout=120)
    assert errors.count(b"Traceback") == 1
    assert errors.rstrip().endswith(b"KeyboardInterrupt")
