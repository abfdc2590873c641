"""Models by numerics levels, as a table and a plot. Needs pandas and matplotlib."""

from pathlib import Path

import pandas as pd

import egraph

models = sorted((Path(__file__).parent / "models").glob("*16.onnx"))
levels = ["exact", "excess-precision", "relaxed"]

table = egraph.sweep(models, targets="onnxruntime-cpu", numerics=levels, costs="casts")
table.to_csv("sweep.csv")

cast_bytes = pd.DataFrame(table).pivot(index="model", columns="numerics", values="cast_bytes")
print(cast_bytes)
axes = cast_bytes.plot.barh(logx=True, xlabel="bytes that casts move", ylabel="")
axes.figure.savefig("sweep.png", bbox_inches="tight")

assert all(row["status"] == "ok" for row in table)
assert (cast_bytes["relaxed"] < cast_bytes["exact"]).all()
