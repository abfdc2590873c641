"""A pass of your own beside castopt and a peer. ONNX Runtime judges every result."""

from pathlib import Path

import onnx_ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass

import egraph

MODELS = Path(__file__).parent / "models"


def merge_duplicates(source: Path, output: Path) -> None:
    onnx_ir.save(CommonSubexpressionEliminationPass()(onnx_ir.load(source)).model, output)


tools = [merge_duplicates, "castopt-relaxed", "onnxruntime"]
results = egraph.bench(MODELS / "gpt2_fp16.onnx", tools, timed=False, latency=0.2)
print(results)
results.plot("own_pass.pdf")
results.to_csv("own_pass.csv")

moved = {row["tool"]: row["moved_bytes"] for row in results}
assert moved["castopt-relaxed"] < moved["merge_duplicates"] <= moved["input"]
