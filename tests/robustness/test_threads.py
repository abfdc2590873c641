"""The API from several threads. egglog 13 panics if another thread touches or frees an e-graph."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import egraph
from tests.robustness.command import castopt_process
from tests.robustness.models import onnx_model

# A panic while an object is freed is only ever printed.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

JOBS = [("good.onnx", "onnxruntime-cpu"), ("good.mlir", "TOSA-1.0+FP"), ("good.onnx", "any")]


def written(number):
    model, target = JOBS[number % len(JOBS)]
    path = Path(model).with_stem(f"job{number}")
    egraph.optimize(model, target).save(path)
    return path.read_bytes()


def test_threads_get_what_one_thread_gets(folder):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(written, range(4 * len(JOBS))))
    gc.collect()
    assert together == 4 * [written(number) for number in range(len(JOBS))]


def test_threads_may_be_the_first_to_import_everything(folder):
    prelude = f"""
import egraph, gc
from concurrent.futures import ThreadPoolExecutor
calls = [lambda job=job: egraph.optimize(*job).cost for job in {JOBS}]
calls += [lambda: egraph.check("good.onnx", "any"), lambda: egraph.verify("good.onnx", "good.onnx")]
gc.disable()
with ThreadPoolExecutor(len(calls)) as pool:
    assert all(pool.map(lambda call: call(), calls))
gc.collect()
"""
    done = castopt_process("targets", "any", prelude=prelude)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_space_outlives_its_thread_and_serves_several():
    with ThreadPoolExecutor(1) as pool:
        space = pool.submit(egraph.saturate, onnx_model(), "onnxruntime-cpu").result()
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda shared: shared.extract().model, 8 * [space]))
    assert models == 8 * [egraph.optimize(onnx_model(), "onnxruntime-cpu").model]
    del space
    gc.collect()


def test_an_error_can_be_carried_to_another_thread(monkeypatch):
    def fail(*_):
        raise ArithmeticError

    monkeypatch.setattr("egraph.saturation.engine.Session._step", fail)
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(egraph.optimize, onnx_model()).exception()
    assert isinstance(error, ArithmeticError)
    del error
    gc.collect()
