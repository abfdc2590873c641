"""Architectures with random weights, in f32 and with transformers' default attention."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from .writers import PAST, write_onnx

Sample = tuple[dict[str, torch.Tensor], dict[str, dict[int, str]]]

#: The exporter fixes an axis whose size is 1 in the sample.
BATCH = 2
TOKENS = {0: "batch", 1: "seq"}


def _tokens(config: Any, batch: int, length: int) -> dict[str, torch.Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -4:] = 0
    return {"input_ids": torch.randint(3, config.vocab_size, mask.shape), "attention_mask": mask}


def text(config: Any, batch: int = BATCH, length: int = 24) -> Sample:
    inputs = _tokens(config, batch, length)
    return inputs, dict.fromkeys(inputs, TOKENS if batch > 1 else {1: "seq"})


def image(config: Any, batch: int = BATCH) -> Sample:
    inputs = {"pixel_values": torch.randn(batch, 3, config.image_size, config.image_size)}
    return inputs, {"pixel_values": {0: "batch"}} if batch > 1 else {}


def text_with_cache(config: Any, past: int = 16, length: int = 8) -> Sample:
    ids, mask = _tokens(config, BATCH, past + length).values()
    shape = (BATCH, config.num_key_value_heads, past, config.head_dim)
    cache = {
        f"{PAST}.{layer}.{part}": torch.randn(shape)
        for layer in range(config.num_hidden_layers)
        for part in ("key", "value")
    }
    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    inputs = {"input_ids": ids[:, past:].clone(), "attention_mask": mask, **cache}
    return inputs, axes | {name: {0: "batch", 2: "past"} for name in cache}


def translation(config: Any) -> Sample:
    inputs, axes = text(config)
    inputs["decoder_input_ids"] = _tokens(config, BATCH, 12)["input_ids"]
    return inputs, axes | {"decoder_input_ids": {0: "batch", 1: "decoder_seq"}}


def speech(config: Any) -> Sample:
    inputs = {
        "input_features": torch.randn(BATCH, config.num_mel_bins, 2 * config.max_source_positions),
        "decoder_input_ids": _tokens(config, BATCH, 24)["input_ids"],
    }
    return inputs, {"input_features": {0: "batch"}, "decoder_input_ids": TOKENS}


def _model(name: str, sample: Callable[[Any], Sample], **settings: Any) -> Callable[[Path], None]:
    """`sample` makes inputs from the configuration, and names their open axes."""

    def export(path: Path) -> None:
        torch.manual_seed(0)
        architecture = getattr(hf, name)
        # The exporter fails on an attention bias that has a gradient, as in Swin and T5.
        model = architecture(architecture.config_class(**settings)).requires_grad_(False)
        inputs, axes = sample(model.config)
        write_onnx(model, inputs, path, axes)

    return export


_sentence = partial(text, batch=1, length=128)
_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SPECIAL = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos")}
_TEXT = {**_LAYERS, **_SPECIAL, "vocab_size": 128, "max_position_embeddings": 64}

MODELS = {
    "distilbert_sdpa.onnx": _model("DistilBertModel", text, **_TEXT, hidden_dim=64),
    "gpt2_sdpa.onnx": _model("GPT2LMHeadModel", text, **_TEXT),
    "modernbert_sdpa.onnx": _model(
        "ModernBertModel", text, **_TEXT, intermediate_size=64, local_attention=8
    ),
    "qwen3_cache_sdpa.onnx": _model(
        "Qwen3ForCausalLM",
        text_with_cache,
        **_TEXT,
        intermediate_size=64,
        num_key_value_heads=2,
        head_dim=8,
    ),
    "swin_sdpa.onnx": _model(
        "SwinModel",
        image,
        image_size=32,
        patch_size=2,
        embed_dim=16,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=4,
    ),
    "t5_sdpa.onnx": _model(
        "T5ForConditionalGeneration",
        translation,
        vocab_size=128,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
    ),
    "whisper_sdpa.onnx": _model(
        "WhisperForConditionalGeneration",
        speech,
        **_SPECIAL,
        **{
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 64))
        },
        vocab_size=128,
        d_model=32,
        num_mel_bins=16,
        max_source_positions=32,
        max_target_positions=64,
    ),
    # Sized as all-MiniLM-L6-v2, roberta-base, SmolLM2-135M and vit-base-patch16-224.
    "minilm.onnx": _model(
        "BertModel", _sentence, hidden_size=384, num_hidden_layers=6, intermediate_size=1536
    ),
    "roberta.onnx": _model(
        "RobertaModel", _sentence, max_position_embeddings=514, type_vocab_size=1
    ),
    "smollm2.onnx": _model(
        "LlamaForCausalLM",
        _sentence,
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    ),
    "vit.onnx": _model("ViTModel", partial(image, batch=1)),
}
