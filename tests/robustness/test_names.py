"""Names from a model stay text wherever they go."""

import json
import re
from pathlib import Path

import onnx
import pytest
from egglog import bindings

import egraph
from tests.robustness.command import castopt
from tests.robustness.models import MLIR, onnx_model

NAMES = [
    'say "hi" \\',
    "tab\there",
    "two\r\nlines",
    '") (panic "x',
    "[/bold]<script>{0}%s",
    "=1+1",
    "\x1b[2J\x9b\u202eé",
]
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def named(name):
    """A bf16 model with `name` in each value, node and dimension, and in an op of its own."""
    model = onnx_model("t = Exp(x) u = Transpose(t) v = my.Op(u) y = Add(x, x)")
    model.opset_import.add(domain="my", version=1)
    graph = model.graph
    graph.node[2].op_type = name
    for node in graph.node:
        node.name = name + node.output[0]
        node.input[:], node.output[:] = ([name + v for v in s] for s in (node.input, node.output))
    for info in (*graph.input, *graph.output):
        info.name = name + info.name
        info.type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
        info.type.tensor_type.shape.dim[0].dim_param = name
    return model


def printed(exit_code, *arguments):
    done = castopt(*arguments)
    assert done.returncode == exit_code, done.stderr
    assert not UNPRINTABLE.search(done.stdout + done.stderr)
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_through_onnx_and_the_terminal(folder, name):
    onnx.save(named(name), "named.onnx")
    optimize = ["optimize", "named.onnx", "-o", "out.onnx", "--target"]
    assert repr(f"{name}t") in printed(1, "check", "named.onnx", "--target", "onnxruntime-cpu")
    assert repr(f"{name}x") in printed(1, *optimize, "TOSA-1.0+INT")
    options = [f"--keep={name}t", f"--range={name}x=0:1", f"--dim={name}=2", "--report=page.html"]
    printed(0, *optimize, "onnxruntime-cpu", *options)
    assert "<script>{0}" not in Path("page.html").read_text()
    nodes = onnx.load("out.onnx").graph.node
    assert {name + letter for letter in "tuvy"} <= {node.name for node in nodes}
    assert {name + letter for letter in "tuvy"} <= {node.output[0] for node in nodes}


@pytest.mark.parametrize("name", NAMES)
def test_through_json_and_egglog(folder, name):
    onnx.save(named(name), "named.onnx")
    report = json.loads(castopt("check", "named.onnx", "-t", "onnxruntime-cpu", "--json").stdout)
    assert report["illegal"][0]["examples"] == [f"{name}t"]
    space = egraph.saturate("named.onnx", "onnxruntime-cpu")
    Path("graph.json").write_text(space.to_json())
    assert json.loads(printed(0, "extract", "graph.json", "--json"))["optimal"]
    replay = bindings.EGraph()
    replay.run_program(*replay.parse_program(space.to_egg()))


@pytest.mark.parametrize("name", NAMES)
def test_through_mlir(folder, name):
    quoted = "".join(
        chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in name.encode()
    )
    lines = MLIR.replace("f16", "bf16").replace("@main", f'@"{quoted}"').splitlines()
    lines[3] += f' loc("{quoted}")'
    Path("named.mlir").write_text("\n".join(lines))
    Path("mine.toml").write_text(
        'version = 1\nextends = "any"\n[[row]]\ndeny = ["exp"]\ndtypes = ["bf16"]'
    )
    printed(1, "check", "named.mlir", "--target", "mine.toml")
    printed(0, "optimize", "named.mlir", "-o", "out.mlir", "--target", "mine.toml")
    text = Path("out.mlir").read_text()
    assert f'@"{quoted}"' in text
    assert text.count(f'loc("{quoted}")') >= 2
    assert egraph.verify("named.mlir", "out.mlir")
