"""Writing a transformers model as ONNX or TOSA, with its inputs and PyTorch's output beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir.passes.common
import torch
import transformers

Inputs = Mapping[str, torch.Tensor]
#: For each input, the names of its axes whose sizes stay open.
OpenAxes = Mapping[str, Mapping[int, str]]

PAST, PRESENT = "past_key_values", "present"


class Positional(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A transformers model as a function from tensors to its first output and any KV cache."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self.names = list(inputs)
        self.cached = [name for name in inputs if name.startswith(PAST)]
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> Any:
        inputs = dict(zip(self.names, tensors, strict=True))
        if not self.cached:
            options = {"use_cache": False} if self.model.can_generate() else {}
            return self.model(**inputs, **options)[0]
        past = [inputs.pop(name) for name in self.cached]
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        output = self.model(**inputs, past_key_values=cache)[0]
        return output, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def write(model: Any, inputs: Inputs, path: Path) -> None:
    {".onnx": write_onnx, ".mlir": _write_tosa}[path.suffix](model, inputs, path)


def write_onnx(model: Any, inputs: Inputs, path: Path, axes: OpenAxes | None = None) -> None:
    """By default, token inputs have an open length, `seq`."""
    axes = axes or {name: {1: "seq"} for name, x in inputs.items() if not x.is_floating_point()}
    function = Positional(model, inputs)
    program = torch.onnx.export(
        function,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=["output", *(name.replace(PAST, PRESENT) for name in function.cached)],
        dynamic_shapes=(tuple(map(axes.get, inputs)),) if axes else None,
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
    module = fx.export_and_import(Positional(model, inputs), *inputs.values(), output_type="tosa")
    write_sample(model, inputs, path)
    path.write_text(str(module), encoding="utf-8")


def write_sample(model: Any, inputs: Inputs, path: Path, **unused_by_torch: Any) -> None:
    """Floats are stored as f32, since NumPy files cannot hold bf16."""
    with torch.no_grad():
        output = Positional(model, inputs)(*inputs.values())
    if isinstance(output, tuple):
        output = output[0]
    arrays: dict[str, Any] = {
        name: (x.float() if x.is_floating_point() else x).numpy()
        for name, x in {**inputs, "output": output}.items()
    }
    np.savez_compressed(path.with_suffix(".npz"), **arrays, **unused_by_torch)
