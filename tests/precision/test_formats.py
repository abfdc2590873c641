"""TOSA and PyTorch programs, each judged by its own tools."""

import shutil

import numpy as np
import pytest

import egraph
from benchmarks.folders import BUNDLED
from tests.precision.models import distance
from tests.support import count

TOSA = "TOSA-1.0+INT+FP+bf16"


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs MLIR")
@pytest.mark.parametrize(("precision", "bound"), [("f16", 3e-3), ("bf16", 2e-2)])
def test_tosa(precision, bound):
    from tests.formats.tosa.mlir_tools import run, validate

    sample = [
        x for name, x in np.load(BUNDLED / "torchmlir_gpt2_fp16.npz").items() if name != "out"
    ]
    options = {"allow_lossy": True, "precision": precision, "io_dtypes": {"f16": "f32"}}
    inputs = {f"arr_{at}": x for at, x in enumerate(sample)}
    result = egraph.optimize(BUNDLED / "torchmlir_gpt2_fp16.mlir", TOSA, inputs=inputs, **options)
    assert result.precision.narrow_weights > 0.9
    validate(result.model, TOSA)
    assert (
        distance(run(result.model, sample)[0], np.load(BUNDLED / "torchmlir_gpt2_fp16.npz")["out"])
        < bound
    )


@pytest.mark.parametrize(("precision", "bound"), [("f16", 3e-3), ("bf16", 2e-2)])
def test_pytorch(tmp_path, precision, bound):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), layer, torch.nn.RMSNorm(64)).eval()
    seen, unseen = torch.randn(2, 2, 16, 64)
    program = torch.export.export(layers, (seen,))
    result = egraph.optimize(program, precision=precision, inputs={"input": seen})
    assert result.precision.narrow_weights > 0.9
    with torch.no_grad():
        assert bound / 20 < distance(result.model.module()(unseen), layers(unseen)) < bound
    result.save(tmp_path / "half.pt2")
    loaded = torch.export.load(tmp_path / "half.pt2")
    held = [*loaded.state_dict.values(), *loaded.constants.values()]
    assert sum(x.nbytes for x in held) < 0.55 * sum(x.nbytes for x in layers.parameters())


def test_a_buffer_that_the_program_changes_stays_a_buffer():
    torch = pytest.importorskip("torch")

    class Running(torch.nn.Sequential):
        def forward(self, x):
            y = super().forward(x)
            self.total.add_(y.sum())
            return y

    module, x = Running(*(torch.nn.Linear(64, 64) for _ in range(4))), torch.randn(16, 64)
    module.requires_grad_(False).register_buffer("total", torch.zeros(()))
    program = torch.export.export(module, (x,)).run_decompositions()
    lowered = egraph.optimize(program, precision="f16", inputs={"x": x}).model.module()
    once = lowered(x).sum()
    lowered(x)
    assert lowered.total.item() == pytest.approx(2 * once.item(), rel=1e-2)


@pytest.mark.parametrize("decomposed", [False, True])
def test_masks_and_scaling_in_pytorch(decomposed):
    torch = pytest.importorskip("torch")

    class Layers(torch.nn.ModuleList):
        def forward(self, x, mask):
            x = self[0](x) * 4000
            for layer in self[1:]:
                y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
                scores = layer(y) @ y.T / 8 + torch.zeros(16, 16).masked_fill(
                    ~mask, torch.finfo(torch.float).min
                )
                x = x + layer(scores.softmax(-1) @ y) * 20000
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    torch.manual_seed(0)
    module, x = Layers(torch.nn.Linear(64, 64) for _ in range(4)), torch.randn(16, 64)
    full, padded = torch.ones(16, 16).bool(), torch.ones(16, 16).tril(-3).bool()
    program = torch.export.export(module.requires_grad_(False), (x, full))
    program = program.run_decompositions() if decomposed else program
    result = egraph.optimize(program, precision="f16", inputs={"x": x, "mask": full})
    assert all(
        value.name.startswith(("pow", "mean", "add"))
        for value in result.precision.wide_values
        if value.cause == "range"
    )
    assert count(result, "clamp") == 3
    assert distance(result.model.module()(x, padded), module(x, padded)) < 3e-3


def test_a_search_in_which_a_warm_start_stalls():
    path = BUNDLED / "torchmlir_mobilenetv2_fp16.mlir"
    inputs = {"arr_0": np.load(path.with_suffix(".npz"))["arr_0"]}
    assert egraph.optimize(path, TOSA, precision="f16", inputs=inputs).precision.rounded_values
