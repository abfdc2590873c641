from dataclasses import replace

import numpy as np
import onnx
import onnx_ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from egraph.formats import read
from egraph.ir import DType, Value
from tests.formats.onnx.graphs import (
    cast,
    checked,
    constant,
    function_of,
    model_of,
    rebuilt,
    run,
    widened,
)

H = np.float16([0.5, 3, -7])
ADD = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"


def op_types(graph):
    return [node.op_type for node in graph.node]


def with_operand(program, position, value):
    (graph,) = program.graphs
    node = graph.nodes[-1]
    operands = [value if i == position else old for i, old in enumerate(node.operands)]
    return replace(graph, nodes=[*graph.nodes[:-1], replace(node, operands=operands)])


def test_an_untouched_model_keeps_its_bytes():
    model = model_of("""(float[n,2] x) => (float[n,2] y, float[n,2] x)
        <float[n,2] t, float[2] w = {1, 2}, float unread = {3}> {
            a = Constant<value_floats=[1.0, 2.0]>()
            [first] t = local.Unknown<note="kept">(x, , w)
            b = Constant<value=float {2}>()
            u = Mul(t, b)
            y = Add(u, a)
        }""")
    model.graph.node[1].metadata_props.add(key="scope", value="block")
    model.metadata_props.add(key="author", value="someone")
    assert rebuilt(model).SerializeToString() == model.SerializeToString()


def test_building_twice_gives_the_same_and_leaves_the_callers_model_alone():
    model = model_of("(float16[3] x) => (float16[3] y) { y = Sqrt(x) }")
    before = model.SerializeToString()
    program = read(model)
    graphs = [widened(program, program.graphs[0])]
    assert program.build(graphs) == program.build(graphs)
    assert model.SerializeToString() == before


def test_a_constant_that_is_no_longer_read_is_dropped():
    program = read(model_of(ADD))
    model = checked(program.build([with_operand(program, 1, constant([5, 6], DType.F32, "x"))]))
    assert [tensor.name for tensor in model.graph.initializer] == ["x_1"]
    assert run(model, x=np.float32([1, 1]))[0].tolist() == [6, 7]


def test_an_initializer_that_is_an_input_is_no_constant():
    text = ADD.replace("float[2] x", "float[2] x, float[2] w")
    program = read(model_of(text))
    x, w = program.graphs[0].inputs
    assert (x.load, w.load, [*program.defaults]) == (None, None, [w])
    assert program.defaults[w]().shape == (2,)
    assert checked(rebuilt(model_of(text))) == model_of(text)


def test_under_ir_version_3_every_constant_is_listed_as_an_input():
    program = read(model_of(ADD.replace("float[2] x", "float[2] w, float[2] x"), 8, 3))
    assert [value.name for value in program.graphs[0].inputs] == ["x"]
    model = checked(program.build([with_operand(program, 1, constant([5, 6], DType.F32))]))
    assert [info.name for info in model.graph.input] == ["x", "folded"]


def test_a_sparse_initializer_passes_through():
    model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([4]), "w"), np.int64([1])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2])
    model.graph.sparse_initializer.append(sparse)
    assert rebuilt(model) == model
    program = read(model)
    assert program.evaluate(program.graphs[0].nodes[0], [])[0].tolist() == [0, 4]


def test_retyped_inputs_and_outputs_keep_their_names():
    text = "(float16[3] x) => (float16[3] y) <float16[3] x = {15360, 0, 0}> { y = Neg(x) }"
    program = read(model_of(text))
    (graph,) = program.graphs
    x, y = (replace(v, dtype=DType.F32) for v in (*graph.inputs, *graph.outputs))
    nodes = [cast(program, x, graph.inputs[0]), *graph.nodes, cast(program, graph.outputs[0], y)]
    model = checked(program.build([replace(graph, inputs=[x], nodes=nodes, outputs=[y])]))
    assert [info.name for info in model.graph.output] == ["y"]
    np.testing.assert_array_equal(run(model)[0], np.float32([-1, 0, 0]), strict=True)


