"""The `onnxruntime-cpu` target against real sessions."""

import json
import shutil
import signal
import subprocess
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from egraph.formats.onnx import runtime_table
from egraph.ir import DType
from egraph.targets import onnxruntime as runtime_target
from egraph.targets.legality import check

TYPES = "BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
FLOATS = "FLOAT16 BFLOAT16 FLOAT DOUBLE"
UNARY = """Abs ArgMax Ceil Elu Erf Exp EyeLike Gelu HardSwish Identity IsNaN LeakyRelu Mish Neg
    NonZero ReduceL2 ReduceMax ReduceMean ReduceProd ReduceSum Relu Round Sigmoid Softmax Softplus
    Swish Transpose Trilu"""
BINARY = "Add BitwiseAnd Div Equal Gemm LessOrEqual MatMul Max Mul PRelu Sum"

# T and U are 2 by 2 tensors of the dtypes under test, and V a row of T. A list is an i64 constant.
USES = [
    *((name, "T", {}) for name in UNARY.split()),
    *((name, "T T", {}) for name in BINARY.split()),
    *((name, "T V", {}) for name in ("LayerNormalization", "RMSNormalization")),
    ("Gelu", "T", {"approximate": "tanh"}),
    ("Mod", "T T", {"fmod": 1}),
    ("Concat", "T T", {"axis": 0}),
    ("Where", "B T T", {}),
    ("Pow", "T U", {}),
    ("CastLike", "T U", {}),
    ("Gather", "T [0]", {}),
    ("Expand", "T [2,2]", {}),
    ("Tile", "T [1,2]", {}),
    ("Pad", "T [0,1,0,1]", {}),
    ("CenterCropPad", "T [1,3]", {}),
    *(
        (name, operands, {"reduction": reduction} if reduction else {})
        for name, operands in (
            ("ScatterElements", "T [[0,1],[1,0]] T"),
            ("ScatterND", "T [[0],[1]] T"),
        )
        for reduction in ("", "add", "mul", "max")
    ),
]
CONTRIB_USES = [
    ("com.microsoft.Gelu", "T", {}),
    ("com.microsoft.FastGelu", "T V", {}),
    ("com.microsoft.BiasGelu", "T V", {}),
    ("com.microsoft.QuickGelu", "T", {}),
    ("com.microsoft.FusedMatMul", "T T", {}),
    ("com.microsoft.SkipLayerNormalization", "T T V", {}),
    ("com.microsoft.Trilu", "T", {}),
    ("SimplifiedLayerNormalization", "T V", {}),
]


