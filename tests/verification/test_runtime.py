import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import pytest

from egraph.errors import InputError
from egraph.formats.onnx.session import from_runtime, to_runtime
from egraph.verification import Outcome, runtime, verify
from egraph.verification.worker import Worker, WorkerError
from tests.support import ORT, custom_target
from tests.verification.models import model

UNARY = "(float[8] x) => (float[8] y)"
RMSNORM = "q = Mul(x, x) m = ReduceMean(q) r = Sqrt(m) y = Div(x, r)"
LABELS = "i = ArgMax<axis=1>(x) a = ai.onnx.ml.ArrayFeatureExtractor(classes, i)"

#: Each rewrite looks right on paper, and is wrong on the runtime.
WRONG = {
    "an integer sum saturates": (
        "(int32[2] x) => (int32 y)",
        "w = Cast<to=7>(x) s = ReduceSum<keepdims=0>(w) y = Cast<to=6>(s)",
        "y = ReduceSum<keepdims=0>(x)",
    ),
    "a square overflows f16": (
        "(float16[1,4] x) => (float16[1,4] y)",
        RMSNORM,
        """w = Cast<to=1>(x) s = Mul(w, w) q = Cast<to=10>(s) u = Cast<to=1>(q)
        m = ReduceMean(u) r = Sqrt(m) d = Div(w, r) y = Cast<to=10>(d)""",
    ),
    "f16 Sign makes NaN 0": (
        "(float16[3] x) => (float[3] y)",
        "w = Cast<to=1>(x) y = Sign(w)",
        "s = Sign(x) y = Cast<to=1>(s)",
    ),
    "a maximum skips NaN by its axis": (
        "(float[2,4] x) => (float[2] y) <int64[1] first = {0}, int64[1] last = {1}>",
        "t = Transpose(x) y = ReduceMax<keepdims=0>(t, first)",
        "y = ReduceMax<keepdims=0>(x, last)",
    ),
    "a label keeps an axis": (
        "(float[?,2] x) => (int64[?] y) <int32[2] classes = {10, 20}, int64[1] flat = {-1}>",
        f"{LABELS} r = Reshape(a, flat) y = Cast<to=7>(r)",
        f"{LABELS} y = Cast<to=7>(a)",
    ),
}


def on_runtime(before, after, **options):
    return verify(before, after, target=ORT, **options)


@pytest.mark.parametrize("case", WRONG)
def test_generated_trials_find_what_the_runtime_gets_wrong(case):
    signature, before, after = WRONG[case]
    # Last bits are let off, so that only the fault itself can show.
    verification = on_runtime(model(signature, before), model(signature, after), atol=0.01)
    assert verification.outcome is Outcome.DIFFERENT
    assert verification.runtime.reference == "runtime"


def test_a_model_that_stops_loading_fails():
    signature = "(float[4] x, int32[1] s) => (float[?] y)"
    before = model(signature, "w = Cast<to=7>(s) y = CenterCropPad(x, w)")
    verification = on_runtime(before, model(signature, "y = CenterCropPad(x, s)"))
    assert verification.outcome is Outcome.FAILED
    assert verification.reason.startswith(f"the second model does not load on {ORT}: Type Error")
    assert verification.runtime.before.latency_seconds


def test_a_model_that_stops_running_on_some_inputs_fails():
    signature = "(int32[4] x) => (int32[4] y)"
    total = model(signature, "y = Identity(x)")
    partial = model(signature, "one = Div(x, x) y = Mul(x, one)")
    assert on_runtime(total, partial).outcome is Outcome.FAILED
    backwards = on_runtime(partial, total)
    assert backwards
    assert backwards.dropped_trials


def test_a_model_that_never_ends_fails(monkeypatch):
    monkeypatch.setattr(runtime, "_PATIENCE", 0.2)
    monkeypatch.setattr(runtime, "_SLOWDOWN", 0)
    body = "b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {d = Identity(c) w = Neg(v)}"
    endless = model(UNARY, f"y = Loop<body={body}>(, go, x)", "bool go = {1}")
    verification = on_runtime(model(UNARY, "y = Neg(x)"), endless)
    assert verification.outcome is Outcome.FAILED
    assert "still running" in verification.reason


def test_an_undefined_cast_raises_no_false_alarm():
    signature = "(float[4] x) => (int32[4] y)"
    before = model(signature, "i = Cast<to=6>(x) y = Neg(i)")
    after = model(signature, "i = Cast<to=7>(x) n = Neg(i) y = Cast<to=6>(n)")
    verification = on_runtime(before, after)
    assert verification.outcome is Outcome.SAME_BITS
    assert verification.dropped_trials


