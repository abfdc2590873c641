"""Seeded PyTorch models, each with an input. Importing this needs torch."""

from pathlib import Path

import torch
from torch import nn

Example = tuple[nn.Module, torch.Tensor]
_HEAD_WIDTH = 64


class _Layout(nn.Module):  # type: ignore[misc, unused-ignore]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x.permute(1, 0).flip(0), x.view(-1, len(x))]).repeat(1, 2)


def layout(dtype: str) -> Example:
    """A run of layout ops, on integers from the whole range of `dtype`."""
    torch.manual_seed(0)
    limits = torch.iinfo(getattr(torch, dtype))
    return _Layout(), torch.randint(limits.min, limits.max, (8, 16)).to(getattr(torch, dtype))


def encoder(dtype: str, layers: int = 1) -> Example:
    """PyTorch's transformer encoder, with as many heads as layers. At 12 it has BERT's size."""
    torch.manual_seed(0)
    width, element = _HEAD_WIDTH * layers, getattr(torch, dtype)
    model = nn.Sequential(
        *(nn.TransformerEncoderLayer(width, layers, 4 * width) for _ in range(layers))
    )
    return model.to(element).eval(), torch.randn(32, 1, width, dtype=element)


def write_encoder(layers: int, folder: Path) -> Path:
    model, example = encoder("bfloat16", layers)
    path = folder / f"encoder_{layers}_bf16.pt2"
    torch.export.save(torch.export.export(model, (example,)), path)
    return path
