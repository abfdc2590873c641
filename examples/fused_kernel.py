"""Declare a fused kernel, and let a rule put it where the cost model finds it cheaper."""

from pathlib import Path

import egraph
from egraph.lang import Tensor, declare, equality, op

silu = declare("com.microsoft.QuickGelu", lambda x: x * op("sigmoid", x), alpha=1.0)


def fusion(x: Tensor):
    yield equality("fuse-silu", x * op("sigmoid", x), silu(x))


assert all(check.passed for check in egraph.check_rules(fusion))

model = Path(__file__).parent / "models" / "llama_bf16.onnx"
plain, fused = (
    egraph.optimize(model, "onnxruntime-cpu", "relaxed", rules=rules) for rules in ([], [fusion])
)
print(f"cost {plain.cost:,.0f} without the rule, and {fused.cost:,.0f} with it")
assert "QuickGelu" in [node.op_type for node in fused.model.graph]
assert fused.cost < plain.cost
assert egraph.verify(plain.model, fused.model, target="onnxruntime-cpu").passed
