from functools import partial
from pathlib import Path

import egraph
from egraph import extract

MODEL = Path(__file__).parents[2] / "examples" / "models" / "llama_bf16.onnx"


def test_a_result_without_a_proof_names_the_budgets_that_ran_out():
    hurried = partial(egraph.optimize, MODEL, "onnxruntime-cpu", time_limit=1e-9)
    ours, greedy = (hurried(extractor=each).summary().notes()[0] for each in (None, extract.greedy))
    assert "Extraction stopped at its time limit" in ours
    assert "Saturation stopped at its time limit" in ours
    assert greedy.startswith("Not proven optimal")
    assert "Extraction" not in greedy
