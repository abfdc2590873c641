"""Int8 models for the Vela table, with random weights, as ExecuTorch's Arm backend exports them.

It needs only PyTorch and ExecuTorch: `python -P benchmarks/vela_export.py FOLDER [NAME...]`.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import Tensor, nn
from torch.nn import functional
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e  # type: ignore[import-not-found]

_Layer = Callable[..., Any]


class Block(nn.Module):
    """A function of the input and of some layers."""

    def __init__(self, function: _Layer, *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Any:
        return self.function(x, *self.layers)


def residual(*layers: nn.Module) -> Block:
    return Block(lambda x, f: x + f(x), nn.Sequential(*layers))


def permute(*axes: int) -> Block:
    return Block(lambda x: x.permute(*axes))


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    return nn.Sequential(layer, nn.ReLU())


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def patches(width: int, size: int) -> Block:
    return Block(lambda x, f: f(x).flatten(2).transpose(1, 2), nn.Conv2d(3, width, size, size))


def attention(width: int, heads: int, *, packed: bool) -> Block:
    """With one projection for queries, keys and values as in timm, or three as in transformers."""

    def attend(x: Tensor, out: _Layer, *projections: _Layer) -> Any:
        batch, tokens, _ = x.shape
        if packed:
            parts = projections[0](x).reshape(batch, tokens, 3, heads, -1)
            q, k, v = parts.permute(2, 0, 3, 1, 4).unbind(0)
        else:
            q, k, v = (f(x).reshape(batch, tokens, heads, -1).transpose(1, 2) for f in projections)
        weights = (q @ k.transpose(-1, -2) * (width / heads) ** -0.5).softmax(-1)
        return out((weights @ v).transpose(1, 2).reshape(x.shape))

    widths = [width, 3 * width] if packed else [width] * 4
    return Block(attend, *(nn.Linear(width, outputs) for outputs in widths))


def encoder(width: int, heads: int, *, packed: bool = True) -> nn.Module:
    attending = residual(nn.LayerNorm(width), attention(width, heads, packed=packed))
    return nn.Sequential(attending, residual(nn.LayerNorm(width), mlp(width)))


def shuffle_unit(width: int) -> Block:
    def unit(x: Tensor, branch: _Layer) -> Tensor:
        kept, changed = x.chunk(2, 1)
        both = torch.cat([kept, branch(changed)], 1)
        return both.reshape(1, 2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)

    half = width // 2
    depthwise = nn.Conv2d(half, half, 3, padding=1, groups=half)
    return Block(unit, nn.Sequential(conv(half, half), depthwise, conv(half, half)))


def inverted_residual(width: int) -> Block:
    wide = 4 * width
    gate = nn.Sequential(conv(wide, width), nn.Conv2d(width, wide, 1), nn.Sigmoid())
    return residual(
        *(nn.Conv2d(width, wide, 1), nn.Hardswish()),
        *(nn.Conv2d(wide, wide, 3, padding=1, groups=wide), nn.Hardswish()),
        Block(lambda x, f: x * f(x.mean((2, 3), keepdim=True)), gate),
        nn.Conv2d(wide, width, 1),
    )


def unet() -> nn.Module:
    def level(x: Tensor, inner: _Layer, merge: _Layer) -> Any:
        up = functional.interpolate(inner(functional.max_pool2d(x, 2)), scale_factor=2.0)
        return merge(torch.cat([x, up], 1)) + x

    return nn.Sequential(conv(3, 16, 3), Block(level, conv(16, 16, 3), conv(32, 16, 3)))


def in_groups(layer: nn.Module, size: int, *, windows: bool) -> Block:
    """A layer on each window as in Swin, or on each place in the windows as in MobileViT."""
    axes = (1, 3, 2, 4, 0) if windows else (2, 4, 1, 3, 0)

    def grouped(x: Tensor, f: _Layer) -> Any:
        _, width, side, _ = x.shape
        groups = x.reshape(width, side // size, size, side // size, size).permute(axes)
        y = f(groups.flatten(0, 1).flatten(1, 2)).reshape(groups.shape)
        return y.permute([axes.index(axis) for axis in range(5)]).reshape(x.shape)

    return Block(grouped, layer)


def mixer_layer(tokens: int, width: int) -> nn.Module:
    across = residual(nn.LayerNorm(width), permute(0, 2, 1), mlp(tokens), permute(0, 2, 1))
    return nn.Sequential(across, residual(nn.LayerNorm(width), mlp(width)))


def causal_layer(width: int, dilation: int) -> Block:
    pad = nn.ConstantPad1d((2 * dilation, 0), 0.0)
    return residual(pad, nn.Conv1d(width, width, 3, dilation=dilation), nn.ReLU())


def models() -> dict[str, tuple[tuple[int, ...], list[nn.Module]]]:
    """The shape of each model's input, and its layers."""
    image, mean = (1, 3, 64, 64), Block(lambda x: x.mean(1))
    return {
        "mobilenet": (image, [conv(3, 16, 3, 2), inverted_residual(16), inverted_residual(16)]),
        "shufflenet": (
            image,
            [conv(3, 48, 3, 2), *(shuffle_unit(48) for _ in range(3)), conv(48, 16)],
        ),
        "unet": (image, [unet()]),
        "vit": (image, [patches(64, 8), encoder(64, 4), mean]),
        # No cost was fitted and no rule was chosen with these in view.
        "bert": ((1, 48, 96), [encoder(96, 3, packed=False) for _ in range(2)]),
        "espcn": ((1, 1, 48, 48), [conv(1, 32, 5), conv(32, 27, 3), nn.PixelShuffle(3)]),
        "mixer": ((1, 3, 96, 96), [patches(80, 16), mixer_layer(36, 80), mean]),
        "mobilevit": (
            (1, 3, 32, 32),
            [conv(3, 48, 3, 2), in_groups(encoder(48, 2), 2, windows=False), conv(48, 32)],
        ),
        "swin": (
            (1, 3, 56, 56),
            [nn.Conv2d(3, 48, 4, 4), in_groups(encoder(48, 3), 7, windows=True)],
        ),
        "tcn": ((1, 40, 100), [causal_layer(40, dilation) for dilation in (1, 2, 4)]),
    }


def exported(model: nn.Module, shape: tuple[int, ...]) -> bytes:
    inputs, spec = (torch.randn(shape),), TosaCompileSpec("TOSA-1.0+INT")
    quantizer = TOSAQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    module = torch.export.export(model.eval(), inputs).module(check_guards=False)
    observed = prepare_pt2e(module, quantizer)
    observed(*inputs)
    lowered = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), inputs),
        partitioner=[TOSAPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return bytes(lowered.exported_program().graph_module.lowered_module_0.processed_bytes)


def main(folder: str, *names: str) -> None:
    torch.manual_seed(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, (shape, layers) in models().items():
        if name in names or not names:
            torch.manual_seed(0)
            Path(folder, f"{name}.tosa").write_bytes(exported(nn.Sequential(*layers), shape))


if __name__ == "__main__":
    main(*sys.argv[1:])
