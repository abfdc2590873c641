from math import nan

import pytest

from egraph import InputError
from egraph.costs.lookup import cost_model
from egraph.costs.roofline import Roofline, roofline
from egraph.ir import NUMERIC
from tests.costs.enodes import enode, matmul, view

CHIP = Roofline(bandwidth=100, rates={"f32": 1000, "f16": 4000}, overhead=1)


def test_an_op_waits_for_the_slower_of_memory_and_arithmetic():
    assert CHIP(matmul("f32", 1, 100, 100)) == 1 + 4 * 10_200 / 100
    assert CHIP(matmul("f32", 1000, 1000, 1000)) == 1 + 2e9 / 1000
    assert CHIP(matmul("f16", 1000, 1000, 1000)) == 1 + 2e9 / 4000


def test_a_dtype_that_is_left_out_has_the_lowest_rate():
    assert CHIP(matmul("bf16", 1000, 1000, 1000)) == 1 + 2e9 / 1000


def test_work_at_load_is_nearly_free_but_for_the_memory_that_it_takes():
    narrow, wide = view("f16", 10**6), view("f32", 10**6)
    assert 0 < CHIP(enode("Cast", "cast", wide, narrow, is_constant=True)) < CHIP.overhead / 100
    assert CHIP(enode("Cast", "cast", narrow, wide, is_constant=True)) > 2e6 / CHIP.bandwidth


def test_dtypes_may_be_written_in_any_way_but_not_mistyped():
    assert cost_model(Roofline(100, {"float32": 1000, "FP16": 4000}, 1)) == CHIP
    with pytest.raises(InputError, match="Did you mean 'bf16'"):
        cost_model(Roofline(100, {"bf166": 1}))


def test_the_built_in_one_names_real_dtypes():
    assert cost_model("roofline") is roofline
    assert set(roofline.rates) <= {dtype.label for dtype in NUMERIC}


@pytest.mark.parametrize(
    "figures", [(0, {"f32": 1}), (1, {}), (1, {"f32": nan}), (1, {"i8": 1}, 0)]
)
def test_figures_that_give_no_cost_are_refused(figures):
    with pytest.raises(ValueError, match="roofline"):
        Roofline(*figures)
