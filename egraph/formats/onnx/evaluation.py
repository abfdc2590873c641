"""Runs one node on ONNX Runtime, or on ONNX's reference where there is no runtime or no kernel."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from egraph.formats.onnx.node_writer import emit
from egraph.formats.onnx.protos import CODES, tensors
from egraph.formats.onnx.runtime_import import MissingRuntimeError, import_runtime
from egraph.formats.onnx.weights import LARGE_BYTES, Weights, is_external
from egraph.ir import DType, Node, NotEvaluableError, Role, Value
from egraph.ir.edit import in_dtype, version_of
from egraph.numerics.arrays import in_row_order
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.memo import remembered
from egraph.numerics.variants import half_quotient

_IR_VERSION = 10
_NARROW = (DType.F16, DType.BF16)
_AS_GIVEN = (Role.FIXED, Role.OPAQUE, Role.CAST)
_NO_LOGS = 4
# The dtypes that NumPy has itself. The runtime can be fed no others, and returns no others.
_NATIVE = {DType.OPAQUE, *(dtype for dtype in CODES if numpy_dtype(dtype).isbuiltin == 1)}


def evaluate_alone(
    node: Node, operands: Sequence[Any], opsets: Mapping[str, int], weights: Weights
) -> list[Any]:
    """An operand or result is an array, a list for a sequence, or None."""
    if node.op.name == "Constant" and node.result.dtype.is_numeric:
        return [_dense(node.source.resolved.attribute[0].sparse_tensor, weights)]
    is_nearest = node.op.name in ("Resize", "Upsample") and node.op.kind.role is Role.LAYOUT
    if is_nearest and not node.result.dtype.is_float and node.result.dtype is not DType.I32:
        # Neither library resizes every dtype, so it is the elements' places that are resized.
        x = operands[0]
        data, result = (in_dtype(value, DType.I32) for value in (node.reads()[0], node.result))
        on_places = version_of(node, [data, *node.operands[1:]], [result])
        places = np.arange(x.size).reshape(x.shape)
        return [x.take(*evaluate_alone(on_places, [places, *operands[1:]], opsets, weights))]
    wide = _copied(node, widened=_NARROW)
    if node.op.kind.role in _AS_GIVEN or not node.op.admits(wide.signature):
        wide = _copied(node, widened=())
    if precision := half_quotient(node):
        # The runtime divides in f32, whatever the specification says.
        x, scale, *zero = operands
        operands = [_quotient(node, x, scale, precision), np.ones_like(scale), *zero]
        wide.operands = [*(in_dtype(v, DType.F32) for v in wide.reads()[:2]), *wide.operands[2:]]
        if "precision" in node.attributes:
            wide.attributes = {**node.attributes, "precision": DType.F32}
    values = (*wide.operands, *wide.captures)
    arrays = {value: _as(x, value) for value, x in zip(values, operands, strict=True) if value}
    model, feeds = _model_of(wide, arrays, opsets)
    for tensor in filter(is_external, tensors(model)):
        weights.embed(tensor)
    try:
        results = _run(model, feeds, wide)
    # Neither library has a common base for its errors.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NotEvaluableError(f"{node.op} could not be run: {reason}") from error
    found = iter(results)
    return [_as(next(found), value) if value else None for value in node.results]


def _dense(sparse: SparseTensorProto, weights: Weights) -> Any:
    values, indices = weights.load(sparse.values), weights.load(sparse.indices)
    dense = np.zeros(sparse.dims[:], values.dtype)
    (dense if indices.ndim == 2 else dense.reshape(-1))[tuple(np.atleast_2d(indices.T))] = values
    return dense


def _quotient(node: Node, x: Any, scale: Any, precision: DType) -> Any:
    dtype = numpy_dtype(precision)
    try:
        if "blocks" in node.attributes:
            axis, block = node.attributes["blocks"]
            scale = scale.take(np.arange(x.shape[axis]) // block, axis)
        elif "axis" in node.attributes:
            scale = scale.reshape(-1, *[1] * (x.ndim - 1 - node.attributes["axis"]))
        else:
            scale = scale.reshape(())
        return x.astype(dtype) / scale.astype(dtype)
    except (ValueError, IndexError) as error:
        raise NotEvaluableError(f"{node.op} is undefined on its operands: {error}") from error


def _copied(node: Node, widened: Container[DType]) -> Node:
    """A copy with values of its own, in which these dtypes are f32."""
    operands, results = (
        [v and replace(v, dtype=DType.F32 if v.dtype in widened else v.dtype) for v in side]
        for side in (node.operands, node.results)
    )
    return replace(node, operands=operands, results=results)


def _as(x: Any, value: Value) -> Any:
    if not value.dtype.is_numeric:
        return x
    with np.errstate(all="ignore"):
        return in_row_order(np.asarray(x), numpy_dtype(value.dtype))


def _model_of(
    node: Node, arrays: Mapping[Value, Any], opsets: Mapping[str, int]
) -> tuple[ModelProto, dict[str, Any]]:
    """Its names are the same for every node, so that like nodes share a session."""
    model = ModelProto(ir_version=_IR_VERSION)
    graph = model.graph
    graph.name = "alone"
    proto = graph.node.add()
    if node.source:
        proto.CopyFrom(node.source.resolved)
    operands = emit(node, proto)
    for field in ("name", "metadata_props", "doc_string"):
        proto.ClearField(field)
    for domain, version in {proto.domain: node.op.version, **opsets}.items():
        model.opset_import.add(domain=domain, version=version)
    names = {value: f"#operand{i}" for i, value in enumerate(operands) if value}
    proto.input[:] = [names[value] if value else "" for value in operands]
    proto.output[:] = [f"#result{i}" if value else "" for i, value in enumerate(node.results)]
    graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, proto.output)))
    if node.bodies:
        names |= {v: w.name for v, w in zip(node.captures, node.bodies[0].captures, strict=True)}
    feeds = {}
    for value, name in names.items():
        array = value.load() if value.load and value not in arrays else arrays[value]
        if value in arrays and value.dtype in _NATIVE:
            graph.input.add(name=name, type=_type_of(array, value))
            feeds[name] = array
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
    return model, feeds


def _type_of(x: Any, value: Value) -> TypeProto:
    if value.dtype is DType.OPAQUE and value.source and value.source.annotation is not None:
        declared: TypeProto = value.source.annotation.type
        if declared.WhichOneof("value") not in (None, "tensor_type"):
            return declared
    if isinstance(x, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    code = helper.np_dtype_to_tensor_dtype(x[0].dtype) if x else TensorProto.FLOAT
    element = helper.make_tensor_type_proto(code, None)
    wrap = helper.make_optional_type_proto if x is None else helper.make_sequence_type_proto
    return wrap(element)


def _run(model: ModelProto, feeds: dict[str, Any], node: Node) -> Sequence[Any]:
    try:
        import_runtime()
    except MissingRuntimeError:
        with suppress(Exception):
            return _run_reference(model, feeds)
        raise
    session, is_reusable = None, False
    # The runtime aborts the process on a distribution without width.
    if not node.op.name.startswith("Random") and not _is_exotic(node, feeds):
        serialized = model.SerializeToString()
        # A session keeps its constants, and the state of its random numbers.
        is_reusable = len(serialized) < 4 * LARGE_BYTES and node.op.kind.role is not Role.RANDOM
        session = (_session if is_reusable else _session.__wrapped__)(serialized)
    if session is None:
        return _run_reference(model, feeds)
    try:
        call = session, tuple(feeds), *feeds.values()
        return remembered(_run_session, *call) if is_reusable else _run_session(*call)
    except Exception:
        # Some kernels cover only part of their op.
        with suppress(Exception):
            return _run_reference(model, feeds)
        raise


def _run_session(session: Any, names: Sequence[str], *arrays: Any) -> list[Any]:
    options = import_runtime().RunOptions()
    options.log_severity_level = _NO_LOGS
    return list(session.run(None, dict(zip(names, arrays, strict=True)), options))


def _run_reference(model: ModelProto, feeds: dict[str, Any]) -> Sequence[Any]:
    from egraph.formats.onnx import reference  # It is slow to import.

    return reference.run(model, feeds)


def _is_exotic(node: Node, feeds: Mapping[str, Any]) -> bool:
    """Whether a result, or an element of a sequence, may be one that the runtime cannot pass."""
    dtypes = {value.dtype for value in node.results if value}
    if DType.OPAQUE in dtypes:
        dtypes.update(value.dtype for value in node.reads())
    elements = (x for feed in feeds.values() if isinstance(feed, list) for x in feed)
    return not dtypes <= _NATIVE or any(x.dtype.isbuiltin != 1 for x in elements)


@lru_cache(maxsize=256)
def _session(serialized: bytes) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _NO_LOGS
    try:
        return onnxruntime.InferenceSession(
            serialized, options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception:
        return None
