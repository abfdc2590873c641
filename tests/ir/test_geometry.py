"""Shape arithmetic against NumPy."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from egraph.ir import geometry


@st.composite
def reshapes(draw):
    """Two shapes with the same elements, and a permutation for each."""
    factors = draw(st.lists(st.sampled_from([1, 2, 2, 3]), min_size=2, max_size=6))

    def grouped(sizes):
        cuts = sorted(draw(st.sets(st.integers(1, len(sizes) - 1), min_size=1)))
        return tuple(int(np.prod(part)) for part in np.split(np.array(sizes), cuts))

    source = grouped(factors)
    shape = grouped(draw(st.permutations(factors)) if draw(st.booleans()) else factors)
    first, second = (tuple(draw(st.permutations(range(len(s))))) for s in (source, shape))
    return np.arange(np.prod(source)).reshape(source), first, shape, second


@settings(derandomize=True, deadline=None, max_examples=300)
@given(reshapes())
def test_a_transpose_before_a_reshape_gives_the_same_order(case):
    x, _, shape, second = case
    early = geometry.transpose_first(x.shape, shape, second)
    assume(early is not None)
    assert (
        x.transpose(early).ravel().tolist() == x.reshape(shape).transpose(second).ravel().tolist()
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(reshapes())
def test_one_transpose_does_the_work_of_two(case):
    x, first, shape, second = case
    fused = geometry.fuse(x.shape, first, shape, second)
    assume(fused is not None)
    twice = x.transpose(first).reshape(shape).transpose(second)
    assert x.reshape(fused[0]).transpose(fused[1]).ravel().tolist() == twice.ravel().tolist()
