from functools import partial
from pathlib import Path

import egraph
from egraph import extract

MODEL = Path(__file__).parents[2] / "examples" / "models" / "llama_bf16.onnx"


def test_a_result_without_a_proof_names_the_budgets_that_ran_out():
    hurried = partial(egraph.optimize, MODEL, "onnxruntime-cpu", time_limit=1e-9)
    ours, greedy = (hurried(extractor=each).summary().notes()[0] for each in (None, extract.greedy))
    assert "Saturation stopped at its time limit. Time ran out" in ours
    assert greedy.startswith("Not proven optimal")


def test_a_stated_objective_is_named():
    def extractor(problem):
        return extract.Solution(extract.solve(problem).choice, 7, objective="joules")

    summary = egraph.optimize(MODEL, "onnxruntime-cpu", extractor=extractor).summary()
    assert summary.notes()[0].startswith("The extractor chose for joules: 7. It has no proof.")
    assert (summary.cost, summary.to_json()["objective"]) == (7, "joules")
