"""Two text-to-speech models, just as they are published in ONNX, with a sentence to speak."""

import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

#: "Hello world", in each model's own numbers for phonemes.
KOKORO_PHONEMES = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]
PIPER_PHONEMES = [1, 20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17]


def kokoro(path: Path) -> None:
    """With a random vector in place of a voice."""
    np.savez(
        path.with_suffix(".npz"),
        input_ids=np.array([KOKORO_PHONEMES], np.int64),
        style=np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        speed=np.ones(1, np.float32),
    )
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), path)


def piper(path: Path) -> None:
    """With both scales of noise at zero, so that two runs can be compared."""
    padded = [number for phoneme in PIPER_PHONEMES for number in (phoneme, 0)] + [2]
    np.savez(
        path.with_suffix(".npz"),
        input=np.array([padded], np.int64),
        input_lengths=np.array([len(padded)], np.int64),
        scales=np.array([0, 1, 0], np.float32),
    )
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)


MODELS = {"kokoro.onnx": kokoro, "piper.onnx": piper}
