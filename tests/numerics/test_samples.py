import pytest

from egraph.ir import NUMERIC, DType
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.samples import edge_members, edge_values
from egraph.numerics.values import ValueSet
from tests.numerics.brute_force import trial_sets


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_edge_values_reach_every_limit_of_their_dtype(dtype):
    edges = edge_values(dtype)
    assert edges.dtype == numpy_dtype(dtype)
    assert ValueSet.of_array(edges, dtype) == ValueSet.of(dtype)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_edge_members_are_members(dtype):
    for values, _ in trial_sets(dtype, 3):
        assert ValueSet.of_numbers(edge_members(values)) <= values


def test_edge_values_have_the_known_traps():
    assert {2049, 16777217, 16842753, 65520} <= set(edge_values(DType.I32).tolist())
    assert {0.5, 2.5, 2.0**-25, 1 + 2.0**-8, 2.0**31} <= set(edge_values(DType.F32).tolist())
