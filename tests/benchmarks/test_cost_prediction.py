import pandas as pd
import pytest

from benchmarks import cost_prediction
from benchmarks.cost_prediction import Measured, accuracy, rank_correlation
from egraph.costs.models import casts


def test_rank_correlation_agrees_with_pandas_on_ties():
    columns = {"a": [1, 2, 2, 9, 5, 2], "b": [3, 1, 4, 4, 8, 0]}
    expected = pd.DataFrame(columns).corr("spearman")["a"]["b"]
    assert rank_correlation(*columns.values()) == pytest.approx(expected)


def test_accuracy_is_judged_with_and_without_the_unit():
    programs = [Measured("case", "", time, {"twice": 2 * time}) for time in (1, 2, 4)]
    exact, doubled = (accuracy(programs, "twice", rescaled=flag) for flag in (True, False))
    assert exact == "| twice, rescaled | 0% | 0% | 0% | 1.000 | 3 of 3 |"
    assert doubled == "| twice | 100% | 100% | 100% | 1.000 | 3 of 3 |"


def test_the_report_has_the_programs_the_errors_and_the_ratio(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cost_prediction, "SECONDS_A_CASE", 0)
    cost_prediction.report(["bundled:resnet*.onnx"], casts, tmp_path)
    text = capsys.readouterr().out
    for part in ("| resnet_bf16.onnx | runtime, by traffic |", "| traffic, rescaled |", "- resnet"):
        assert part in text
