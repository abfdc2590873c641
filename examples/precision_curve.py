"""Error against cost, as a model is lowered to f16. Needs pandas and matplotlib."""

from pathlib import Path

import pandas as pd

import egraph

model = Path(__file__).parent / "models" / "distilbert_sdpa.onnx"
table = egraph.sweep(
    model,
    precision="f16",
    inputs=model.with_suffix(".npz"),
    tolerances=[1e-5, 4e-4, 6e-4, 8e-4, 1e-2],
)
print(table.show("tolerance", "error", "cost", "cast_bytes", "narrow_weights"))

curve = pd.DataFrame(table)
axes = curve.plot(x="error", y="cost", marker="o", legend=False)
axes.set(xlabel="relative L2 error", ylabel="bytes moved")
axes.figure.savefig("precision_curve.png", bbox_inches="tight")

assert (curve["error"] <= curve["tolerance"]).all()
assert curve["cost"].iloc[-1] < curve["cost"].iloc[0]
