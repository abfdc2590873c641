"""Pretrained f32 models with an open batch, and real inputs to lower them on.

Beside `NAME.onnx` lie `NAME.sample0.npz` and `NAME.sample1.npz` to calibrate on, and `NAME.npz`,
which is held out. A text model also has `NAME.padded.npz`: left padding, and a row of padding.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import skimage.transform
import torch
import transformers

from .pretrained import MINILM, RESNET, SMOLLM2, Pretrained
from .writers import Inputs, write_onnx

FLAN_T5 = Pretrained("google/flan-t5-small", "T5EncoderModel", MINILM.make_inputs, "eager")
BATCH, TOKENS = 4, 48
#: Of scikit-image's photographs, those for each batch. The last batch is held out.
PHOTOGRAPHS = [("astronaut", "coffee"), ("rocket", "immunohistochemistry"), ("chelsea", "camera")]


def text_batches(repository: str) -> dict[str, Inputs]:
    """Paragraphs of the Python language reference, which comes with Python."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    paragraphs = (" ".join(p.split()) for _, t in sorted(topics.items()) for p in t.split("\n\n"))
    prose = [p for p in dict.fromkeys(paragraphs) if p[:1].isupper() and len(p) > 100]
    rows = iter(np.random.default_rng(0).permutation(prose).tolist())

    def batch(side: str) -> dict[str, torch.Tensor]:
        tokens = tokenizer(
            [next(rows) for _ in range(BATCH)],
            max_length=TOKENS,
            truncation=True,
            padding="max_length",
            padding_side=side,
            return_tensors="pt",
        )
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}

    batches = {name: batch("right") for name in (".sample0", ".sample1", "")}
    padded = batch("left")
    for row, length in ((0, TOKENS // 2), (-1, TOKENS)):
        padded["input_ids"][row, :length] = tokenizer.pad_token_id
        padded["attention_mask"][row, :length] = 0
    return {**batches, ".padded": padded}


def image_batches(repository: str) -> dict[str, Inputs]:
    """Each photograph whole, and its middle."""
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

    def views(name: str) -> list[np.typing.NDArray[np.float64]]:
        whole = np.atleast_3d(getattr(skimage.data, name)())
        top, left = (size // 4 for size in whole.shape[:2])
        parts = whole, whole[top:-top, left:-left]
        return [(skimage.transform.resize(p, (224, 224, 3)) - mean) / deviation for p in parts]

    def batch(names: tuple[str, ...]) -> Inputs:
        pixels = np.stack([view for name in names for view in views(name)])
        return {"pixel_values": torch.tensor(pixels).float().permute(0, 3, 1, 2).contiguous()}

    return dict(zip((".sample0", ".sample1", ""), map(batch, PHOTOGRAPHS), strict=True))


def _export(pretrained: Pretrained, make: Callable[[str], dict[str, Inputs]], path: Path) -> None:
    batches = make(pretrained.repository)
    held_out = batches.pop("")
    for name, inputs in batches.items():
        arrays = {key: x.numpy() for key, x in inputs.items()}
        np.savez(path.with_suffix(f"{name}.npz"), allow_pickle=False, **arrays)
    axes = {n: {0: "batch", 1: "seq"} if x.ndim == 2 else {0: "batch"} for n, x in held_out.items()}
    write_onnx(pretrained.load("f32")[0].requires_grad_(False), held_out, path, axes)


MODELS: dict[str, Callable[[Path], None]] = {
    "flan_t5.onnx": partial(_export, FLAN_T5, text_batches),
    "minilm.onnx": partial(_export, MINILM, text_batches),
    "resnet50.onnx": partial(_export, RESNET, image_batches),
    "smollm2.onnx": partial(_export, SMOLLM2, text_batches),
    "smollm2_no_head.onnx": partial(
        _export, replace(SMOLLM2, architecture="AutoModel"), text_batches
    ),
}
