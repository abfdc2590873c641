"""Kernels for the ops that slide a window over the middle axes of a channels-last tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from egraph.formats.tosa.kernels import Call, apply_scale
from egraph.ir.graph import Array


def _taps(
    call: Call, x: Array, kernel: Sequence[int], dilation: Sequence[int], fill: Any = 0
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each position in the kernel, with the elements that it meets across all windows."""
    pad = call.sizes("pad")
    x = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)], constant_values=fill)
    axes = list(zip(x.shape[1:-1], kernel, dilation, call.sizes("stride"), strict=True))
    for tap in np.ndindex(*kernel):
        cuts = (
            slice(at * gap, size - (length - 1 - at) * gap, stride)
            for at, (size, length, gap, stride) in zip(tap, axes, strict=True)
        )
        yield tap, x[:, *cuts]


def _centred(call: Call) -> tuple[Array, Array]:
    return call[0] - call.parameter("input_zp"), call[1] - call.parameter("weight_zp")


def _conv(call: Call) -> Any:
    x, weight = _centred(call)
    taps = _taps(call, x, weight.shape[1:-1], call.sizes("dilation"))
    return reduce(np.add, (met @ np.moveaxis(weight, 0, -1)[tap] for tap, met in taps)) + call[2]


def _depthwise_conv(call: Call) -> Any:
    x, weight = _centred(call)
    taps = _taps(call, x, weight.shape[:2], call.sizes("dilation"))
    total = reduce(np.add, (met[..., None] * weight[tap] for tap, met in taps))
    return total.reshape(*total.shape[:3], -1) + call[2]


def _transpose_conv(call: Call) -> Any:
    x, weight = _centred(call)
    (down, across), (top, bottom, left, right) = call.sizes("stride"), call.sizes("out_pad")
    height, width = (x.shape[1] - 1) * down + 1, (x.shape[2] - 1) * across + 1
    channels, rows, columns, _ = weight.shape
    full = np.zeros((len(x), height + rows - 1, width + columns - 1, channels), x.dtype)
    for i, j in np.ndindex(rows, columns):
        full[:, i : i + height : down, j : j + width : across] += x @ weight[:, i, j].T
    # A negative amount crops.
    full = full[:, max(-top, 0) : min(bottom, 0) or None, max(-left, 0) : min(right, 0) or None]
    return np.pad(full, np.maximum([(0, 0), (top, bottom), (left, right), (0, 0)], 0)) + call[2]


def _pooled(call: Call, x: Array, function: np.ufunc, fill: Any) -> Array:
    taps = _taps(call, x, call.sizes("kernel"), (1, 1), fill)
    return reduce(function, (met for _, met in taps))


def _max_pool(call: Call) -> Array:
    if not call.node.result.dtype.is_float:
        return _pooled(call, call[0], np.maximum, np.iinfo(np.int64).min)
    if call.option("nan_mode") == "IGNORE":
        return _pooled(call, call[0], np.fmax, np.nan)
    return _pooled(call, call[0], np.maximum, -np.inf)


def _avg_pool(call: Call) -> Any:
    x = call[0] - call.parameter("input_zp")
    total, count = (_pooled(call, term, np.add, 0) for term in (x, np.ones_like(x[:1, ..., :1])))
    if call.node.result.dtype.is_float:
        return total / count
    bits = np.frexp(count - 1)[1].astype(np.int64)
    mean = apply_scale(total, ((1 << 30) + 1 << bits) // count, 30 + bits)
    return call.saturated(mean + call.parameter("output_zp"))


def _resize(call: Call) -> Array:
    x, scale = call[0], call.sizes("scale")
    axes = zip(
        (1, 2), scale[::2], scale[1::2], call.sizes("offset"), call.sizes("border"), strict=True
    )
    for axis, unit, step, offset, border in axes:
        last = x.shape[axis] - 1
        index, rest = np.divmod(np.arange(offset, last * unit + border + 1, step), unit)
        before, after = (x.take(np.clip(at, 0, last), axis) for at in (index, index + 1))
        rest = rest.reshape(-1, *[1] * (x.ndim - 1 - axis))
        if call.option("mode") == "NEAREST_NEIGHBOR":
            x = np.where(2 * rest >= unit, after, before)
        elif call.node.result.dtype.is_float:
            share = (rest / unit).astype(x.dtype)
            x = before * (1 - share) + after * share
        else:
            x = before * (unit - rest) + after * rest
    return x


KERNELS: dict[str, Callable[[Call], Any]] = {
    "avg_pool2d": _avg_pool,
    "avg_pool2d_adaptive": _avg_pool,
    "conv2d": _conv,
    "conv3d": _conv,
    "depthwise_conv2d": _depthwise_conv,
    "max_pool2d": _max_pool,
    "max_pool2d_adaptive": _max_pool,
    "resize": _resize,
    "transpose_conv2d": _transpose_conv,
}
