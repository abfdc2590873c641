import random
from contextlib import suppress

import pytest
from onnx import helper

from egraph.errors import InputError
from egraph.formats import read
from tests.formats.onnx.graphs import function_of, model_of
from tests.formats.onnx.test_writer import CALLS, FUNCTIONS, NESTED

HEAD = "(float[2] x) => (float[2] y)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = Neg(y) y = Add(t, x)", "a cycle through the (Neg|Add) node"),
        ("y = Add(y, x)", "a cycle through the Add node 'y'"),
        ("[sum] y = Add(x, z)", "'z', which the Add node 'sum' reads, is never defined"),
        ("t = Neg(x)", "'y', an output, is never defined"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Add(x)", "the Add node 'y' lacks operand 1"),
        ("y = Neg(x, x)", "the Neg node 'y' has too many operands"),
        ('y = Concat<axis="first">(x, x)', "attributes or operands that its op does not allow"),
    ],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        read(model_of(f"{HEAD} {{ {body} }}"))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    model = model_of(f"{HEAD} {{ y = Neg(x) }}")
    del model.opset_import[1:]
    whole, path = model.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.onnx: .* cut short"):
            read(path)


@pytest.mark.parametrize(
    "content", [b"PK\3\4zip", b"<!DOCTYPE html>", b'{"a": 1}', bytes(10**6)], ids=len
)
def test_another_format_is_refused(tmp_path, content):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(InputError, match="not an ONNX model"):
        read(tmp_path / "other.onnx")


def test_graphs_nested_too_deep_are_refused():
    model = model_of(f"{HEAD} {{ y = Neg(x) }}")
    graph = model.graph
    for depth in range(40):
        graph.node.append(helper.make_node("Nest", [], [f"v{depth}"], domain="local"))
        graph = graph.node[-1].attribute.add(name="body").g
        graph.name = "inner"
    with pytest.raises(InputError, match="nested more than 32 deep"):
        read(model)


def test_a_function_that_calls_itself_is_refused():
    functions = function_of("F (a) => (b) { t = local.F(a) b = local.F(t) }")
    with pytest.raises(InputError, match="call themselves"):
        read(model_of(f"{HEAD} {{ y = local.F(x) }}", functions=functions))


def test_functions_that_expand_without_bound_are_refused():
    functions = "".join(
        function_of(f"F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}")
        for i in range(50)
    )
    with pytest.raises(InputError, match="expand to over"):
        read(model_of(f"{HEAD} {{ y = local.F0(x) }}", functions=functions))


@pytest.mark.parametrize(
    "model", [model_of(NESTED), model_of(CALLS, functions=FUNCTIONS)], ids=["bodies", "calls"]
)
def test_a_damaged_file_is_read_and_written_or_refused(tmp_path, model):
    rng, path, written = random.Random(0), tmp_path / "damaged.onnx", 0
    for _ in range(400):
        damaged = bytearray(model.SerializeToString())
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(damaged)
        with suppress(InputError):
            program = read(path)
            program.save(program.graphs, path)
            written += 1
    assert 0 < written < 400
