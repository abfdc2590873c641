from benchmarks import ablation
from benchmarks.folders import BUNDLED


def test_the_runtime_sees_what_each_family_is_worth(monkeypatch):
    monkeypatch.setattr(ablation, "_LATENCY_SECONDS", 0)
    rows = list(ablation.ablate("cpu", BUNDLED / "resnet_bf16.onnx"))
    figures = {row.without: row.figures for row in rows}
    assert figures["`insertion`"] == {}
    assert figures["`chains`"]["bytes"] > figures["nothing"]["bytes"]
    assert figures["`halves`"] == figures["stages 2 to 4"] == figures["nothing"]
    lines = [line.replace(" ", "") for line in ablation.table(rows).splitlines()]
    assert {"|`insertion`|1fail|1fail|", "|`halves`|same|same|"} <= {*lines}
