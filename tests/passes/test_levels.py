import ml_dtypes
import numpy as np
import pytest

import egraph
from tests.oracle import run_exactly
from tests.support import ORT, count, custom_target, optimized, pipeline

WRITTEN_ROUNDING = "x:f32 | cast f16 | Exp | cast f32"


@pytest.mark.parametrize("level", ["excess-precision", "relaxed"])
def test_a_result_stays_wide_between_wide_ops_and_through_layout_ops(level):
    after = optimized("x:bf16[4,4] | Sin | transpose 1,0 | Exp", ORT, level)
    assert after.count("cast") == 2


def test_only_relaxed_drops_a_rounding_that_the_model_wrote():
    assert optimized(WRITTEN_ROUNDING, ORT, "excess-precision") == "x | cast f16 | cast f32 | Exp"
    assert optimized(WRITTEN_ROUNDING, ORT, "relaxed") == "x | Exp"


@pytest.mark.parametrize("dtype", ["i32", "bool", "f8e4m3fn"])
def test_relaxed_keeps_casts_to_integers_bool_and_fp8(dtype):
    chain = f"cast {dtype} | cast f32"
    assert optimized(f"x:f32 | {chain}", ORT, "relaxed") == f"x | {chain}"


def test_a_rounding_stays_where_its_reader_runs_narrow():
    assert not egraph.optimize(pipeline(WRITTEN_ROUNDING), "any", "relaxed").changed


def test_a_legal_op_between_wide_ones_runs_wide_with_them():
    after = optimized("x:f16[64] | Sin | Clip 0,1 | Exp", ORT, "excess-precision")
    assert after == "x | cast f32 | Sin | Clip | Exp | cast f16"


def test_a_rounding_goes_for_all_readers_or_for_none(tmp_path):
    target = custom_target(tmp_path, 'deny = ["sin", "exp"]\ndtypes = ["bf16"]')

    def dropped(*, is_also_read_narrow):
        graph = egraph.GraphBuilder()
        a = graph.input("x", "bf16", [4, 4]).op("Sin")
        others = {"product": a.transpose(1, 0) @ a} if is_also_read_narrow else {}
        model = graph.build(y=a.op("Exp"), **others)
        after = optimized(model, target, "excess-precision")
        return "Sin | Exp" in after

    assert dropped(is_also_read_narrow=False)
    assert not dropped(is_also_read_narrow=True)


def test_an_output_gets_a_rounded_copy():
    graph = egraph.GraphBuilder()
    a = graph.input("x", "bf16", [1]) + 1
    result = egraph.optimize(graph.build(a=a, b=a + 1), ORT, "excess-precision")
    a, b = run_exactly(result.model, {"x": np.array([256], ml_dtypes.bfloat16)})
    assert (a.item(), b.item()) == (256, 258)


def test_a_kept_value_keeps_its_rounding():
    model = pipeline("x:bf16[1] | Add 1 | Add 1")
    name = model.graph.node[0].output[0]
    result = egraph.optimize(model, ORT, "relaxed", keep=[name])
    assert run_exactly(result.model, {"x": np.array([256], ml_dtypes.bfloat16)})[0].item() == 256
    assert name in {output for node in result.model.graph.node for output in node.output}
    assert count(result, "cast") == 4


def test_a_mistyped_level_is_refused():
    with pytest.raises(egraph.InputError, match="Did you mean 'relaxed'"):
        egraph.optimize(pipeline("x:f32 | Exp"), numerics="relax")
