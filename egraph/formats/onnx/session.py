"""Runs a whole model on ONNX Runtime, as users run it, with inputs and outputs of any dtype."""

import ctypes
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from egraph.errors import InputError
from egraph.formats.onnx import storage
from egraph.formats.onnx.runtime_import import import_runtime
from egraph.formats.onnx.weights import Weights
from egraph.ir.graph import Array

_CPU = ["CPUExecutionProvider"]
_NO_LOGS = 4
_KERNEL_EVENT = "_kernel_time"


def version() -> str:
    return f"ONNX Runtime {import_runtime().__version__}"


@cache
def _webgpu_device() -> Any:
    onnxruntime = import_runtime()
    if not find_spec("onnxruntime_ep_webgpu"):
        raise InputError("the WebGPU provider is missing. Run `pip install onnxruntime-ep-webgpu`.")
    plugin = import_module("onnxruntime_ep_webgpu")
    try:
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    except Exception as error:  # The runtime's errors share no narrower base.
        raise InputError(
            f"{version()} cannot load the WebGPU provider. Upgrade it. It says: {error}"
        ) from error
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise InputError(
        "the WebGPU provider finds no GPU. docs/targets.md says how to run it on a software driver."
    )


#: For each runtime that a target can name: prepares `SessionOptions`, and gives its providers.
PROVIDERS: dict[str, Callable[[Any], list[str] | None]] = {
    "onnxruntime-cpu": lambda options: _CPU,
    "onnxruntime-webgpu": lambda options: options.add_provider_for_devices([_webgpu_device()], {}),
}


class RanNode(NamedTuple):
    """A node as the runtime ran it. A copy is one too: `MemcpyToHost` or `MemcpyFromHost`."""

    name: str
    op: str
    provider: str

    @property
    def on_host(self) -> bool:
        return self.provider in _CPU


def profile(
    path: Path | bytes, runtime: str, arrays: Mapping[str, Array], **settings: Any
) -> list[RanNode]:
    """The nodes of one run, in order. `settings` are attributes of `SessionOptions`."""
    with TemporaryDirectory(prefix="castopt-") as folder:
        prefix = str(Path(folder, "profile"))
        ran = Session(path, runtime, enable_profiling=True, profile_file_prefix=prefix, **settings)
        ran.run(arrays, limit=3600)
        events = json.loads(Path(ran._session.end_profiling()).read_bytes())
    return [
        RanNode(name.removesuffix(_KERNEL_EVENT), e["args"]["op_name"], e["args"]["provider"])
        for e in events
        if (name := e["name"]).endswith(_KERNEL_EVENT)
    ]


class Session:
    def __init__(self, path: Path | bytes, runtime: str, **settings: Any) -> None:
        onnxruntime = import_runtime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = _NO_LOGS
        for name, value in settings.items():
            setattr(options, name, value)
        providers = PROVIDERS[runtime](options)
        # A fallback would run the model on the CPU, whichever provider was asked for.
        self._session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=0)

    def overridable(self) -> set[str]:
        """The inputs with a default that can be fed. Before IR version 4, none can."""
        return {value.name for value in self._session.get_overridable_initializers()}

    def run(self, arrays: Mapping[str, Array], limit: float) -> list[Any]:
        """Each output as an array, a list, a dict or None. Gives up after `limit` seconds."""
        feeds = {name: to_runtime(array) for name, array in arrays.items()}
        outputs = self._session.get_outputs()
        tensors = [output.name for output in outputs if output.type.startswith("tensor")]
        others = [output.name for output in outputs if not output.type.startswith("tensor")]
        found: dict[str, Any] = {}
        with _limited(limit) as options:
            # Only the first call can return bf16, and only the second a sequence or a map.
            if tensors:
                values = self._session.run_with_ort_values(tensors, feeds, options)
                found.update(zip(tensors, map(from_runtime, values), strict=True))
            if others:
                found.update(zip(others, self._session.run(others, feeds, options), strict=True))
        return [found[output.name] for output in outputs]

    def latencies(
        self, arrays: Mapping[str, Array], most: int, seconds: float, limit: float
    ) -> list[float]:
        """The seconds of each of `most` runs, or of as many as start within `seconds`."""
        feeds = {name: to_runtime(array) for name, array in arrays.items()}
        times: list[float] = []
        with _limited(limit) as options:
            while len(times) < most and sum(times) < seconds:
                start = time.perf_counter()
                self._session.run_with_ort_values(None, feeds, options)
                times.append(time.perf_counter() - start)
        return times


@contextmanager
def _limited(seconds: float) -> Iterator[Any]:
    options = import_runtime().RunOptions()
    timer = Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield options
    except Exception as error:
        if options.terminate:
            raise TimeoutError(f"it was still running after {seconds:.0f} seconds") from error
        raise
    finally:
        timer.cancel()


def file_of(model: Any, spare: Path) -> Path:
    """The model's own file, or else `spare`, to which the model is saved just as it is."""
    if isinstance(model, ModelProto):
        copy = ModelProto()
        copy.CopyFrom(model)
        storage.save(copy, Weights("the ModelProto", Path.cwd()), spare)
    elif hasattr(model, "graph"):
        from egraph.formats.onnx.ir_models import from_ir

        storage.save(*from_ir(model), spare)
    else:
        return Path(model).absolute()
    return spare


def to_runtime(array: Array) -> Any:
    """An `OrtValue`."""
    onnxruntime = import_runtime()
    tensor = numpy_helper.from_array(array, "array")
    if tensor.data_type == TensorProto.STRING:
        # Only a model can make a value of strings.
        output = helper.make_tensor_value_info(tensor.name, tensor.data_type, None)
        graph = helper.make_graph([], "strings", [], [output], [tensor])
        model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=_CPU)
        return session.run_with_ort_values(None, {})[0]
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def from_runtime(value: Any) -> Array:
    code, shape = value.element_type(), value.shape()
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if dtype.isbuiltin == 1:
        return np.array(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=data))
