"""Writing a transformers model as ONNX or TOSA, with its inputs and PyTorch's output beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir.passes.common
import torch

Inputs = Mapping[str, torch.Tensor]


class FirstOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A transformers model as a function from positional tensors to one tensor."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self.names = list(inputs)
        self.options = {"use_cache": False} if model.can_generate() else {}
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.options)[0]


def write(model: Any, inputs: Inputs, path: Path) -> None:
    {".onnx": _write_onnx, ".mlir": _write_tosa}[path.suffix](model, inputs, path)


def _write_onnx(model: Any, inputs: Inputs, path: Path) -> None:
    """Export with a symbolic length, `seq`, for token inputs."""
    shapes = tuple(None if x.is_floating_point() else {1: "seq"} for x in inputs.values())
    program = torch.onnx.export(
        FirstOutput(model, inputs),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=["output"],
        dynamic_shapes=(shapes,) if any(shapes) else None,
        opset_version=20,
        verbose=False,
    )
    assert program is not None
    # The exporter records stack traces, with the paths of the machine that ran it.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    write_sample(model, inputs, path)
    program.save(path, external_data=False)


def _write_tosa(model: Any, inputs: Inputs, path: Path) -> None:
    from torch_mlir import fx

    # TOSA has no 64-bit integers.
    inputs = {name: x if x.is_floating_point() else x.int() for name, x in inputs.items()}
    # torch-mlir looks buffers up in the state dict.
    for part in model.modules():
        for name, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(name, buffer, persistent=True)
    module = fx.export_and_import(FirstOutput(model, inputs), *inputs.values(), output_type="tosa")
    write_sample(model, inputs, path)
    path.write_text(str(module), encoding="utf-8")


def write_sample(model: Any, inputs: Inputs, path: Path, **unused_by_torch: Any) -> None:
    """Floats are stored as f32, since NumPy files cannot hold bf16."""
    with torch.no_grad():
        output = FirstOutput(model, inputs)(*inputs.values())
    arrays: dict[str, Any] = {
        name: (x.float() if x.is_floating_point() else x).numpy()
        for name, x in {**inputs, "output": output}.items()
    }
    np.savez_compressed(path.with_suffix(".npz"), **arrays, **unused_by_torch)
