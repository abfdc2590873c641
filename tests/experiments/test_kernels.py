from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

import egraph
from egraph.targets import load

CHIP = """version = 1
extends = "any"
[[row]]
deny = ["exp", "sin"]
dtypes = "f16"
[[row]]
deny = "tanh"
[[row]]
deny = "cast"
signatures = ["f16 -> bf16"]
"""


@pytest.fixture
def chip(tmp_path):
    (tmp_path / "chip.toml").write_text(CHIP)
    return load(tmp_path / "chip.toml")


def ranking(models, target):
    with ThreadPoolExecutor(1) as executor:
        return egraph.missing_kernels(models, target, executor=executor)


def model_of(size, *steps):
    graph = egraph.GraphBuilder()
    x = graph.input("x", "f16", [size])
    for step in steps:
        x = x.cast(step) if step.islower() else x.op(step)
    return graph.build(y=x)


def test_kernels_are_ranked_by_their_saving_over_all_models(chip):
    models = {"a": model_of(100, "Exp"), "b": model_of(200, "Exp"), "c": model_of(9000, "Sin")}
    sin, exp = ranking(models, chip)
    # Two casts go, each moving 6 bytes an element, and the op moves 4 fewer.
    assert (sin["op"], sin["dtypes"], sin["saving"]) == ("onnx.Sin", "f16", 2 * 1024 + 16 * 9000)
    assert (exp["op"], exp["saving"], exp["helps"]) == ("onnx.Exp", 4 * 1024 + 16 * 300, "a, b")
    total = sum(egraph.optimize(model, chip).cost for model in models.values())
    assert sin["saving_share"] == sin["saving"] / total


def test_a_kernel_that_makes_a_model_legal_comes_first(chip):
    table = ranking({"stuck": model_of(1, "Tanh"), "slow": model_of(9000, "Sin")}, chip)
    assert [(r["op"], r["dtypes"], r["made_legal"], r["still_illegal"]) for r in table] == [
        ("onnx.Tanh", "f16", 1, 0),
        ("onnx.Tanh", "f32", 1, 0),
        ("onnx.Sin", "f16", 0, 1),
    ]


def test_no_cast_saves_more_than_the_first_though_the_model_does_not_have_it(chip):
    model = model_of(1000, "f32", "bf16")
    best = ranking(model, chip)[0]
    base = egraph.optimize(model, chip).cost
    savings = {
        f"{a} -> {b}": base - egraph.optimize(model, chip.with_cast(a, b)).cost
        for a, b in permutations(["f16", "bf16", "f32"], 2)
    }
    assert (best["op"], best["dtypes"]) == ("cast", "f16 -> bf16")
    assert best["saving"] == savings["f16 -> bf16"] == max(savings.values()) > 0


def test_a_target_that_lacks_nothing_gives_no_rows():
    assert ranking(model_of(1, "Exp"), "any") == []


def test_a_model_that_cannot_be_read_is_not_left_out_in_silence(chip):
    with pytest.raises(egraph.InputError, match=r"gone\.onnx: No such file"):
        ranking([model_of(1, "Exp"), "gone.onnx"], chip)