def test_a_node_that_appears_twice_gets_a_second_name():
    program = read(model_of("(float[2] x) => (float[2] y) { [flip] y = Neg(x) }"))
    (graph,) = program.graphs
    (node,), between = graph.nodes, Value("y", DType.F32, (2,))
    nodes = [replace(node, results=[between]), replace(node, operands=[between])]
    model = checked(program.build([replace(graph, nodes=nodes)]))
    assert [(n.name, *n.output) for n in model.graph.node] == [("flip", "y_1"), ("flip_1", "y")]


def test_a_cast_takes_the_scope_of_its_op_but_not_the_stack_trace():
    model = model_of("(float16[3] x) => (float16[3] y) { y = Sqrt(x) }")
    model.graph.node[0].metadata_props.add(key="namespace", value="block")
    model.graph.node[0].metadata_props.add(key="stack_trace", value="line\n" * 100)
    program = read(model)
    nodes = program.build([widened(program, program.graphs[0])]).graph.node
    assert [len(node.metadata_props) for node in nodes] == [1, 2, 1]
    assert nodes[0].metadata_props[0].value == "block"


def test_only_annotated_results_get_annotations():
    text = "(float16[n] x) => (float16[n] y) <float16[n] t> { t = Neg(x) u = Neg(t) y = Neg(u) }"
    program = read(model_of(text))
    graph = widened(program, program.graphs[0], lambda node: node.result.name != "y")
    infos = checked(program.build([graph])).graph.value_info
    assert [(info.name, info.type.tensor_type.elem_type) for info in infos] == [
        ("t", TensorProto.FLOAT16),
        ("t_1", TensorProto.FLOAT),
    ]


def test_unsorted_nodes_and_repeated_initializers_are_put_right():
    text = """(float[2] x) => (float[2] y) <float w = {1}, float w = {2}>
        { y = Add(t, u) u = Neg(t) t = Mul(x, w) }"""
    model = checked(rebuilt(model_of(text)))
    assert op_types(model.graph) == ["Mul", "Neg", "Add"]
    assert numpy_helper.to_array(model.graph.initializer[0]) == 2


def test_a_long_chain_in_reverse_order_is_sorted():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(3000)))
    model = rebuilt(model_of(f"(float[2] v0) => (float[2] v3000) {{ {chain} }}"))
    assert [node.input[0] for node in model.graph.node] == [f"v{i}" for i in range(3000)]


def test_a_cast_like_becomes_a_cast_when_its_example_is_gone():
    text = "(float[3] x, float16[3] h) => (float16[3] y) { t = Neg(h) y = CastLike(x, t) }"
    program = read(model_of(text))
    (graph,) = program.graphs
    assert op_types(program.build([graph]).graph) == ["Neg", "CastLike"]
    assert op_types(checked(program.build([replace(graph, nodes=graph.nodes[1:])])).graph) == [
        "Cast"
    ]


NESTED = """(float16[3] x, bool c, int64 n) => (float16[3] y) <float16 two = {16384}> {
    axes = Constant<value_ints=[0]>()
    y = Loop(n, , x) <body = turn (int64 i, bool go, float16[3] v) => (bool on, float16[3] next) {
        on = Identity(go)
        next = If(c) <
            then_branch = a () => (float16[3] x_1) { v_1 = Mul(v, two) x_1 = Add(v_1, x) },
            else_branch = b () => (float16[3] x_1) { m = ReduceMax(x, axes) x_1 = Sub(v, m) }
        >
    }>
}"""


@pytest.mark.parametrize("c", [True, False])
def test_casts_go_inside_bodies_under_names_that_no_scope_has(c):
    original = model_of(NESTED)
    program = read(original)
    model = checked(program.build([widened(program, program.graphs[0])]))
    assert op_types(model.graph) == ["Constant", "Loop"]
    feeds = {"x": H, "c": np.array(c), "n": np.array(2)}
    np.testing.assert_array_equal(run(model, **feeds), run(original, **feeds), strict=True)