def test_a_model_that_does_not_load_is_compared_on_the_evaluator():
    signature = "(bfloat16[n] x) => (bfloat16[n] y)"
    before = model(signature, "y = Mul(x, x)")
    body = "w = Cast<to=1>(x) p = {}(w, w) y = Cast<to=16>(p)"
    right = on_runtime(before, model(signature, body.format("Mul")))
    assert right.outcome is Outcome.SAME_BITS
    assert "the first model on castopt's evaluator" in str(right)
    assert right.runtime.before.failure.startswith("does not load")
    assert right.runtime.after.latency_seconds
    wrong = on_runtime(before, model(signature, body.format("Add")))
    assert wrong.outcome is Outcome.DIFFERENT
    assert "--atol" in str(wrong)


def test_a_model_that_loads_but_never_runs_is_compared_on_the_evaluator():
    signature = "(float16[1] x, float16[1] u) => (float16[1] y) <int64[1] i = {0}>"
    before = model(signature, 'y = ScatterElements<reduction="add">(x, i, u)')
    verification = on_runtime(before, model(signature, "y = Add(x, u)"), edge_values=False)
    assert verification
    assert verification.runtime.reference == "evaluator"


def test_strings_maps_sequences_and_bf16_pass_together():
    signature = """(string[1,2] s, float8e4m3fn[1,2] x)
        => (seq(map(int64, float)) m, seq(float[1,2]) q, string[1,2] t, bfloat16[1,2] b)"""
    body = """w = Cast<to=1>(x) v = Add(w, k) m = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 5]>(v)
        q = SequenceConstruct(w, v) t = StringConcat(s, s) b = Cast<to=16>(w)"""
    before, after = (model(signature, body, f"float k = {{{k}}}") for k in (0, 0.5))
    inputs = {"s": [["a", "é"]], "x": [[1, 2]]}
    verification = on_runtime(before, after, inputs=inputs, only_inputs=True, atol=1)
    assert verification.outcome is Outcome.WITHIN_TOLERANCE
    assert [report.largest_error for report in verification.outputs] == [0.5, 0.5, 0, 0]


@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
@pytest.mark.parametrize("dtype", ["BFLOAT16", "FLOAT8E5M2", "INT4", "BOOL", "UINT64"])
def test_any_tensor_passes_to_the_runtime_and_back(dtype, shape):
    held = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(dtype))
    array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(held)
    back = from_runtime(to_runtime(array))
    assert (back.dtype, back.shape, back.tolist()) == (held, shape, array.tolist())


def test_retyped_inputs_and_outputs_are_compared_as_casts():
    before = model("(float16[8] x) => (float16[8] y)", "y = Neg(x)")
    assert on_runtime(before, model(UNARY, "y = Neg(x)")).outcome is Outcome.SAME_BITS


def test_only_the_outputs_of_random_ops_are_not_verified():
    proto = model("(float[8] x) => (float[8] y, float[8] z)", "y = RandomNormalLike(x) z = Neg(x)")
    verification = on_runtime(proto, proto)
    assert [report.outcome for report in verification.outputs] == ["not verified", "same bits"]
    assert "random numbers" in verification.reason


def test_peak_memory_is_each_models_own(tmp_path):
    signature = "(float[1] x) => (float[1] y)"
    body = "e = Expand(x, n) y = ReduceMax(e)"
    small, large = (model(signature, body, f"int64[1] n = {{{n}}}") for n in (1, 2**24))
    target = custom_target(tmp_path, extends=ORT)
    runs = verify(large, small, target=target, inputs={"x": [1]}, only_inputs=True).runtime
    if sys.platform != "win32":
        assert runs.before.peak_memory_bytes - runs.after.peak_memory_bytes > 2**25


def test_weights_are_found_beside_a_file_and_from_a_model_in_memory(tmp_path):
    proto = model("(float[512] x) => (float[512] y)", "y = Add(x, w)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512, np.float32), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert on_runtime(tmp_path / "m.onnx", onnx_ir.load(tmp_path / "m.onnx"))


def test_a_script_needs_no_main_guard(tmp_path):
    onnx.save(model(UNARY, "y = Neg(x)"), tmp_path / "m.onnx")
    script = f"import egraph\nprint(egraph.verify('m.onnx', 'm.onnx', target={ORT!r}).outcome)"
    (tmp_path / "script.py").write_text(script)
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"same bits", b"")


def test_a_crash_is_an_error_and_the_next_call_starts_again():
    worker = Worker(int, 7)
    with pytest.raises(WorkerError, match=r"died \(exit code 7\)"):
        worker.call(os._exit)
    assert worker.call(pow, 2) == 49
    worker.stop()


def test_other_targets_and_formats_are_told_what_works():
    proto = model(UNARY, "y = Neg(x)")
    with pytest.raises(InputError, match=f"Name {ORT}"):
        verify(proto, proto, target="ethos-u55")
    tosa = Path(__file__).parents[2] / "examples/models/torchmlir_llama_bf16.mlir"
    with pytest.raises(InputError, match="only ONNX models"):
        on_runtime(proto, tosa)
