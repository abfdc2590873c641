"""Why does the costliest cast stay, and what else does its e-class hold?"""

from pathlib import Path

import egraph

MODEL = Path(__file__).parent / "models" / "llama_bf16.onnx"

result = egraph.optimize(MODEL, "onnxruntime-cpu")
cast = next(each for each in result.explain() if each.kind == "cast")
eclass = result.eclass(cast.node.result)
print(cast, eclass, sep="\n\n")
Path("eclass.svg").write_text(eclass.to_svg(), "utf-8")  # A notebook shows it by itself.

chosen, *others = eclass.alternatives
assert chosen.chosen
assert chosen.node.kind == "cast"
assert any("No kernel" in each.illegal for each in others)
