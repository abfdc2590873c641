import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from egraph.formats.onnx.program import read
from egraph.ir import KINDS, DType, Graph, Node, NotEvaluableError, Op, Value
from egraph.numerics.analysis import analyse
from egraph.numerics.values import ValueSet

WHOLE = ValueSet.of(DType.I64)


def tensor(load=None, dtype=DType.I64):
    return Value("x", dtype, (2,), load)


def constant(*elements):
    return tensor(lambda: np.array(elements, np.int64))


def node(kind, *operands, **fields):
    return Node(Op("test", kind, KINDS[kind], 0, ("T",), ("T",)), operands, [tensor()], **fields)


def between(low, high):
    return ValueSet.between(DType.I64, low, high)


def test_given_ranges_and_constants_flow_to_the_outputs():
    x, free, words = tensor(), tensor(), tensor(dtype=DType.STRING)
    add, forwarded = node("add", x, constant(1, 2)), constant(7, 7)
    graph = Graph([x, free, words], [add], [add.result, forwarded])
    sets = analyse([graph], {x: between(0, 9)}, lambda value: True)
    assert (sets[add.result], sets[forwarded], sets[free]) == (between(1, 11), between(7, 7), WHOLE)
    assert words not in sets


def test_a_range_given_for_a_result_narrows_it():
    x = tensor()
    relu = node("relu", x)
    sets = analyse([Graph([x], [relu], [relu.result])], {relu.result: between(-5, 5)}, bool)
    assert sets[relu.result] == between(0, 5)


def test_only_accepted_constants_are_loaded_and_each_once():
    loads = []
    small, large = (tensor(lambda n=n: loads.append(n) or np.array([n, n])) for n in (1, 2))
    nodes = [node("add", small, small), node("add", small, large)]
    sets = analyse([Graph([], nodes, [])], {}, lambda value: value is small)
    assert loads == [1]
    assert [sets[each.result] for each in nodes] == [between(2, 2), WHOLE]


def test_a_constant_without_elements_can_hold_anything():
    def load():
        raise NotEvaluableError("elided")

    elided = tensor(load)
    assert analyse([Graph([], [], [elided])], {}, bool) == {elided: WHOLE}


def test_captures_take_the_outer_set_and_carried_values_the_whole_dtype():
    start, outer = constant(0, 0), constant(3, 3)
    carried, captured, twice_captured = tensor(), tensor(), tensor()
    double = node("add", twice_captured, twice_captured)
    inner = Graph([], [double], [double.result], [twice_captured])
    branch = node("opaque", bodies=[inner], captures=[captured])
    step = node("add", carried, captured)
    body = Graph([carried], [branch, step], [step.result], [captured])
    loop = node("opaque", start, bodies=[body], captures=[outer])
    sets = analyse([Graph([], [loop], [loop.result])], {}, bool)
    assert sets[double.result] == between(6, 6)
    assert sets[carried] == sets[step.result] == sets[loop.result] == WHOLE


def test_a_deep_graph_needs_no_recursion():
    one = constant(1, 1)
    nodes = [node("identity", one)]
    for _ in range(2999):
        nodes.append(node("add", nodes[-1].result, one))
    assert analyse([Graph([], nodes, [])], {}, bool)[nodes[-1].result] == between(3000, 3000)


def sets_of(values, tensors):
    return {
        value: ValueSet.of_array(
            numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data),
            value.dtype,
        )
        for value, data in zip(values, tensors, strict=False)
        if value.dtype.is_numeric
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_outputs_of_every_onnx_node_case_are_in_their_sets():
    narrowed = 0
    for case in collect_testcases(None):
        graphs, (inputs, outputs) = read(case.model).graphs, case.data_sets[0]
        sets = analyse(graphs, sets_of(graphs[0].inputs, inputs), bool)
        for output, found in sets_of(graphs[0].outputs, outputs).items():
            assert found <= sets[output], case.name
            narrowed += sets[output] != ValueSet.of(output.dtype)
    assert narrowed > 300
