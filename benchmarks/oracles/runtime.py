"""ONNX Runtime's CPU provider at ORT_ENABLE_ALL: does a model run, what does it move, how fast?"""

import json
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

from egraph.formats.onnx.session import from_runtime, to_runtime
from egraph.verification.worker import Worker, peak_memory

from . import Array, Judgement, first_line

GUESSED_SIZE = 32
FEWEST_ROUNDS = 5


class Session:
    """A model that has run once under the profiler, on one thread."""

    def __init__(self, path: Path, inputs: Mapping[str, Array]) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_profiling = True
        with TemporaryDirectory() as folder:
            options.profile_file_prefix = str(Path(folder, "profile"))
            self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            arrays = {
                value.name: np.ascontiguousarray(inputs[value.name], _dtype(value.type))
                for value in self._session.get_inputs()
            }
            self._feeds = {name: to_runtime(array) for name, array in arrays.items()}
            output = from_runtime(self.run()[0])
            events = json.loads(Path(self._session.end_profiling()).read_bytes())
        kernels, moved = Counter[str](), Counter[str]()
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                facts = event["args"]
                kernels[facts["op_name"]] += 1
                for size in ("activation_size", "parameter_size", "output_size"):
                    moved[facts["op_name"]] += int(facts[size])
        self.judgement = Judgement(
            legal=True,
            casts=kernels["Cast"],
            cast_bytes=moved["Cast"],
            transposes=kernels["Transpose"],
            transpose_bytes=moved["Transpose"],
            kernels=dict(kernels),
            output=output.astype(np.float64),
        )

    def run(self) -> list[ort.OrtValue]:
        # Only this call can return bf16.
        return list(self._session.run_with_ort_values(None, self._feeds))


def judge(path: Path, inputs: Mapping[str, Array]) -> tuple[Judgement, Session | None]:
    try:
        session = Session(path, inputs)
    except Exception as error:  # The runtime's errors share no narrower base.
        return Judgement(legal=False, reason=first_line(error)), None
    return session.judgement, session


def latencies(sessions: Mapping[str, Session], seconds: float) -> dict[str, list[float]]:
    """CPU seconds of each run. The sessions take turns, so that drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in sessions}
    deadline, rounds = time.perf_counter() + seconds, 0
    # The runtime plans its memory in the first run, and allocates it in the second.
    for session in sessions.values():
        session.run()
    while sessions and (rounds < FEWEST_ROUNDS or time.perf_counter() < deadline):
        rounds += 1
        for name, session in sessions.items():
            start = time.thread_time()
            session.run()
            times[name].append(time.thread_time() - start)
    return times


def peak_bytes(path: Path, inputs: Mapping[str, Array]) -> int | None:
    """The peak memory of a new process that loads the model and runs it twice."""
    worker = Worker(Session, path, inputs)
    try:
        worker.call(_run)
        peak: int | None = worker.call(peak_memory)
    finally:
        worker.stop()
    return peak


def _run(session: Session) -> None:
    session.run()


def make_sample(path: Path, dims: Mapping[str, int]) -> dict[str, Array]:
    """Seeded inputs for a model that has none, with `onnx.reference`'s output if it can run it."""
    model, random = onnx.load(path), np.random.default_rng(0)
    weights = {weight.name for weight in model.graph.initializer}
    sample: dict[str, Array] = {}
    for value in model.graph.input:
        if value.name not in weights:
            tensor = value.type.tensor_type
            shape = [
                dim.dim_value or dims.get(dim.dim_param, GUESSED_SIZE if axis else 1)
                for axis, dim in enumerate(tensor.shape.dim)
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = np.ones(shape) if dtype.kind in "iub" else random.normal(size=shape)
            sample[value.name] = values.astype(dtype)
    try:
        outputs = ReferenceEvaluator(model).run(None, sample)
    except Exception:  # It lacks an op, or the guessed inputs do not fit.
        return sample
    assert isinstance(outputs, list)
    return {**sample, "output": outputs[0]}


def typed_inputs(path: Path, sample: Mapping[str, Array]) -> dict[str, Array]:
    """An `.npz` cannot hold bf16, so each array is converted to its input's dtype."""
    dtype_of = onnx.helper.tensor_dtype_to_np_dtype
    return {
        value.name: sample[value.name].astype(dtype_of(value.type.tensor_type.elem_type))
        for value in onnx.load(path, load_external_data=False).graph.input
        if value.name in sample
    }


def _dtype(spelling: str) -> np.dtype[np.generic]:
    name = spelling.removeprefix("tensor(").removesuffix(")").upper()
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))
