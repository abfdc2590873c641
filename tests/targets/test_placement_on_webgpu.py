"""The predicted copies against the profile of the real WebGPU provider."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

from egraph import formats
from egraph.formats.onnx import session
from egraph.targets import load
from egraph.targets.placement import place

WEBGPU = "onnxruntime-webgpu"
INPUTS = "float[n] x, int64[n] ids, bool[n] mask"
FEEDS = {"x": np.float32([1, 2, 3]), "ids": np.int64([2, 0, 1]), "mask": np.bool_([1, 0, 1])}


def model(body, outputs="float[n] y", functions=""):
    header = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
    constants = "<int64[1] first = {0}, int64 zero = {0}, int64 one = {1}, float two = {2}>"
    return onnx.parser.parse_model(
        f"{header} g ({INPUTS}) => ({outputs}) {constants} {{ {body} }} {functions}"
    )


def copies(proto, target=WEBGPU):
    """To the host and from it: as predicted, and as profiled."""
    placement = place(formats.read(proto).graphs, load(target))
    ran = Counter(node.op for node in session.profile(proto.SerializeToString(), WEBGPU, FEEDS))
    predicted = len(placement.to_host), len(placement.to_device)
    return predicted, (ran["MemcpyToHost"], ran["MemcpyFromHost"])


def index_chain(seed):
    """Vectors of one length and of five dtypes, through ops that either side may take."""
    draw = random.Random(seed)
    values = {"x": "float", "ids": "int64", "mask": "bool", "h": "float", "positions": "int64"}
    lines = [
        "h = Relu(x) sizes = Shape(h) size = Gather(sizes, zero) positions = Range(zero, size, one)"
    ]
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
        text, values[f"v{at}"] = (chosen := draw.choice(choices))[0], "none"
        lines.append(f"v{at} = {text.format(pick(dtype, but=a)) if '{' in text else text}")
        values[f"v{at}"] = chosen[1]
        unread.add(f"v{at}")
    return model("\n".join(lines), ", ".join(f"{values[v]}[?] {v}" for v in sorted(unread)))


@pytest.mark.parametrize("seed", range(40))
def test_random_index_chains(seed):
    predicted, profiled = copies(index_chain(seed))
    assert predicted == profiled
