"""The `onnxruntime-webgpu` target and its predicted copies, against the real provider."""

import os
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import egraph
from egraph import formats
from egraph.errors import InputError
from egraph.formats.onnx import session
from egraph.formats.onnx.runtime_import import import_runtime
from egraph.targets import Verdict, load
from egraph.targets.placement import place
from egraph.verification.result import Outcome
from tests.oracle import assert_same_bits
from tests.targets.models import FEEDS, SIZES, WEBGPU, model

EXAMPLES = Path(__file__).parents[2] / "examples" / "models"
DTYPES = ("bool", "uint8", "int32", "uint32", "int64", "float16", "float")
USES = """Abs(a) Add(a,a) And(a,a) ArgMax(a) Cast<to=1>(a) Cast<to=7>(a) Concat<axis=0>(a,a)
    CumSum(a,zero) Equal(a,a) Gather(a,ids) GatherElements(a,ids) IsNaN(a) Less(a,a) Max(a,a) Neg(a)
    Or(a,a) PRelu(a,a) ReduceSum(a) Round(a) Shape(a) Slice(a,first,ones) Tile(a,ones)
    Unsqueeze(a,first) Where(mask,a,a)"""


@pytest.fixture(scope="module", autouse=True)
def _device():
    """While one session lives, the others need not open the device again."""
    try:
        return session.Session(model("y = Relu(x)").SerializeToString(), WEBGPU)
    except InputError as error:
        if os.environ.get("CASTOPT_REQUIRE_ORACLES"):
            raise
        pytest.skip(str(error))


def copies(proto, target=WEBGPU, feeds=FEEDS):
    """To the host and from it: as predicted, and as profiled."""
    placement = place(formats.read(proto).graphs, load(target))
    ran = Counter(node.op for node in session.profile(proto.SerializeToString(), WEBGPU, feeds))
    predicted = len(placement.to_host), len(placement.to_device)
    return predicted, (ran["MemcpyToHost"], ran["MemcpyFromHost"])


@pytest.mark.parametrize("use", USES.split())
def test_an_op_runs_where_the_snapshot_says(use):
    target, tried = load(WEBGPU), 0
    for dtype in DTYPES:
        proto = model(f"y = {use}", "y", f"{dtype}[3] a, int64[3] ids, bool[3] mask")
        program = formats.read(proto)
        node = program.graphs[0].nodes[-1]
        if program.repairs or target.judge(node.op, node.signature) is not Verdict.LEGAL:
            continue
        if node.op.name == "Cast" and node.operands[0].dtype is node.result.dtype:
            continue
        a = np.ones(3, {"float": "float32"}.get(dtype, dtype))
        feeds = {"a": a, "ids": FEEDS["ids"], "mask": FEEDS["mask"]}
        unoptimized = import_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
        ran = session.profile(
            proto.SerializeToString(), WEBGPU, feeds, graph_optimization_level=unoptimized
        )
        on_host = all(each.on_host for each in ran)
        assert on_host != target.has_kernel(node.op, node.signature), dtype
        tried += 1
    assert tried


