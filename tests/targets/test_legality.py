import json
from pathlib import Path

import onnx.parser
import pytest

import egraph
from egraph.targets.legality import check
from tests.robustness.command import castopt

MODELS = Path(__file__).parents[2] / "examples" / "models"

BRANCHES = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 18, "my": 1]>
    main (bool c, bfloat16[2] x, float16[2] h, int64[2] n)
    => (bfloat16[2] y, float16[2] k, int64[2] m)
    <int64[2] one = {1, 1}> {
        a = Add(x, x)
        y = If(c) <
            then_branch = t () => (bfloat16[2] b) { b = Add(a, x) },
            else_branch = e () => (bfloat16[2] d) { d = my.Op(a) }>
        k = Erf(h)
        m = Sub(n, one)
    }
""")


def summary(groups):
    return [(group.op.name, str(group.signature), group.count) for group in groups]


def test_ops_are_grouped_by_verdict_inside_bodies_too():
    legality = check(BRANCHES, "onnxruntime-cpu")
    assert summary(legality.illegal) == [("Add", "bf16 bf16 -> bf16", 2)]
    assert legality.illegal[0].examples == ("a", "b")
    assert summary(legality.widened) == [("Erf", "f16 -> f16", 1)]
    assert summary(legality.unchecked) == [("my.Op", "bf16 -> bf16", 1)]
    assert (legality.ok, legality.op_count) == (False, 6)


def test_values_that_the_target_cannot_hold_are_listed():
    legality = check(BRANCHES, "TOSA-1.0+FP+bf16")
    assert [(group.role, group.dtype.label, group.examples) for group in legality.unstorable] == [
        ("input", "i64", ("n",)),
        ("output", "i64", ("m",)),
        ("constant", "i64", ("one",)),
    ]


@pytest.mark.parametrize(
    ("model", "target", "code", "text"),
    [
        ("bert_bf16.onnx", "onnxruntime-cpu", 1, "The target accepts: "),
        ("gpt2_fp16.onnx", "onnxruntime-cpu", 0, "The runtime inserts casts of its own"),
        ("gpt2_fp16.onnx", "ANY", 0, "as it is"),
        ("gpt2_fp16.onnx", "ethos", 2, "unknown target 'ethos'"),
    ],
)
def test_check_exits_by_its_verdict(model, target, code, text):
    done = castopt("check", MODELS / model, "--target", target)
    assert done.returncode == code
    assert text in done.stdout + done.stderr


def test_check_prints_json():
    done = castopt("check", MODELS / "bert_bf16.onnx", "--target", "ascend-910b", "--json")
    report = json.loads(done.stdout)
    assert not report["ok"]
    largest = report["illegal"][0]
    assert (largest["op"], largest["results"]) == ("Add", ["bf16"])
    assert "f32" in largest["accepted"]


def test_targets_prints_a_file_that_check_takes(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(castopt("targets", "onnxruntime-cpu").stdout)
    assert str(check(BRANCHES, path)) == str(check(BRANCHES, "onnxruntime-cpu"))


def test_a_float_model_is_told_to_quantize_only_where_no_float_runs():
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "f64", [4]).op("Exp"))
    assert "Quantize it first" in str(egraph.check(model, "ethos-u85"))
    assert "Quantize" not in str(egraph.check(model, "TOSA-1.0+INT+FP"))
