"""Add a rule of your own, after the harness has looked for a counterexample to it."""

import egraph
from egraph.lang import Tensor, apply, equality, i64, is_kind, operands


def twice(x: Tensor, op: i64, d: i64):
    once = apply(op, d, operands(x))
    yield equality("double-negation", apply(op, d, operands(once)), x, is_kind(op, "neg"))


def careless(x: Tensor, mid: i64, out: i64):
    yield equality("skip-any-cast", x.cast(mid).cast(out), x.cast(out))


(sound,), (unsound,) = egraph.check_rules(twice), egraph.check_rules(careless)
print(sound, unsound, sep="\n")
assert sound.passed
assert unsound.counterexample

graph = egraph.GraphBuilder()
negated = -graph.input("x", "bf16", [1024])
model = graph.build(y=(-negated).op("Exp"))
result = egraph.optimize(model, "onnxruntime-cpu", rules=[twice])
assert [node.op_type for node in result.model.graph.node] == ["Cast", "Exp", "Cast"]
