"""Timing one use of one op, as it runs inside a graph."""

import time
from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from egraph.costs.calibration.probes import Operand, Probe, Use
from egraph.formats.onnx.runtime_import import import_runtime
from egraph.ir import DType
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype

_OPSET = helper.make_opsetid("", 21)
_NO_LOGS = 4
#: The runtime plans its memory in the first run, and allocates it in the second.
_FEWEST_RUNS = 3
_SECONDS_A_TIMING = 0.001


def model_of(
    probe: Probe, use: Use, dtype: DType, copies: int
) -> tuple[ModelProto, dict[str, Array]]:
    """A model that runs the op `copies` times, and its inputs.

    Nothing reads the results, so the runtime reuses their memory as it does within a real model.
    """
    names = [f"operand{position}" for position in range(len(use.operands))]
    feeds, constants = {"idle": np.zeros(1, np.float32)}, []
    for seed, (name, operand) in enumerate(zip(names, use.operands, strict=True)):
        if not isinstance(operand, Operand):
            constants.append(numpy_helper.from_array(operand, name))
            continue
        array = _elements(operand.shape, operand.dtype or dtype, seed)
        if operand.is_constant:
            constants.append(numpy_helper.from_array(array, name))
        else:
            feeds[name] = array
    nodes = [helper.make_node(probe.op, names, [f"y{n}"], **use.attributes) for n in range(copies)]
    nodes.append(helper.make_node("Neg", ["idle"], ["output"]))
    inputs = [helper.make_tensor_value_info(name, _code(x), x.shape) for name, x in feeds.items()]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1])
    graph = helper.make_graph(nodes, probe.op, inputs, [output], constants)
    return helper.make_model_gen_version(graph, opset_imports=[_OPSET]), feeds


def session_of(model: ModelProto, threads: int, *, optimized: bool) -> Any:
    onnxruntime = import_runtime()
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = threads
    options.log_severity_level = _NO_LOGS
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["CommonSubexpressionElimination"],
    )


def fastest_run(
    model: ModelProto, feeds: Mapping[str, Array], threads: int, *, optimized: bool
) -> float:
    """In seconds. Noise only ever adds time, so the least of several runs is the best estimate."""
    session = session_of(model, threads, optimized=optimized)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_input(name, "cpu", 0, _code(array), array.shape, array.ctypes.data)
    binding.bind_output("output")
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times[_FEWEST_RUNS - 1 :]) < _SECONDS_A_TIMING:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    return min(times)


def _code(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


@lru_cache(maxsize=16)
def _elements(shape: tuple[int, ...], dtype: DType, seed: int) -> Array:
    """Ordinary numbers, as zeros, subnormals and overflows take other paths through a kernel."""
    if dtype is DType.BOOL:
        # Masks come in long runs, which a processor predicts.
        return (np.arange(prod(shape)) % 64 < 32).reshape(shape)
    numbers = 1 + 2 * np.random.default_rng(seed).random(shape, np.float32)
    return np.asarray(numbers, numpy_dtype(dtype))
