"""Rules as a user writes them."""

import re

import numpy as np
import onnx
import pytest

import egraph
from egraph.lang import (
    Constant,
    DType,
    Op,
    Operands,
    Permutation,
    Tensor,
    array,
    computed,
    declare,
    equality,
    fits,
    has_dtype,
    is_kind,
    lacks,
    op,
)
from tests.oracle import assert_same_bits
from tests.support import ORT, count, custom_target, optimized, pipeline, run_on_runtime


def products(a: Tensor, b: Tensor):
    yield equality(
        "product",
        op("matmul", a.transpose(1, 0), b.transpose(1, 0)),
        op("matmul", b, a).transpose(1, 0),
    )


def sums(x: Tensor, p: Tensor, q: Tensor):
    yield equality("regroup", op("add", op("add", x, p), q), op("add", x, op("add", p, q)))


def doubling(x: Tensor):
    yield equality("double", x * 2, x + x)


def integers(model):
    random = np.random.default_rng(0)
    shapes = {
        i.name: [d.dim_value for d in i.type.tensor_type.shape.dim] for i in model.graph.input
    }
    return {name: random.integers(-99, 99, shape, np.int32) for name, shape in shapes.items()}


def assert_right_and_cheaper(model, family):
    result = egraph.optimize(model, "any", rules=[family])
    onnx.checker.check_model(result.model, full_check=True)
    feeds = integers(model)
    assert_same_bits(run_on_runtime(result.model, feeds), run_on_runtime(model, feeds))
    assert result.cost == egraph.score(result.model, "any") < egraph.optimize(model, "any").cost
    return result


def test_a_new_product_has_the_shape_of_its_own_operands():
    graph = egraph.GraphBuilder()
    a, b = graph.input("a", "i32", [64, 3]), graph.input("b", "i32", [5, 64])
    assert_right_and_cheaper(graph.build(y=a.transpose(1, 0) @ b.transpose(1, 0)), products)


def test_a_regrouped_sum_is_priced_at_its_own_shape():
    graph = egraph.GraphBuilder()
    x, p, q = graph.input("x", "i32", [128, 128]), *(graph.input(n, "i32", [128]) for n in "pq")
    result = assert_right_and_cheaper(graph.build(y=x + p + q), sums)
    assert [node.result.shape for node in result.graphs[0].nodes] == [(128,), (128, 128)]


def test_a_matched_op_takes_the_shape_of_new_operands():
    def regroup(x: Tensor, p: Tensor, q: Tensor, f: Op, g: Op):
        yield equality(
            "regroup", f(g(x, p), q), f(x, g(p, q)), is_kind(f, "mul"), is_kind(g, "mul")
        )

    graph = egraph.GraphBuilder()
    x, p, q = graph.input("x", "i32", [64, 64]), *(graph.input(n, "i32", [64]) for n in "pq")
    assert_right_and_cheaper(graph.build(y=x * p * q), regroup)


def test_a_new_op_runs_in_a_dtype_that_the_target_has(tmp_path):
    target = custom_target(tmp_path, 'deny = ["mul"]', 'deny = ["add"]\ndtypes = "f16"')
    found = optimized("x:f16 | Mul 2", target, rules=[doubling])
    assert found == "(x | cast f32, x | cast f32) | Add | cast f16"


def test_a_new_op_that_the_target_lacks_is_not_chosen(tmp_path):
    result = egraph.optimize(
        pipeline("x:f32[64] | Mul 2"),
        custom_target(tmp_path, 'deny = ["add"]'),
        rules=[doubling],
        cost=lambda node: (node.kind == "mul" and 1) or 0,
    )
    assert (result.space.rules["double"].matches, result.changed) == (1, False)


def test_a_new_transpose_runs_in_a_dtype_that_the_target_has(tmp_path):
    target = custom_target(tmp_path, 'deny = ["transpose"]\ndtypes = "f16"')
    graph = egraph.GraphBuilder()
    a, b = graph.input("a", "f16", [64, 3]), graph.input("b", "f16", [5, 64])
    model = graph.build(y=a.transpose(1, 0) @ b.transpose(1, 0))
    assert count(egraph.optimize(model, target, rules=[products]), "transpose") == 1