def test_a_stand_in_for_a_constant_can_be_loaded():
    branch = read(model_of(NESTED)).graphs[0].nodes[0].bodies[0].nodes[1]
    stand_ins = {value.name: value for value in branch.bodies[0].captures}
    assert list(stand_ins) == [value.name for value in branch.captures]
    assert stand_ins["two"].load() == 2
    assert (stand_ins["x"].load, stand_ins["x"].shape) == (None, (3,))


FUNCTIONS = function_of(
    """Outer <slope> (a) => (b) { b = local.Inner<slope: float = @slope>(a) }"""
)
FUNCTIONS += function_of("""Inner <slope> (a, limit) => (b) {
    one = Constant<value_float=1.0>()
    like = CastLike(one, a)
    t = LeakyRelu<alpha: float = @slope>(a)
    u = Sub(like, t)
    b = Clip(u, limit)
}""")
CALLS = """(float16[3] h, float[3] f) => (float16[3] p, float16[3] q, float[3] r) {
    p = local.Outer<slope=0.5>(h)
    q = local.Outer<slope=0.25>(h)
    r = local.Outer<slope=0.5>(f)
}"""


def test_functions_are_typed_by_their_calls_and_not_copied_without_need():
    model = model_of(CALLS, functions=FUNCTIONS)
    program = read(model)
    assert {node.op.dialect for node in program.graphs[0].nodes} == {"function"}
    dtypes = [graph.outputs[0].dtype for graph in program.graphs if graph.name == "Inner"]
    assert dtypes == [DType.F16, DType.F16, DType.F32]
    assert program.build(program.graphs) == model


def test_a_function_is_copied_for_the_calls_that_must_differ():
    program = read(model_of(CALLS, functions=FUNCTIONS))
    wanted = lambda node: node.op.name == "LeakyRelu"  # noqa: E731
    model = checked(program.build([widened(program, graph, wanted) for graph in program.graphs]))
    assert [f.name for f in model.functions] == ["Outer", "Outer_1", "Inner", "Inner_1"]
    results = run(model, h=H, f=H.astype(np.float32))
    assert [x.tolist() for x in results] == [[0.5, -2, 4.5], [0.5, -2, 2.75], [0.5, -2, 4.5]]


def test_a_new_constant_in_a_function_is_a_constant_node():
    functions = function_of("F (a) => (b) { b = Add(a, a) }")
    program = read(
        model_of("(float[400] x) => (float[400] y) { y = local.F(x) }", 21, 10, functions)
    )
    main, body = program.graphs
    node = replace(body.nodes[0], operands=[body.inputs[0], constant(range(400), DType.F32)])
    model = checked(program.build([main, replace(body, nodes=[node])]))
    assert op_types(model.functions[0]) == ["Constant", "Add"]
    assert run(model, x=np.ones(400, np.float32))[0].tolist() == list(range(1, 401))


def test_an_ir_model_comes_back_as_one_that_shares_its_weights():
    model = onnx_ir.from_proto(
        model_of(ADD.replace("[2] x", "[400] x").replace("[2] y", "[400] y"))
    )
    weight = model.graph.initializers["w"]
    weight.const_value = onnx_ir.tensor(np.ones(400, np.float32), name="w")
    weight.shape = weight.const_value.shape
    before = onnx_ir.to_proto(model)
    built = rebuilt(model)
    assert built.graph.initializers["w"].const_value is weight.const_value
    assert onnx_ir.to_proto(built) == onnx_ir.to_proto(model) == before
    onnx.checker.check_model(onnx_ir.to_proto(built), full_check=True)


def test_an_unsorted_ir_model_is_read():
    model = model_of("(float[2] x) => (float[2] y) { y = Abs(t) t = Neg(x) }")
    assert [node.op_type for node in rebuilt(onnx_ir.from_proto(model)).graph] == ["Neg", "Abs"]
