"""Exports small architectures with random weights, like the ones in this folder.

    python -m examples.models.regenerate FOLDER [NAME]...

A name is ARCHITECTURE_DTYPE.onnx or .mlir, or one from benchmarks/export/random_weights.py.
Needs the `export` extra, and torch-mlir for TOSA.
Other releases of PyTorch and transformers give slightly different graphs.
"""

from pathlib import Path
from typing import Annotated

import torch
import transformers as hf
import typer

from benchmarks.export import random_weights
from benchmarks.export.writers import write
from egraph.ir import DType

DTYPES = {DType.BF16: torch.bfloat16, DType.F16: torch.float16, DType.F32: torch.float32}
TRANSFORMER = {
    "vocab_size": 256,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}
ARCHITECTURES = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**TRANSFORMER, intermediate_size=128)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TRANSFORMER)),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**TRANSFORMER, intermediate_size=128, num_key_value_heads=2)
    ),
    "mobilenetv2": lambda: hf.MobileNetV2ForImageClassification(
        hf.MobileNetV2Config(depth_multiplier=0.1, finegrained_output=False, initializer_range=0.3)
    ),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(
            embedding_size=8,
            hidden_sizes=[8, 16, 32],
            depths=[2, 2, 2],
            layer_type="basic",
            num_labels=10,
        )
    ),
}
BUNDLED = [
    *(f"{name}_sdpa.onnx" for name in ("distilbert", "qwen3_cache")),
    *(f"{name}.onnx" for name in ("bert_bf16", "gpt2_fp16", "llama_bf16", "resnet_bf16")),
    *(f"torchmlir_{name}.mlir" for name in ("gpt2_fp16", "llama_bf16", "mobilenetv2_fp16")),
]


def main(folder: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or BUNDLED:
        if name in random_weights.MODELS:
            random_weights.MODELS[name](folder / name)
            continue
        *_, architecture, dtype_name = Path(name).stem.split("_")
        dtype = DTYPES[DType.parse(dtype_name)]
        torch.manual_seed(0)
        model = ARCHITECTURES[architecture]().to(dtype)
        if model.main_input_name == "pixel_values":
            sample = torch.randn(1, 3, 32, 32).to(dtype)
        else:
            sample = torch.randint(model.config.vocab_size, (1, 32))
        write(model, {model.main_input_name: sample}, folder / name)


if __name__ == "__main__":
    typer.run(main)
