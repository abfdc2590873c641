"""On small graphs, no assignment of dtypes that a plain search finds is cheaper."""

from collections import Counter

from hypothesis import strategies as st

import egraph
from egraph.errors import NoLegalProgramError
from tests.oracle import UndefinedError, assert_same_bits, run_exactly
from tests.random_graphs.builder import Builder
from tests.random_graphs.cases import Case, for_each, random_gaps
from tests.random_graphs.exhaustive import COPYING, ROUNDING, SEARCHED, legal_variants


@st.composite
def small_cases(draw):
    b = Builder(draw(st.randoms(use_true_random=True)), ("f16", "bf16", "f32", *SEARCHED))
    b.tensors.append(b.input(b.palette[0], (8, 8)))
    for _ in range(draw(st.integers(2, 4))):
        op_type = b.pick([*COPYING, *ROUNDING, "Transpose", "Cast", "Cast"])
        if op_type == "Cast":
            b.cast(b.recent(), b.pick(b.palette))
            continue
        operands = [b.admitted(op_type, b.recent(), SEARCHED)]
        if op_type in ("Add", "Sub", "Mul", "Max", "Min"):
            peers = [x for x in b.tensors if x.dtype == operands[0].dtype]
            operands.append(b.input(operands[0].dtype, (8, 8)) if b.one_in(3) else b.pick(peers))
        b.emit(op_type, operands, (8, 8))
    model = b.model(b.unread())
    return Case(model, tuple(b.inputs), random_gaps(b, model))


def test_no_search_over_dtypes_finds_a_cheaper_program():
    tally = Counter()

    def is_optimal(case):
        variants, target = legal_variants(case.model, case.gaps), case.target
        try:
            result = egraph.optimize(case.model, target=target)
        except NoLegalProgramError:
            assert not variants
            return
        assert result.cost == result.lower_bound
        assert result.cost == egraph.score(result.model, target=target)
        if variants:
            costs = [egraph.score(variant, target=target) for variant in variants]
            assert_is_a_fair_rival(variants[costs.index(min(costs))], case)
            assert result.cost <= min(costs)
            tally["same" if result.cost == min(costs) else "cheaper"] += 1

    for_each(small_cases(), 80, is_optimal)
    assert tally["same"] >= 20


def assert_is_a_fair_rival(variant, case):
    for feeds in case.feeds(["ordinary", "edges"]):
        try:
            assert_same_bits(
                run_exactly(variant, feeds), run_exactly(case.model, feeds, strict=True)
            )
        except UndefinedError:
            continue