@pytest.mark.parametrize(("factor", "matches"), [(2, 1), (3, 0), ([2.0, 2.0], 0), ([[2.0]], 0)])
def test_a_number_matches_only_a_constant_that_is_just_that(factor, matches):
    graph = egraph.GraphBuilder()
    model = graph.build(y=graph.input("x", "f32", [2]) * graph.constant(factor, "f32"))
    assert egraph.saturate(model, rules=[doubling]).rules["double"].matches == matches


def test_attributes_are_matched_and_passed_on():
    def twice(x: Tensor, axes: tuple):
        once = op("reduce_max", x, axes=axes, keepdims=True)
        yield equality("twice", op("reduce_max", once, axes=axes, keepdims=True), once)
        lowest = op("reduce_min", -x, axes=axes, keepdims=True)
        yield equality("negated", lowest, -once, has_dtype(x, "f32"))

    assert optimized("x:f32[4,5] | ReduceMax [1] | ReduceMax [1]", rules=[twice]) == "x | ReduceMax"
    assert optimized("x:f32[4,5] | ReduceMax [1] | ReduceMax [0]", rules=[twice]).count("|") == 2
    assert optimized("x:f32[4,5] | Neg | ReduceMin [1]", rules=[twice]) == "x | ReduceMax | Neg"


def test_python_can_read_a_constant_and_make_another():
    @computed
    def inverse(x: Tensor, c: Constant):
        divisor = array(c).item()
        return x * (1 / divisor) if np.frexp(divisor)[0] == 0.5 else None

    def division(x: Tensor, c: Constant):
        yield equality("by-power-of-two", x / c, inverse(x, c), has_dtype(x, "float"))

    dear = {"rules": [division], "cost": lambda node: 2 if node.kind == "div" else 1}
    assert optimized("x:f32 | Div 4", **dear) == "(x, const:f32) | Mul"
    assert optimized("x:f32 | Div 3", **dear) == "x | Div"


def test_guards_know_the_values_and_the_target(tmp_path):
    def mask(x: Tensor, d: DType):
        yield equality("fits", x.cast(d).cast(x.dtype), x, fits(x, d))
        yield equality("lacks", op("abs", x), op("maximum", x, -x), lacks(op("abs", x)))

    only = {"rules": [mask, "-chains"]}
    assert optimized("x:i32 | cast i8 | cast i32", ranges={"x": (0, 9)}, **only) == "x"
    assert optimized("x:i32 | cast i8 | cast i32", **only) != "x"
    assert optimized("x:i32 | Abs", custom_target(tmp_path, 'deny = ["abs"]'), **only).endswith(
        "Max"
    )


def test_a_declared_op_is_legal_only_where_the_target_has_it():
    fma = declare("my.domain.Fma", lambda a, b, c: a * b + c, rounding="twice")

    def fusion(a: Tensor, b: Tensor, c: Tensor):
        yield equality("fma", a * b + c, fma(a, b, c))

    graph = egraph.GraphBuilder()
    a, b, c = (graph.input(name, "f32", [64]) for name in "abc")
    model, runtime = graph.build(y=a * b + c), egraph.targets.load(ORT)
    assert not egraph.optimize(model, runtime, rules=[fusion]).changed
    target = runtime.with_kernel("onnx.my.domain.Fma", "f32")
    (node,) = egraph.optimize(model, target, rules=[fusion]).model.graph.node
    assert (node.domain, node.op_type, node.attribute[0].s) == ("my.domain", "Fma", b"twice")


def test_a_fusion_is_checked_against_the_meaning_of_its_op():
    fma = declare("my.domain.Fma", lambda a, b, c: a * b + c)

    def fusion(a: Tensor, b: Tensor, c: Tensor):
        yield equality("right", a * b + c, fma(a, b, c))
        yield equality("wrong", a * b + c, fma(a, c, b))

    assert [check.passed for check in egraph.check_rules(fusion)] == [True, False]


TOSA = """func.func @main(%x: tensor<64x64xi32>, %p: tensor<1x64xi32>, %q: tensor<1x64xi32>)
    -> tensor<64x64xi32> {
  %0 = tosa.add %x, %p : (tensor<64x64xi32>, tensor<1x64xi32>) -> tensor<64x64xi32>
  %1 = tosa.add %0, %q : (tensor<64x64xi32>, tensor<1x64xi32>) -> tensor<64x64xi32>
  return %1 : tensor<64x64xi32>
}"""


