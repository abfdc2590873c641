"""Add a rule of your own, after `check_rules` has looked for a counterexample to it."""

import egraph
from egraph.lang import Tensor, equality, has_dtype


def careless(x: Tensor, p: Tensor, q: Tensor):
    yield equality("regroup", (x + p) + q, x + (p + q))


def careful(x: Tensor, p: Tensor, q: Tensor):
    yield equality("regroup", (x + p) + q, x + (p + q), has_dtype(x, "integer"))


(unsound,), (sound,) = egraph.check_rules(careless), egraph.check_rules(careful)
print(unsound, sound, sep="\n")
assert unsound.counterexample
assert sound.passed

graph = egraph.GraphBuilder()
x, p, q = graph.input("x", "i32", [128, 128]), *(graph.input(n, "i32", [128]) for n in "pq")
model = graph.build(y=x + p + q)
result = egraph.optimize(model, "onnxruntime-cpu", rules=[careful])
assert result.cost < 0.6 * egraph.score(model, "onnxruntime-cpu")
assert egraph.verify(model, result.model).passed
