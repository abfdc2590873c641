"""A cost model is a function. Saturate once, and extract under as many as you like."""

from pathlib import Path

import egraph

MODEL = Path(__file__).parent / "models" / "llama_bf16.onnx"


def slow_shuffles(node: egraph.ENode) -> float:
    """A chip on which any byte that changes its place costs fifty times one that does not."""
    if node.is_constant:
        return 1
    shuffles = node.kind in ("transpose", "slice", "concat")
    return 1000 + node.bytes * (50 if shuffles else 1) + node.flops / 100


space = egraph.saturate(MODEL, "onnxruntime-cpu", dims={"seq": 32})
usual, ours = space.extract("traffic"), space.extract(slow_shuffles)
print(ours)
print(f"The usual program would cost {usual.score(slow_shuffles):,.0f}.")

assert ours.optimal
assert ours.cost < usual.score(slow_shuffles)
assert usual.cost < ours.score("traffic")
