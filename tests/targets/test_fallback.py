"""Targets with a fallback, and what `check` says of them. Nothing here needs the provider."""

import json
import pickle

import pytest

from egraph.errors import InputError
from egraph.ir import DType
from egraph.targets import file, load
from egraph.targets.legality import check
from tests.targets import ops
from tests.targets.models import SIZES, WEBGPU, model
from tests.targets.ops import signature, verdict

CUDA = "onnxruntime-cuda"
NPU = """version = 1
fallback = "onnxruntime-cpu"
stores = ["f16"]
[[row]]
allow = ["add", "relu", "reshape", "shape"]
dtypes = ["f32", "bf16"]
[[row]]
in_host_memory = ["reshape"]
operands = [1]
[[row]]
in_host_memory = ["shape"]
results = [0]
"""


def written(folder, text, name="npu.toml"):
    (folder / name).write_text(text)
    return folder / name


def copies(body, target):
    return tuple(check(model(body), target).to_json()["copies"].values())


@pytest.mark.parametrize(
    ("dtype", "anywhere", "on_device"),
    [("f16", "legal", "legal"), ("i64", "legal", "illegal"), ("bf16", "illegal", "illegal")],
)
def test_an_op_is_legal_if_either_side_runs_it(dtype, anywhere, on_device):
    target, text = load(WEBGPU), f"{dtype} {dtype} -> {dtype}"
    assert verdict(target, ops.ONNX_ADD, text) == anywhere
    assert verdict(target.device, ops.ONNX_ADD, text) == on_device


def test_neither_side_has_a_dtype_that_the_target_lacks():
    target = load(WEBGPU)
    assert verdict(target.host, ops.ONNX_ADD, "i16 i16 -> i16") == "legal"
    assert verdict(target, ops.ONNX_ADD, "i16 i16 -> i16") == "illegal"
    assert not target.runs(ops.ONNX_CAST, signature("f16 -> u16"))
    assert "i16" not in target.accepted(ops.ONNX_ADD)
    assert not target.stores(DType.I16)


def test_a_plain_target_has_no_device_and_no_copies():
    assert load("onnxruntime-cpu").device is None
    assert load(WEBGPU).device.device is None
    assert copies("h = Relu(x) y = Round(h)", "onnxruntime-cpu") == (0, 0)


def test_the_runtime_widens_only_what_the_device_lacks(tmp_path):
    half = signature("f16 -> f16")
    assert load(written(tmp_path, NPU)).runtime_widens(ops.ONNX_SOFTMAX, half)
    assert not load(WEBGPU).runtime_widens(ops.ONNX_SOFTMAX, half)


def test_a_users_device(tmp_path):
    target = load(written(tmp_path, NPU))
    assert verdict(target, ops.ONNX_ADD, "bf16 bf16 -> bf16") == "legal"
    assert target.unstorable == load("onnxruntime-cpu").unstorable
    assert target.merges_casts
    assert not target.runtime
    assert copies("h = Relu(x) n = Neg(h) y = Add(n, h)", target) == (1, 1)
    reshape = "h = Relu(x) sizes = Shape(h) t = Mul(sizes, ones) y = Reshape(h, t)"
    assert copies(reshape, target) == (0, 0)
    assert copies(reshape, written(tmp_path, NPU.partition("[[row]]\nin_host")[0])) == (1, 1)


def test_a_printed_target_finds_its_fallback_from_another_folder(tmp_path):
    (tmp_path / "a").mkdir()
    written(tmp_path / "a", "version = 1\nunlisted_ops = 'legal'", "cpu.toml")
    target = load(written(tmp_path / "a", NPU.replace("onnxruntime-cpu", "cpu.toml")))
    assert load(written(tmp_path, file.dumps(target))) == target
    assert pickle.loads(pickle.dumps(target)).device == target.device


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("onnxruntime-cpu", "onnxruntime-cpv", ":2: unknown target"),
        ("onnxruntime-cpu", WEBGPU, "has a fallback of its own"),
        ("onnxruntime-cpu", "npu.toml", "is its own fallback"),
        ("[1]", "[-1]", "'operands' must be a list of positions"),
        ('in_host_memory = ["shape"]', 'allow = ["shape"]', "only a row with 'in_host_memory'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(written(tmp_path, NPU.replace(old, new)))


def test_check_lists_each_fallback_and_passes():
    body = f"{SIZES} n = IsNaN(h) w = Where(n, x, h) i = Add(ids, size) y = Gather(w, i)"
    legality = check(model(body), WEBGPU)
    assert legality.ok
    listed = json.loads(json.dumps(legality.to_json()))["fallbacks"]
    assert [(g["op"], g["to_host"], g["to_device"], g["accepted"]) for g in listed] == [
        ("IsNaN", 1, 1, []),
        ("Add", 0, 1, ["i32", "u32", "f16", "f32"]),
    ]
    assert "1 copy to the host and 1 from it. The device has no such op." in str(legality)


def test_check_names_a_kernel_that_needs_a_copy():
    [group] = check(model("i = ArgMax(x) y = Tile(x, i)"), WEBGPU).fallbacks
    assert (group.op.name, group.to_host) == ("Tile", 1)
    assert "reads an operand on the host" in group.cause


def test_an_op_that_runs_nowhere_is_illegal_and_no_fallback():
    legality = check(model("y = Add(a, a)", "bfloat16[2] y", "bfloat16[2] a"), WEBGPU)
    assert [group.op.name for group in legality.illegal] == ["Add"]
    assert not legality.fallbacks


def test_cuda_keeps_shape_arithmetic_on_the_host_though_it_has_the_kernels():
    assert verdict(load(CUDA).device, ops.ONNX_ADD, "i64 i64 -> i64") == "legal"
    assert copies(f"{SIZES} t = Mul(sizes, ones) y = Reshape(h, t)", CUDA) == (0, 0)
    assert copies("h = Relu(x) y = Atan(h)", CUDA) == (1, 0)
