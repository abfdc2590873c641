"""Which one kernel or cast, added to a chip, would save the most on these models?"""

from math import isclose
from pathlib import Path

import egraph
from egraph.targets import load

models = [Path(__file__).parent / "models" / name for name in ("bert_bf16.onnx", "llama_bf16.onnx")]
chip = load("ascend-910b")

ranking = egraph.missing_kernels(models, chip)
print(ranking.show("op", "dtypes", "made_legal", "saving_share", "helps"))

best = ranking[0]
better = chip.with_kernel(best["op"], best["dtypes"])
saved = sum(egraph.optimize(m, chip).cost - egraph.optimize(m, better).cost for m in models)

assert saved > 0
assert isclose(saved, best["saving"])