def test_a_rule_makes_tosa_ops(tmp_path):
    before, after = tmp_path / "before.mlir", tmp_path / "after.mlir"
    before.write_text(TOSA)
    egraph.optimize(before, "TOSA-1.0+INT", rules=[sums]).save(after)
    assert "tosa.add %p, %q" in after.read_text()
    assert egraph.score(after, "any") < egraph.score(before, "any")


def test_a_rule_makes_pytorch_ops():
    torch = pytest.importorskip("torch")

    class Product(torch.nn.Module):
        def forward(self, a, b):
            return a.T @ b.T

    a, b = torch.arange(192.0).reshape(64, 3) % 7, torch.arange(320.0).reshape(5, 64) % 5
    result = egraph.optimize(torch.export.export(Product(), (a, b)), "any", rules=[products])
    assert count(result, "transpose") == 1
    assert torch.equal(result.model.module()(a, b), a.T @ b.T)


def test_an_op_that_the_format_lacks_is_reported():
    def roots(x: Tensor):
        yield equality("rsqrt", op("reciprocal", op("sqrt", x)), op("rsqrt", x))

    with pytest.warns(UserWarning, match=r"'rsqrt' was not applied.*cannot write rsqrt\(f32\[4\]"):
        space = egraph.saturate(pipeline("x:f32 | Sqrt | Reciprocal"), rules=[roots])
    assert space.rules["rsqrt"].refusals


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (lambda x, y: x.cast("f16"), "left side is f32 and its right side is f16"),
        (lambda x, y: x.transpose(1, 0), "left side is [2, 3] and its right side is [3, 2]"),
        (lambda x, y: x + x.transpose(1, 0), "add is not defined on shapes [2, 3] and [3, 2]"),
        (lambda x, y: x + x.cast("f16"), "add needs operands of one dtype"),
        (lambda x, y: x.reshape(5, -1), "cannot be reshaped"),
        (lambda x, y: op("concat", x, x), "needs the attribute 'axis'"),
        (lambda x, y: op("conv", x, x), "the shape of a new conv is not known"),
        (lambda x, y: y, "'y' is not on its left side"),
    ],
)
def test_an_ill_typed_rule_is_an_error_that_names_it(right, message):
    def family(x: Tensor, y: Tensor):
        yield equality("mine", -x, right(x, y))

    with pytest.raises(egraph.InputError, match=f"rule 'mine'.*{re.escape(message)}"):
        egraph.saturate(pipeline("x:f32[2,3] | Neg"), rules=[family])


def test_mistakes_in_a_family_name_their_cause():
    def unsorted(x):
        yield equality("mine", -x, x)

    def misspelt(x: Tensor):
        yield equality("mine", op("negg", x), x)

    def bare(x: Tensor):
        yield equality("mine", x, -x)

    def branching(x: Tensor):
        yield equality("mine", -x, x if has_dtype(x, "f32") else -x)

    for family, message in [
        (unsorted, "'x' needs a sort"),
        (misspelt, "Did you mean 'neg'"),
        (bare, "left side must have an op"),
        (branching, "known only once the rule matches"),
        (lambda: [1], "must yield rules"),
    ]:
        with pytest.raises(egraph.InputError, match=message):
            egraph.saturate(pipeline("x:f32 | Neg"), rules=[family])


def test_a_pattern_takes_any_number_of_operands():
    def single(x: Tensor, f: Op, rest: Operands, p: Permutation):
        yield equality("any", f(x.transpose(p), rest), f(x.transpose(p), rest))

    graph = egraph.GraphBuilder()
    x = graph.input("x", "f32", [2, 3]).transpose(1, 0)
    model = graph.build(a=-x, b=x + x, c=x.op("Concat", *[x] * 20, axis=0))
    assert egraph.saturate(model, rules=[single, "chains"]).rules["any"].matches == 3


def test_each_body_gets_its_own_copy_of_a_new_constant():
    def tripling(x: Tensor):
        yield equality("triple", x + x + x, x * 3)

    body = "() => (int32[64] {0}) {{ {0}2 = Add(x, x) {0} = Add({0}2, x) }}"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (int32[64] x, bool c) => (int32[64] y) {{
            y = If(c) <then_branch = a {body.format("t")}, else_branch = b {body.format("e")}>
        }}""")
    result = egraph.optimize(model, rules=[tripling])
    onnx.checker.check_model(result.model, full_check=True)
    x = np.arange(64, dtype=np.int32)
    assert count(result, "mul") == 2
    assert_same_bits(run_on_runtime(result.model, {"x": x, "c": np.array(False)}), [3 * x])