def one_op(name, operands, attributes, opset, first, second):
    """A model of one node, and inputs for it."""
    domain, _, op_type = name.rpartition(".")
    elements = {"T": first, "V": first, "U": second, "B": TensorProto.BOOL}
    inputs, constants, feeds = [], [], {}
    for at, word in enumerate(operands.split()):
        if word in elements:
            shape = [2] if word == "V" else [2, 2]
            inputs.append(helper.make_tensor_value_info(f"x{at}", elements[word], shape))
            feeds[f"x{at}"] = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
                np.ones(shape, helper.tensor_dtype_to_np_dtype(elements[word])), elements[word]
            )
        else:
            constants.append(onnx.numpy_helper.from_array(np.array(json.loads(word)), f"x{at}"))
    names = [f"x{at}" for at in range(len(operands.split()))]
    node = helper.make_node(op_type, names, ["y"], domain=domain, **attributes)
    outputs = [helper.make_tensor_value_info("y", 0, None)]
    model = helper.make_model(
        helper.make_graph([node], "one_op", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    return model, feeds


def runs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run_with_ort_values(None, feeds, quiet)
    except Exception:  # The runtime's errors share no other base.
        return False
    return True


def elements(names):
    return [TensorProto.DataType.Value(name) for name in names.split()]


def disagreements(models):
    """Those that castopt passes and the runtime fails, and the other way around."""
    found = {True: [], False: []}
    for label, (model, feeds) in models.items():
        legality = check(model, "onnxruntime-cpu")
        assert not legality.unchecked, label
        if legality.ok != runs(model, feeds):
            found[legality.ok].append(label)
    return found[True], found[False]


@pytest.mark.parametrize(
    "opset",
    [
        opset if opset in (13, 18, 24) else pytest.param(opset, marks=pytest.mark.slow)
        for opset in range(11, 26)
    ],
)
def test_a_standard_op_is_legal_where_it_runs(opset):
    models = {}
    for name, operands, attributes in USES:
        seconds = elements(FLOATS + " INT32 INT8") if "U" in operands else [0]
        for first, second in product(elements(TYPES), seconds):
            model, feeds = one_op(name, operands, attributes, opset, first, second)
            try:
                model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
                onnx.checker.check_node(model.graph.node[0], _context(opset))
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                continue
            if attributes.get("reduction") != "max" or opset >= 18:
                label = name, str(attributes), TensorProto.DataType.Name(first), second
                models[label] = model, feeds
    assert len(models) > 300
    assert disagreements(models) == ([], [])


def _context(opset):
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {"": opset}
    return context


def test_a_contrib_op_is_legal_where_it_runs():
    models = {}
    for (name, operands, attributes), element in product(CONTRIB_USES, elements(FLOATS)):
        model, _ = models[name, element] = one_op(name, operands, attributes, 18, element, 0)
        model.graph.output[0].type.tensor_type.elem_type = element
    assert disagreements(models) == ([], [])


def test_a_cast_is_legal_where_it_runs():
    models = {}
    for source, result in product(elements(TYPES + " FLOAT8E4M3FN FLOAT8E5M2"), repeat=2):
        model, _ = models[source, result] = one_op("Cast", "T", {"to": result}, 21, source, 0)
        model.graph.output[0].type.tensor_type.elem_type = result
    assert disagreements(models) == ([], [])


def test_a_contrib_schema_ties_its_variables():
    schema = runtime_table.contrib_schema("com.microsoft", "SkipLayerNormalization", 1)
    assert schema.operand_variables[0] == schema.result_variables[0] == "T"
    assert DType.F16 in schema.allowed["T"]
    assert runtime_table.contrib_schema("", "SimplifiedLayerNormalization", 17)
    assert runtime_table.contrib_schema("", "Add", 17) is None


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """An empty cache folder, and nothing remembered."""
    monkeypatch.setattr(runtime_table, "user_cache_path", lambda name: tmp_path / name)
    runtime_table.installed_table.cache_clear()
    yield tmp_path / "castopt"
    runtime_table.installed_table.cache_clear()


def crash(*args, **kwargs):
    return subprocess.CompletedProcess(args, -signal.SIGSEGV)


def test_the_runtime_is_asked_once(cold, monkeypatch):
    table = runtime_table.installed_table()
    assert table["version"] == onnxruntime.__version__
    runtime_table.installed_table.cache_clear()
    monkeypatch.setattr(subprocess, "run", crash)
    assert runtime_table.installed_table() == table
    assert len(list(cold.iterdir())) == 1


def test_the_snapshot_stands_in_for_a_runtime_that_crashes(cold, monkeypatch):
    monkeypatch.setattr(subprocess, "run", crash)
    target = runtime_target.target()
    assert "snapshot" in target.description
    model, _ = one_op("Add", "T T", {}, 18, TensorProto.BFLOAT16, 0)
    assert check(model, target).illegal


@pytest.mark.parametrize(("number", "is_kept"), [(signal.SIGSEGV, True), (signal.SIGKILL, False)])
def test_a_crash_is_remembered_and_a_kill_is_not(cold, monkeypatch, number, is_kept):
    monkeypatch.setattr(subprocess, "run", lambda *a, **_: subprocess.CompletedProcess(a, -number))
    assert runtime_table.installed_table() is None
    runtime_table.installed_table.cache_clear()
    monkeypatch.setattr(runtime_table, "_ask_runtime", runtime_table.SNAPSHOT.read_bytes)
    assert (runtime_table.installed_table() is None) == is_kept


def test_every_install_of_one_build_shares_a_table(cold, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime_table, "_ask_runtime", runtime_table.SNAPSHOT.read_bytes)
    runtime_table.installed_table()
    runtime_table.installed_table.cache_clear()
    copy = tmp_path / runtime_table._PROBE.name
    monkeypatch.setattr(runtime_table, "_PROBE", shutil.copyfile(runtime_table._PROBE, copy))
    runtime_table.installed_table()
    assert len(list(cold.iterdir())) == 1


def test_an_op_that_is_newer_than_the_runtime_is_illegal(cold, monkeypatch):
    older = json.loads(runtime_table.SNAPSHOT.read_bytes())
    del older["kernels"]["Swish"]
    monkeypatch.setattr(runtime_table, "_ask_runtime", json.dumps(older).encode)
    model, _ = one_op("Swish", "T", {}, 24, TensorProto.FLOAT, 0)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    assert check(model, runtime_target.target()).illegal


def test_a_cache_that_cannot_be_written_is_no_error(cold, monkeypatch):
    cold.write_text("a file where the folder should be")
    monkeypatch.setattr(runtime_table, "_ask_runtime", runtime_table.SNAPSHOT.read_bytes)
    assert "Add" in runtime_table.installed_table()["kernels"]