IS_NAN = "h = Relu(x) n = IsNaN(h) y = Where(n, x, h)"
BRANCH = "then_branch = t () => (float[n] r) { r = Neg(h) }, else_branch = e () => (float[n] r) "
CASES = {
    "a fallback between two kernels": (IS_NAN, (1, 1)),
    "none": ("h = Relu(x) e = Equal(h, h) y = Where(e, h, x)", (0, 0)),
    "an input that only the host reads": ("r = Round(x) y = Relu(r)", (0, 1)),
    "an input that both sides read": ("r = Round(x) y = Add(r, x)", (0, 2)),
    "two readers share a copy": ("h = Relu(x) r = Round(h) s = Sign(h) y = Add(r, s)", (1, 2)),
    "twins are merged": ("h = Relu(x) r = Round(h) s = Round(h) y = Add(r, s)", (1, 1)),
    "constants are folded": ("r = Round(two) y = Add(r, x)", (0, 0)),
    "a shape is read on the host": (f"{SIZES} t = Mul(sizes, ones) y = Reshape(h, t)", (0, 0)),
    "a size is used as a number": (f"{SIZES} f = Cast<to = 1>(size) y = Div(h, f)", (0, 1)),
    "the device computes a shape": ("i = ArgMax(x) y = Tile(x, i)", (1, 0)),
    "an identity is dropped": ("i = ArgMax(x) j = Identity(i) y = Gather(x, j)", (0, 0)),
    "a call is inlined": ("h = Relu(x) a = local.f(h) y = local.f(a)", (2, 2)),
    "a condition is read on the host": (
        f"h = Relu(x) s = ReduceSum<keepdims = 0>(h) c = Less(s, two) z = If(c) <{BRANCH}"
        "{ a = Abs(h) b = Round(a) r = Neg(b) }> y = Relu(z)",
        (2, 1),
    ),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_copies(body, expected):
    function = '<domain: "local", opset_import: ["": 20]> f (a) => (c) { b = Round(a) c = Neg(b) }'
    assert copies(model(body, functions=function)) == (expected, expected)


def index_chain(seed):
    """Vectors of one length and of five dtypes, through ops that either side may take."""
    draw = random.Random(seed)
    values = {"x": "float", "ids": "int64", "mask": "bool", "h": "float", "positions": "int64"}
    lines = [SIZES, "positions = Range(zero, size, one)"]
    unread = {"h", "positions"}

    def pick(*dtypes, but=None):
        names = [name for name, dtype in values.items() if dtype in dtypes and name != but]
        name = draw.choice(names[-3:]) if names else but
        unread.discard(name)
        return name

    for at in range(draw.randint(3, 10)):
        a = pick("float", "float16", "int64", "int32", "bool")
        dtype = values[a]
        to = draw.choice([t for t in ("float", "float16", "int64", "int32", "bool") if t != dtype])
        code = onnx.TensorProto.DataType.Value(to.upper())
        choices = [(f"Cast<to = {code}>({a})", to)] * 3 + [
            (f"Reshape({a}, sizes)", dtype),
            (f"Gather({a}, ids)", dtype),
            (f"Gather({a}, positions)", dtype),
            (f"Slice({a}, first, sizes)", dtype),
        ]
        if dtype == "bool":
            choices += [(f"Not({a})", dtype), (f"And({a}, {{}})", dtype), (f"Or({a}, {{}})", dtype)]
        else:
            choices += [(f"{op}({a}, {{}})", dtype) for op in ("Add", "Mul", "Max")]
            choices += [(f"{op}({a}, {{}})", "bool") for op in ("Equal", "Less")]
            choices += [(f"Where(mask, {a}, {{}})", dtype), (f"Abs({a})", dtype)]
        text, result = draw.choice(choices)
        lines.append(f"v{at} = {text.format(pick(dtype, but=a)) if '{' in text else text}")
        values[f"v{at}"] = result
        unread.add(f"v{at}")
    return model("\n".join(lines), ", ".join(f"{values[v]}[?] {v}" for v in sorted(unread)))


@pytest.mark.parametrize("seed", range(40))
def test_random_index_chains(seed):
    predicted, profiled = copies(index_chain(seed))
    assert predicted == profiled


@pytest.mark.parametrize("seed", range(40, 70))
def test_random_index_chains_with_shapes_on_the_host(seed, monkeypatch):
    """In this layout the provider partitions once, and so treats sizes as CUDA's does."""

    def provider(options):
        options.add_provider_for_devices([session._webgpu_device()], {"preferredLayout": "NCHW"})

    monkeypatch.setitem(session.PROVIDERS, WEBGPU, provider)
    predicted, profiled = copies(index_chain(seed), replace(load(WEBGPU), shapes_on_host=True))
    assert predicted == profiled


def test_an_exported_model():
    path = EXAMPLES / "gpt2_fp16.onnx"
    proto = onnx.load(path)
    feeds = {value.name: np.ones((1, 8), np.int64) for value in proto.graph.input}
    predicted, profiled = copies(proto, feeds=feeds)
    assert predicted == profiled != (0, 0)


def test_verify_runs_on_the_provider():
    """The CPU provider has no `Gemm` for integers."""
    before, after = (
        model(f"y = Gemm(a, {b})", "int32[2, 2] y", "int32[2, 2] a, int32[2, 2] b") for b in "ab"
    )
    settings = {"target": WEBGPU, "ranges": {"a": (0, 9), "b": (0, 9)}}
    same = egraph.verify(before, before, **settings)
    assert same.outcome is Outcome.SAME_BITS
    assert same.runtime.reference == "runtime"
    assert egraph.verify(before, after, **settings).outcome is Outcome.DIFFERENT


def assert_optimized_well(proto, feeds, **options):
    """The same bits, and the predicted copies to the host, which are no more. Gives their count."""
    result = egraph.optimize(proto, WEBGPU, **options).model
    before, after = (session.Session(m.SerializeToString(), WEBGPU) for m in (proto, result))
    assert_same_bits(after.run(feeds, limit=60), before.run(feeds, limit=60))
    predicted, profiled = copies(result, feeds=feeds)
    assert predicted[0] == profiled[0] <= copies(proto, feeds=feeds)[1][0]
    return profiled[0]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CASTOPT_GRAPHS", 25))))
def test_an_optimized_index_chain_keeps_its_bits(seed):
    ranges = {"n": (1, 8), "ids": (0, 2), "x": (0, 3)} if seed % 3 else {}
    assert_optimized_well(index_chain(seed), FEEDS, ranges=ranges)


@pytest.mark.parametrize("name", ["distilbert_sdpa", "qwen3_cache_sdpa"])
def test_an_optimized_transformer_copies_nothing_to_the_host(name):
    proto, sample = onnx.load(EXAMPLES / f"{name}.onnx"), np.load(EXAMPLES / f"{name}.npz")
    feeds = {value.name: sample[value.name].copy() for value in proto.graph.input}
    feeds["attention_mask"][0] = 0
    assert assert_optimized_well(proto, feeds) == 0


@pytest.mark.parametrize("dtype", ["bfloat16", "double"])
def test_a_model_in_a_float_that_the_provider_lacks_loads(dtype):
    proto = model("h = Mul(a, a) y = Add(h, a)", f"{dtype}[3] y", f"{dtype}[3] a")
    a = np.array([1, 2, 3], ml_dtypes.bfloat16 if dtype == "bfloat16" else np.float64)
    result = session.Session(egraph.optimize(proto, WEBGPU).model.SerializeToString(), WEBGPU)
    assert result.run({"a": a}, limit=60)[0].tolist() == [2, 6, 12]
