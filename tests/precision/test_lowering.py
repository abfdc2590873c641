"""`precision=` from end to end: what is rounded, what is measured, and what is refused."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import egraph
from egraph import InputError, NoLegalProgramError
from tests.oracle import assert_same_bits, run_exactly
from tests.precision.models import (
    WIDTH,
    batch,
    between_layers,
    causes,
    dense,
    distance,
    dtypes,
    error,
    lowered,
    normal,
    rms_norm,
)
from tests.robustness.command import castopt_process
from tests.support import count, custom_target

PLAIN = between_layers(lambda graph, x: x.op("Tanh"))


@pytest.mark.parametrize(("precision", "rounding"), [("f16", 2**-11), ("BFloat16", 2**-8)])
def test_a_plain_model_has_casts_only_at_its_ends(precision, rounding):
    result = lowered(PLAIN, precision=precision)
    assert count(result, "cast") == 2
    assert result.precision.narrow_weights == 1
    assert result.model.graph.input == PLAIN.graph.input
    assert result.model.graph.output == PLAIN.graph.output
    assert rounding < error(result, PLAIN) < 4 * rounding


def test_the_printed_error_is_that_of_the_worst_batch():
    result = lowered(PLAIN)
    worst = max(error(result, PLAIN, batch(seed)) for seed in (0, 1))
    assert result.precision.error == pytest.approx(worst, rel=0.05)
    assert f"{result.precision.error:.1e}" in str(result)


def test_new_dtypes_at_the_ends_leave_no_cast():
    assert count(lowered(PLAIN, io_dtypes={"f32": "f16"}), "cast") == 0


def test_the_cost_model_decides():
    result = lowered(
        PLAIN, cost=lambda node: 1 + 100 * (node.kind == "matmul" and node.dtype == "f16")
    )
    assert not result.changed
    assert (result.precision.error, causes(result)) == (0, {"cost"})


def test_a_runtime_with_no_narrow_kernels_keeps_the_model():
    result = lowered(PLAIN, target="onnxruntime-cpu")
    assert_same_bits(run_exactly(result.model, batch()), run_exactly(PLAIN, batch()))
    assert causes(result) == {"kernel"}


def test_an_op_that_the_target_has_only_in_f32_stays_there(tmp_path):
    result = lowered(PLAIN, target=custom_target(tmp_path, 'deny = ["tanh"]\ndtypes = ["f16"]'))
    assert (dtypes(result, "Tanh"), {*dtypes(result, "MatMul")}) == (["f32"], {"f16"})


def test_an_op_that_the_target_has_only_in_f16_makes_the_model_legal(tmp_path):
    target = custom_target(tmp_path, 'allow = ["matmul"]\ndtypes = ["f16"]')
    assert egraph.check(lowered(PLAIN, target=target, cost="casts").model, target).ok
    with pytest.raises(NoLegalProgramError, match=r"even with only the roundings.*above 1.0e-04"):
        lowered(PLAIN, target=target, tolerance=1e-4)


def test_costs_are_at_the_sizes_of_the_samples():
    result = lowered(PLAIN)
    assert result.cost == egraph.score(result.model, "any", dims={"rows": 16})
    assert not result.summary().guessed_sizes


def test_without_samples_only_proofs_count():
    unbounded = lowered(PLAIN, inputs=())
    assert dtypes(unbounded, "MatMul")[:3] == ["f32"] * 3
    assert unbounded.precision.error is None
    assert "unseen" in causes(unbounded)
    gain = 1 - lowered(PLAIN, dims={"rows": 128}).cost / unbounded.cost
    assert unbounded.precision.saving_with_samples == pytest.approx(gain, abs=0.02)
    assert "--inputs" in str(unbounded)


def test_a_promised_range_is_a_proof():
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [4096])
    for _ in range(8):
        x = x * 0.7 + 0.3
    model = graph.build(y=x)
    assert not lowered(model, inputs=()).changed
    assert {*dtypes(lowered(model, inputs=(), ranges={"x": (0, 255)}), "Mul")} == {"f16"}


def test_bf16_needs_no_proof_of_range():
    assert {*dtypes(lowered(PLAIN, inputs=(), precision="bf16"), "MatMul")} == {"bf16"}


def test_an_f16_model_that_overflows_is_rescued():
    def middle(graph, x):
        return rms_norm(x * 300.0)

    half, feeds = between_layers(middle, "f16"), {"x": batch(9)["x"].astype(np.float16)}
    wanted = run_exactly(between_layers(middle), batch(9))[0]
    assert distance(run_exactly(half, feeds)[0], wanted) > 0.9
    result = lowered(half)
    assert distance(run_exactly(result.model, feeds)[0], wanted) < 2e-3
    assert (dtypes(result, "Pow"), {*dtypes(result, "MatMul")}) == (["f32"], {"f16"})
    assert {w.name for w in half.graph.initializer} >= {
        w.name for w in result.model.graph.initializer if len(w.dims) == 2
    }


def test_an_output_that_its_own_dtype_cannot_hold_is_refused():
    half = between_layers(lambda graph, x: x * 60000.0, "f16")
    with pytest.raises(NoLegalProgramError, match="'y' overflows"):
        lowered(half)


def test_a_bf16_model_becomes_an_f16_one():
    model = between_layers(lambda graph, x: x.op("Tanh"), "bf16")
    result = lowered(model, io_dtypes={"bf16": "f32"})
    assert {*dtypes(result, "MatMul")} == {"f16"}
    assert result.precision.narrow_weights == 1


def test_a_kept_value_keeps_its_dtype():
    name = next(node.output[0] for node in PLAIN.graph.node if node.op_type == "Tanh")
    result = lowered(PLAIN, keep=[name])
    assert dtypes(result, "Tanh") == ["f32"]
    assert [value.name for value in result.precision.wide_values if value.cause == "kept"] == [name]


def test_random_ops_draw_the_same_numbers_in_each_run():
    result = lowered(between_layers(lambda graph, x: x + x.op("RandomNormalLike")))
    assert 0 < result.precision.error < 2e-3


def branching():
    """Both branches read the same weights from the main graph."""
    weights = [numpy_helper.from_array(normal(WIDTH, WIDTH, seed=n) / 8, f"w{n}") for n in range(4)]

    def value(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [16, WIDTH])

    def branch(name):
        names = ["x", *(f"{name}{n}" for n in range(4))]
        nodes = [helper.make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]]) for n in range(4)]
        return helper.make_graph(nodes, name, [], [value(names[-1])])

    node = helper.make_node("If", ["c"], ["y"], then_branch=branch("a"), else_branch=branch("b"))
    condition = helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])
    graph = helper.make_graph([node], "main", [value("x"), condition], [value("y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def test_bodies_are_lowered_and_share_their_weights():
    model = branching()
    result = lowered(model, [{**batch(), "c": np.array(c)} for c in (True, False)])
    assert result.model.ByteSize() < 0.6 * model.ByteSize()
    for condition in (True, False):
        assert 1e-4 < error(result, model, {**batch(9), "c": np.array(condition)}) < 2e-3


def test_a_branch_that_no_sample_takes_is_not_rounded():
    model = branching()
    result = lowered(model, {**batch(), "c": np.array(True)})
    assert error(result, model, {**batch(9, scale=1000), "c": np.array(False)}) < 2e-3
    assert "unseen" in causes(result)


def test_progress_names_each_batch():
    stages = []
    lowered(PLAIN, progress=stages.append)
    assert {"calibrate on batch 1 of 2", "calibrate on batch 2 of 2"} <= {*stages}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "i8"}, "takes f16 or bf16, not i8"),
        ({"precision": "half"}, "unknown dtype 'half'"),
        ({"inputs": batch()}, "--inputs serves --precision"),
        ({"tolerance": 0.1}, "--tolerance serves --precision"),
        ({"precision": "f16", "tolerance": 0.1}, "Give some with --inputs"),
        ({"precision": "f16", "inputs": batch(), "tolerance": 0}, "above 0 and below 1"),
        ({"precision": "f16", "inputs": batch(), "tolerance": float("nan")}, "above 0"),
        ({"precision": "f16", "inputs": []}, "list of inputs is empty"),
        ({"precision": "f16", "inputs": batch()["x"]}, "not a ndarray"),
        ({"precision": "f16", "inputs": {"z": 1}}, "The inputs are: x"),
        ({"precision": "f16", "inputs": {"x": np.zeros(3)}}, r"has shape \[3\]"),
        ({"precision": "f16", "inputs": "absent.npz"}, "absent.npz: No such file"),
        ({"precision": "f16", "inputs": batch(), "ranges": {"rows": (1, 8)}}, "'rows' 16"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        egraph.optimize(PLAIN, **options)


def test_every_input_needs_a_real_sample():
    with pytest.raises(InputError, match="no array for the input 'c'"):
        lowered(branching(), batch())


def test_the_command(tmp_path):
    def middle(graph, x):
        return dense(graph, rms_norm(x), 7)

    model = between_layers(middle)
    next(node for node in model.graph.node if node.op_type == "Pow").output[0] = "<b>"
    next(node for node in model.graph.node if node.op_type == "ReduceMean").input[0] = "<b>"
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "a.npz", **batch())
    arguments = ["optimize", tmp_path / "model.onnx", "--precision", "fp16", "--json"]
    arguments += ["--inputs", tmp_path / "a.npz", "--report", tmp_path / "half.html"]
    done = castopt_process(*arguments, "-o", tmp_path / "half.onnx")
    precision = json.loads(done.stdout)["precision"]
    assert {"name": "<b>", "cause": "squares"}.items() <= precision["wide_values"][0].items()
    page = (tmp_path / "half.html").read_text()
    assert "&lt;b&gt;" in page
    assert "a sum of squares needs twice the range" in page

    refused = castopt_process(*arguments, "-o", tmp_path / "a.npz")
    assert "--inputs and --output name the same file" in refused.stderr
