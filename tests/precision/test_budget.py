"""`tolerance=`, on inputs that the search has not seen."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import egraph
from tests.precision.models import batch, between_layers, causes, dtypes, error, lowered

PLAIN = between_layers(lambda graph, x: x.op("Tanh"))
#: The sum is in range, but has only two bits left for x.
CANCELLING = between_layers(lambda graph, x: (x + 500.0).op("Abs") - 500.0)


def test_a_tighter_tolerance_holds_and_costs_more():
    space = egraph.saturate(PLAIN, precision="f16", inputs=[batch(0), batch(1)])
    tolerances = [1e-2, 1e-3, 6e-4, 1e-5]
    results = [space.within(tolerance).extract() for tolerance in tolerances]
    for result, tolerance in zip(results, tolerances, strict=True):
        assert error(result, PLAIN) <= tolerance
    costs = [result.cost for result in results]
    assert costs == sorted(costs)
    assert costs[0] < costs[1] < costs[-1]
    assert not results[-1].changed


@pytest.mark.parametrize("tolerance", [None, 3e-3])
def test_the_one_rounding_that_does_harm_is_found(tolerance):
    result = lowered(CANCELLING, tolerance=tolerance)
    assert error(result, CANCELLING) < 2e-3
    assert (dtypes(result, "Add"), {*dtypes(result, "MatMul")}) == (["f32"], {"f16"})
    assert "error" in causes(result)


def test_a_sweep_gives_the_curve():
    with ThreadPoolExecutor(1) as executor:
        table = egraph.sweep(
            PLAIN, precision="f16", inputs=batch(), tolerances=[None, 1e-3, 1e-5], executor=executor
        )
    assert [row["tolerance"] for row in table] == [None, 1e-3, 1e-5]
    assert table[0]["error"] > table[1]["error"] > table[2]["error"] == 0
    assert table[0]["cost"] < table[1]["cost"] < table[2]["cost"]
