"""A target is a TOML file, and can be given one more kernel in code."""

from pathlib import Path

import egraph
from egraph.targets import load

MODEL = Path(__file__).parent / "models" / "bert_bf16.onnx"

Path("my-chip.toml").write_text("""version = 1
extends = "any"

[[row]]
deny = ["softmax", "normalize", "gelu"]
dtypes = ["bf16"]
""")
chip = load("my-chip.toml")
print(egraph.check(MODEL, chip))

today = egraph.optimize(MODEL, chip)
next_year = egraph.optimize(MODEL, chip.with_kernel("softmax", "bf16"))
print(today, next_year, sep="\n\n")

assert not egraph.check(MODEL, chip).ok
assert egraph.check(today.model, chip).ok
assert next_year.cost < today.cost
