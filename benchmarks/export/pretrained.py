"""The full-size models, each a function that writes one file from weights on huggingface.co."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization

from .writers import Inputs, write, write_onnx, write_sample

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
TEXT = (
    "A compiler turns a program into another that means the same and costs less. It reads the "
    "source, checks the types, and then rewrites one piece at a time, until no rule applies and "
    "the code is ready for the machine. The capital of France is"
)


def text(repository: str, dtype: torch.dtype) -> Inputs:
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(TEXT, return_tensors="pt")
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def image(repository: str, dtype: torch.dtype) -> Inputs:
    return {"pixel_values": torch.randn(1, 3, 224, 224).to(dtype)}


def speech(repository: str, dtype: torch.dtype) -> Inputs:
    return {
        "input_features": (torch.rand(1, 80, 3000) - 0.5).to(dtype),
        "decoder_input_ids": text(repository, dtype)["input_ids"],
    }


@dataclass(frozen=True)
class Pretrained:
    repository: str
    architecture: str
    make_inputs: Callable[[str, torch.dtype], Inputs]
    attention: str | None = None

    def load(self, dtype: str) -> tuple[Any, Inputs]:
        architecture = getattr(transformers, self.architecture)
        model = architecture.from_pretrained(
            self.repository, dtype=DTYPES[dtype], attn_implementation=self.attention
        )
        torch.manual_seed(0)
        return model, self.make_inputs(self.repository, DTYPES[dtype])

    def export(self, dtype: str, path: Path) -> None:
        write(*self.load(dtype), path)


SMOLLM2 = Pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", text)
DISTILGPT2 = Pretrained("distilbert/distilgpt2", "AutoModelForCausalLM", text)
MINILM = Pretrained("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", text)
# The exporter fails on T5's default attention.
T5 = Pretrained("google-t5/t5-small", "T5EncoderModel", text, attention="eager")
VIT = Pretrained("google/vit-base-patch16-224", "AutoModelForImageClassification", image)
RESNET = Pretrained("microsoft/resnet-50", "AutoModelForImageClassification", image)
WHISPER = Pretrained("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", speech)


def published_minilm(file: str, path: Path) -> None:
    """One of the ONNX files that Transformers.js ships, at opset 11."""
    model, inputs = MINILM.load("f32")
    write_sample(model, {**inputs, "token_type_ids": torch.zeros_like(inputs["input_ids"])}, path)
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)


def genai_smollm2(dtype: str, path: Path) -> None:
    """Fused contrib ops, a KV cache and external weights. Only GPU builds come in 16 bits."""
    model, inputs = SMOLLM2.load(dtype)
    config = model.config
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    cache = {
        f"past_key_values.{layer}.{part}": empty
        for layer in range(config.num_hidden_layers)
        for part in ("key", "value")
    }
    write_sample(model, inputs, path, **cache)
    weights = snapshot_download(SMOLLM2.repository, allow_patterns=["*.json", "*.safetensors"])
    build = path.parent / "build"
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cuda"]
    command += ["-i", weights, "-o", str(build), "-c", str(build / "cache")]
    command += ["-p", {"f16": "fp16", "bf16": "bf16"}[dtype]]
    command += ["--extra_options", f"filename={path.name}", "hf_token=false"]
    subprocess.run(command, check=True)
    for file in build.glob(f"{path.name}*"):
        file.rename(path.with_name(file.name))


def detr(path: Path) -> None:
    """Its backbone was saved from timm, and is loaded into transformers' own ResNet."""
    repository, layer = "facebook/detr-resnet-50", "encoder.stages.{}.layers"
    names = {
        r"\.model\.conv1": ".model.embedder.embedder.convolution",
        r"\.model\.bn1": ".model.embedder.embedder.normalization",
        r"\.downsample\.0": ".shortcut.convolution",
        r"\.downsample\.1": ".shortcut.normalization",
        **{rf"\.layer{n + 1}\.": f".{layer.format(n)}." for n in range(4)},
        **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
        **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    }
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model, loaded = transformers.DetrForObjectDetection.from_pretrained(
        repository, config=config, key_mapping=names, output_loading_info=True
    )
    assert not loaded["missing_keys"], loaded["missing_keys"]
    torch.manual_seed(0)
    axes = {"pixel_values": {2: "height", 3: "width"}}
    write_onnx(model, image(repository, torch.float32), path, axes)


class Calibration:
    def __init__(self, inputs: Inputs) -> None:
        self.batches = iter([{name: x.numpy() for name, x in inputs.items()}])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.batches, None)


def quantized(pretrained: Pretrained, path: Path) -> None:
    """Static int8 in Q/DQ form, calibrated on the sample input."""
    model, inputs = pretrained.load("f32")
    write(model, inputs, path)
    quantization.quantize_static(
        onnx.load(path),
        path,
        Calibration(inputs),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Gemm", "MatMul", "Add", "Relu", "MaxPool"],
    )


MODELS: dict[str, Callable[[Path], None]] = {
    "smollm2_bf16.onnx": partial(SMOLLM2.export, "bf16"),
    "vit_bf16.onnx": partial(VIT.export, "bf16"),
    "whisper_f16.onnx": partial(WHISPER.export, "f16"),
    "xenova_minilm_f32.onnx": partial(published_minilm, "model"),
    "xenova_minilm_int8.onnx": partial(published_minilm, "model_quantized"),
    "genai_smollm2_bf16.onnx": partial(genai_smollm2, "bf16"),
    "genai_smollm2_f16.onnx": partial(genai_smollm2, "f16"),
    "smollm2_f16.onnx": partial(SMOLLM2.export, "f16"),
    "distilgpt2_f16.onnx": partial(DISTILGPT2.export, "f16"),
    "minilm_f16.onnx": partial(MINILM.export, "f16"),
    "minilm_f32.onnx": partial(MINILM.export, "f32"),
    "t5_f16.onnx": partial(T5.export, "f16"),
    "resnet50_f16.onnx": partial(RESNET.export, "f16"),
    "resnet50_f32.onnx": partial(RESNET.export, "f32"),
    "resnet50_int8.onnx": partial(quantized, RESNET),
    "detr.onnx": detr,
    "tosa_minilm_f16.mlir": partial(MINILM.export, "f16"),
    "tosa_resnet50_f16.mlir": partial(RESNET.export, "f16"),
}
