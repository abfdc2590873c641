from math import inf

import pytest

from benchmarks.egglog_extraction import extract
from egraph.extract import InfeasibleError, Problem


def test_a_shared_node_is_paid_for_at_each_use_and_priced_once():
    def choose(rival):
        return extract(Problem(3, [0, 0, 1, 2], [(1, 1), (2,), (), ()], [1, 1, 3, rival], [0]))

    assert (choose(5.5).choice, choose(5.5).cost) == ({0: 1, 2: 3}, 6.5)
    assert (choose(6.5).choice, choose(6.5).cost) == ({0: 0, 1: 2}, 4)


def test_tree_costs_past_64_bits_are_still_told_apart():
    owners = [0, *(owner for owner in range(1, 100) for _ in "abc")]
    children = [(owner - 1,) * 2 if owner else () for owner in owners]
    assert extract(Problem(100, owners, children, [1, *[3, 1, 2] * 99], [99])).cost == 100


def test_a_root_with_only_a_cycle_and_a_banned_node_is_infeasible():
    with pytest.raises(InfeasibleError):
        extract(Problem(1, [0, 0], [(0,), ()], [1, inf], [0]))
