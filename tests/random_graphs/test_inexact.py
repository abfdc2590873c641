"""A rounding is dropped for every reader of a value or for none, and a sum is only reordered."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import egraph
from tests.oracle import run_exactly
from tests.random_graphs.builder import Builder
from tests.random_graphs.cases import Case, Gaps, for_each, uses
from tests.random_graphs.numeric_steps import cumulative_sum, reduction, softmax
from tests.random_graphs.pattern_steps import after, transposed

SHAPE = (4, 4, 4)
#: Each reads a value and a threshold, and its result tells whether the value is above it.
READERS = {"Sub": lambda y: y > 0, "Add": lambda y: y > 0, "Greater": lambda y: y}


@st.composite
def probed_cases(draw):
    """A rounded value, and several readers of it, some behind ops that shuffle it."""
    b = Builder(draw(st.randoms(use_true_random=True)), ("f16", "bf16"))
    narrow = b.palette[0]
    written = b.pick([narrow, "f32"])
    value = b.input(written, SHAPE)
    for _ in range(draw(st.integers(1, 3))):
        value = b.emit(b.pick(["Mul", "Add"]), [value, b.input(written, SHAPE)], SHAPE)
    value = b.as_dtype(value, narrow)

    outputs = [value] * b.one_in(2)
    for _ in range(b.integer(2, 3)):
        seen = value
        for _ in range(b.integer(0, 2)):
            if b.one_in(2):
                seen = b.emit("Transpose", [seen], SHAPE, perm=b.permutation(3))
            else:
                seen = b.emit("Gather", [seen, b.constant(b.permutation(4))], SHAPE, axis=b.axis(3))
        seen = b.as_dtype(seen, b.pick([narrow, narrow, narrow, "f32"]))
        op_type = b.pick([*READERS])
        dtype = "bool" if op_type == "Greater" else seen.dtype
        outputs.append(b.emit(op_type, [seen, b.input(seen.dtype, SHAPE)], SHAPE, dtype))

    model = b.model(outputs)
    kernels = [use for use in sorted(uses(model)[0]) if use[1] == narrow and not b.one_in(4)]
    return Case(model, tuple(b.inputs), Gaps(frozenset(kernels), frozenset()))


def counts_above(case, optimized):
    """The distinct counts of elements that readers find above the rounded value."""
    names = [info.name for info in case.model.graph.output]
    nodes = case.model.graph.node
    read = {name for node in nodes for name in node.input}
    readers = [node for node in nodes if node.output[0] not in read]

    exposed = onnx.ModelProto()
    exposed.CopyFrom(case.model)
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in readers)
    feeds = next(case.feeds(["positive"]))
    for node, seen in zip(readers, run_exactly(exposed, feeds), strict=True):
        feeds[node.input[1]] = -seen if node.op_type == "Add" else seen
    outputs = dict(zip(names, run_exactly(optimized, feeds), strict=True))
    return {int(READERS[node.op_type](outputs[node.output[0]]).sum()) for node in readers}


@pytest.mark.parametrize("numerics", ["excess-precision", "relaxed"])
def test_no_two_readers_of_one_value_see_different_numbers(numerics):
    tally = Counter()

    def readers_agree(case):
        result = egraph.optimize(case.model, target=case.target, numerics=numerics)
        assert not case.gaps.hit_by(result.model)
        onnx.checker.check_model(result.model, full_check=True)
        (count,) = counts_above(case, result.model)
        tally["wide" if count else "rounded"] += 1

    for_each(probed_cases(), 50, readers_agree)
    assert tally["wide"]
    assert tally["rounded"]


@st.composite
def sums_between_transposes(draw):
    b = Builder(draw(st.randoms(use_true_random=True)), ("f64",))
    perm = b.pick([[1, 2, 0], [2, 0, 1], [0, 2, 1]])
    x = transposed(b, b.input("f64", (2, 3, 4)), perm)
    y = after(b, b.pick([reduction, softmax, cumulative_sum]), x)
    if y.rank == x.rank:
        y = transposed(b, y, np.argsort(perm).tolist())
    return Case(b.model([y]), tuple(b.inputs), "any")


def test_a_transpose_that_crosses_a_float_sum_changes_only_its_order():
    crossed = set()

    def is_close(case):
        model = egraph.optimize(case.model, target=case.target, numerics="excess-precision").model
        feeds = next(case.feeds(["positive"]))
        (actual,), (expected,) = (run_exactly(m, feeds) for m in (model, case.model))
        np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)
        if len(model.graph.node) == 1:
            crossed.add(model.graph.node[0].op_type)

    for_each(sums_between_transposes(), 60, is_close)
    assert crossed >= {"Softmax", "LogSoftmax", "CumSum", "ReduceSum", "ReduceMean"}
