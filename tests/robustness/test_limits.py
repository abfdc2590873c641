"""Input past a stated limit is refused under a cap on memory and on processor time."""

import os
import random
from pathlib import Path

import pytest

import egraph
from egraph import extract, pipeline
from egraph.saturation import database, engine
from tests.formats.onnx.graphs import function_of, model_of
from tests.robustness.command import assert_refused, capped, castopt_process
from tests.robustness.models import MLIR

CAPS = capped(DATA=1 << 30, CPU=20)
DEEP = 200_000


def nested_onnx():
    """Field 7 of a model is its graph, whose field 1 is a node, and so on to a body."""
    headers, length = [], 0
    for field in [6, 5, 1] * (DEEP // 3) + [7]:
        digits = [length >> shift & 127 for shift in range(0, length.bit_length() or 1, 7)]
        headers.append(bytes([field << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]]))
        length += len(headers[-1])
    return b"".join(reversed(headers))


def doubling_functions():
    calls = (
        f"F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(60)
    )
    text = "(float[2] x) => (float[2] y) { y = local.F0(x) }"
    return model_of(text, functions="".join(map(function_of, calls))).SerializeToString()


def command_for(name):
    if name.endswith(".json"):
        return ["extract", name]
    options = {"target.toml": ["--target", name], "costs.toml": ["--cost", name]}.get(name)
    model = "good.onnx" if options else name
    return ["optimize", model, "-o", f"out{Path(model).suffix}", "-t", "any", *(options or ())]


@pytest.mark.parametrize(
    ("name", "size", "limit"),
    [
        ("model.onnx", 2 << 30, "2 GB"),
        ("model.mlir", 17 << 30, "16 GiB"),
        ("target.toml", 8 << 30, "4 MiB"),
        ("costs.toml", 8 << 30, "4 MiB"),
        ("graph.json", 2 << 30, "1 GiB"),
    ],
)
def test_too_large(folder, name, size, limit):
    Path(name).touch()
    os.truncate(name, size)
    assert_refused(castopt_process(*command_for(name), prelude=CAPS), name, limit)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("model.onnx", nested_onnx, "nested too deep"),
        ("model.onnx", doubling_functions, "2,000,000 nodes"),
        ("model.mlir", lambda: b"module {\n" * DEEP + b"}" * DEEP, "100"),
        ("model.mlir", lambda: MLIR.replace("?x4", "1x" * DEEP + "4").encode(), "32"),
        ("model.mlir", lambda: MLIR.replace("%y =", "%y:999999999 =").encode(), "results"),
        ("target.toml", lambda: b"row = " + b"[" * DEEP, "too deeply"),
        ("costs.toml", lambda: b"row = " + b"[" * DEEP, "too deeply"),
        ("graph.json", lambda: b"[" * DEEP + b"]" * DEEP, "deep"),
    ],
)
def test_too_deep(folder, name, make, cause):
    Path(name).write_bytes(make())
    assert_refused(castopt_process(*command_for(name), prelude=CAPS), name, cause)


def test_a_file_within_the_limit_that_memory_cannot_hold(folder):
    Path("model.onnx").touch()
    os.truncate("model.onnx", 3 << 29)
    assert_refused(castopt_process(*command_for("model.onnx"), prelude=CAPS), "out of memory")


@pytest.mark.parametrize(
    "nodes",
    [
        "c = ConstantOfShape<value=float[1] {1}>(huge) h = Cast<to=10>(c) y = ReduceMax(h)",
        "c = Expand(one, huge) h = Cast<to=10>(c) y = ReduceMax(h)",
        "c = Range(one, far, one) h = Cast<to=10>(c) y = ReduceMax(h)",
    ],
)
def test_a_small_model_of_huge_constants_is_not_expanded(folder, nodes):
    constants = "<int64[2] huge = {1000000, 1000000}, float one = {1}, float far = {1e12}>"
    model = model_of(f"() => (float16 y) {constants} {{ {nodes} }}")
    Path("model.onnx").write_bytes(model.SerializeToString())
    done = castopt_process(*command_for("model.onnx"), prelude=CAPS)
    assert (done.returncode, done.stderr) == (0, "")


def shuffled_sums(count):
    """Nearly every transpose could sink past every later sum."""
    draw, graph = random.Random(0), egraph.GraphBuilder()
    values = [graph.input("x", "bf16", [2] * 6)]
    for _ in range(count):
        values.append(draw.choice(values[-8:]).transpose(*draw.sample(range(6), 6)) + values[-1])
    return graph.build(y=values[-1])


def test_no_matches_are_sought_in_an_egraph_that_is_past_its_limit(monkeypatch):
    counts, count = [], database.Database.count

    def counted(self, prefixes):
        counts.append(count(self, "matches_"))
        return count(self, prefixes)

    monkeypatch.setattr(database.Database, "count", counted)
    space = egraph.saturate(shuffled_sums(150), "onnxruntime-cpu")
    assert space.stop_reason == "node limit"
    assert max(counts) < space.node_count


def test_a_cap_on_memory_gives_an_error_and_not_an_abort(folder):
    Path("model.onnx").write_bytes(shuffled_sums(300).SerializeToString())
    prelude = (
        "import egraph, resource\n"
        "egraph.optimize('good.onnx', 'onnxruntime-cpu')\n"
        "pages = int(open('/proc/self/statm').read().split()[0])\n"
        "room = pages * resource.getpagesize() + (50 << 20)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (room, room))"
    )
    arguments = "optimize", "model.onnx", "-o", "out.onnx", "-t", "onnxruntime-cpu"
    assert_refused(castopt_process(*arguments, prelude=prelude), "out of memory")


def test_emptying_the_tables_of_matches_loses_no_enode(monkeypatch):
    model = Path(__file__).parents[2] / "examples" / "models" / "llama_bf16.onnx"
    whole = egraph.saturate(model, "onnxruntime-cpu")
    monkeypatch.setattr(database, "_LARGE_TABLE", 0)
    assert egraph.saturate(model, "onnxruntime-cpu").node_count == whole.node_count


def test_a_search_that_runs_out_of_time_does_no_worse_than_one_of_a_smaller_egraph(monkeypatch):
    model, searched = shuffled_sums(12), []
    space = egraph.saturate(model, "onnxruntime-cpu")

    def solve(problem, time_limit):
        searched.append(extract.solve(problem) if searched else extract.tree(problem))
        return searched[-1]

    monkeypatch.setattr(pipeline, "solve", solve)
    result = space.extract(time_limit=1e-9)
    monkeypatch.setattr(engine, "MAX_ITERATIONS", 0)
    assert result.cost <= egraph.optimize(model, "onnxruntime-cpu").cost < searched[0].cost
    assert (result.optimal, result.timed_out) == (False, True)
