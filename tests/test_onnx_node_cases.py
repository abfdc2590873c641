"""The conformance cases that the installed onnx generates, one or a few for every op."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi.onnxruntime_pybind11_state import Fail as RunError
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernelError

import egraph
from egraph import formats
from egraph.errors import NoLegalProgramError
from egraph.ir import NotEvaluableError, Role, walk
from egraph.numerics import kernels
from egraph.numerics.evaluator import evaluate_graph
from tests.oracle import assert_same_bits, is_float, run_exactly


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def data_of(case):
    """Its inputs by name, and the outputs that it expects."""
    inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
    return dict(zip([x.name for x in case.model.graph.input], inputs, strict=True)), outputs


def as_array(x):
    if isinstance(x, onnx.TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def assert_close(actual, expected, case):
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, list):
            assert_close(got, wanted, case)
        elif wanted is not None and is_float(wanted.dtype):
            # The expected outputs were rounded after every step inside an op.
            slack = {"bfloat16": 2**-6, "float16": 2**-9}.get(wanted.dtype.name, 0)
            tolerance = max(case.rtol, slack), max(case.atol, slack / 4, 1e-6)
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), *tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def run_in_runtime(model, feeds):
    """NumPy cannot pass the runtime bf16 and its like, so those go in as constants, out as f32."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    for info in [info for info in graph.input if is_foreign(info)]:
        graph.initializer.append(numpy_helper.from_array(feeds[info.name], info.name))
        graph.input.remove(info)
    for info in filter(is_foreign, graph.output):
        graph.node.append(onnx.helper.make_node("Cast", [info.name], [f"{info.name} f32"], to=1))
        info.name, info.type.tensor_type.elem_type = f"{info.name} f32", onnx.TensorProto.FLOAT
    return session_of(model).run(None, {info.name: feeds[info.name] for info in graph.input})


def is_foreign(info):
    code = info.type.tensor_type.elem_type
    return code and onnx.helper.tensor_dtype_to_np_dtype(code).isbuiltin == 2


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def runtime_verdict(model):
    try:
        session_of(model)
    except NoKernelError:
        return "lacks a kernel"
    except Exception:
        return "lacks the opset or a feature"
    return "loads"


def is_random(model):
    graphs = walk(formats.read(model).graphs)
    return any(node.op.kind.role is Role.RANDOM for graph in graphs for node in graph.nodes)


def outcome_of(case):
    verdict = runtime_verdict(case.model)
    try:
        optimized = egraph.optimize(case.model, target="onnxruntime-cpu").model
    except NoLegalProgramError as error:
        reason = str(error)
    else:
        reason = None
    if reason is not None:
        assert verdict != "loads", reason
        assert any(node.op_type.removesuffix("Like") in reason for node in case.model.graph.node), (
            reason
        )
        return verdict, "refused"
    if optimized == case.model:
        assert verdict != "lacks a kernel"
        return verdict, "unchanged"

    onnx.checker.check_model(optimized)
    feeds, expected = data_of(case)
    if is_random(case.model):
        assert egraph.verify(case.model, optimized, inputs=feeds or None, edge_values=False)
    else:
        assert_same_bits(run_exactly(optimized, feeds), run_exactly(case.model, feeds))
    if verdict in ("loads", "lacks a kernel"):
        session_of(optimized)
    if verdict == "lacks a kernel":
        try:
            assert_close(run_in_runtime(optimized, feeds), expected, case)
        except RunError:
            # The runtime's Attention takes no mask that is shorter than the keys, in any dtype.
            assert "padded_kv" in case.name
            return verdict, "rewritten, and the runtime lacks a feature"
    return verdict, "rewritten"


def for_each(cases, check):
    """Count what `check` gives, and report every case that fails it."""
    tally, failures = Counter(), []
    for case in cases:
        try:
            tally[check(case)] += 1
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.300}")
    print(*sorted(tally.items()), sep="\n")
    assert not failures, "\n".join(failures)
    return tally


def test_every_case_keeps_its_outputs_or_is_refused_with_the_reason(cases):
    tally = for_each(cases, outcome_of)
    assert tally["lacks a kernel", "rewritten"]


def test_the_numpy_kernels_give_the_expected_outputs(cases):
    neutral = {"cast", *kernels.layout.KERNELS, *kernels.numeric.KERNELS}

    def evaluated(case):
        program = formats.read(case.model)
        graph = program.graphs[0]
        if any(
            n.op.kind.name not in neutral or n.attributes.get("nonstandard") for n in graph.nodes
        ):
            return "left to the format"
        feeds, expected = data_of(case)
        try:
            assert_close(evaluate_graph(graph, [*feeds.values()], (), program), expected, case)
        except NotEvaluableError:
            # These cases cast floats that are out of range, which the specification leaves open.
            assert "INT4" in case.name
            return "undefined"
        return "matched"

    assert for_each(cases, evaluated)["matched"] > 500
