"""Kernels for TOSA's fixed-point, indexing, sliding-window and NaN-ignoring ops.

Each gets its integers as int64, and its floats as f32 or f64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

from egraph.formats.tosa.meaning import integers, keyword
from egraph.formats.tosa.ops import ROWS
from egraph.ir import Node, NotEvaluableError
from egraph.ir.graph import Array


class Call:
    """A node and its operands."""

    def __init__(self, node: Node, operands: Sequence[Array | None]) -> None:
        self.node, self.operands = node, operands
        self.operand_bits = node.reads()[0].dtype.bits
        self._options: dict[str, str] = dict(cast(Any, node.fingerprint or ()))

    def __getitem__(self, position: int) -> Array:
        return np.asarray(self.operands[position])

    def centred(self, position: int) -> Any:
        """The input or the weight, less its zero point."""
        return self[position] - self.parameter(("input_zp", "weight_zp")[position])

    def parameter(self, word: str) -> Any:
        """The operand that the table calls `word`, wherever it is. A zero is in neither place."""
        words = [slot.attribute for slot in ROWS[self.node.op.name].operands]
        given = self.operands[words.index(word)]
        if given is None and word not in self.node.attributes:
            return 0
        return np.squeeze(self.node.attributes[word] if given is None else given)

    def sizes(self, name: str) -> Sequence[int]:
        return self.node.attributes.get(name) or integers(self._options[name])

    def option(self, name: str) -> str:
        return keyword(self._options.get(name, ""))

    def saturated(self, x: Array, *, unsigned: bool = False) -> Array:
        dtype = self.node.result.dtype
        low = 0 if unsigned or not dtype.is_signed else -(1 << dtype.bits - 1)
        return np.clip(x, low, low + (1 << dtype.bits) - 1)


def _apply_scale(x: Any, multiplier: Any, shift: Any, *, rounds_twice: bool = False) -> Any:
    if np.any((shift < 2) | (shift > 62)):
        raise NotEvaluableError("a scale's shift is outside 2 to 62.")
    half = np.int64(1) << shift - 1
    if rounds_twice:
        half = half + np.where(shift > 31, np.where(x >= 0, 1 << 30, -(1 << 30)), 0)
    return x * multiplier + half >> shift


def _unsigned(x: Any, bits: int) -> Any:
    return x & (1 << bits) - 1


def _rescale(call: Call) -> Array:
    x, input_zp, output_zp = call[0], call.parameter("input_zp"), call.parameter("output_zp")
    if call.option("input_unsigned") == "true":
        x, input_zp = (_unsigned(term, call.operand_bits) for term in (x, input_zp))
    if unsigned := call.option("output_unsigned") == "true":
        output_zp = _unsigned(output_zp, call.node.result.dtype.bits)
    rounding = call.option("rounding_mode")
    if rounding == "INEXACT_ROUND":
        raise NotEvaluableError("INEXACT_ROUND leaves the result of tosa.rescale open.")
    scale = np.squeeze(call[1]), call.parameter("shift")
    scaled = _apply_scale(x - input_zp, *scale, rounds_twice=rounding == "DOUBLE_ROUND")
    return call.saturated(scaled + output_zp, unsigned=unsigned)


def _table(call: Call) -> Any:
    x, table = call[0], call.parameter("table")
    if call.operand_bits == 8:
        return table[x + 128]
    index, fraction = (x + 32768) >> 7, x & 0x7F
    return (table[index] << 7) + (table[index + 1] - table[index]) * fraction


def _mul(call: Call) -> Any:
    shift = int(call.parameter("shift"))
    product = call[0] * call[1]
    return (product + (1 << shift - 1)) >> shift if shift else product


def _negate(call: Call) -> Any:
    if call.node.result.dtype.is_float:
        return -call[0]
    return call.saturated(call.parameter("output_zp") - call.centred(0))


def _rounding_shift(call: Call) -> Any:
    x, amount = call[0], call[1]
    if np.any((amount < 0) | (amount >= call.operand_bits)):
        raise NotEvaluableError("tosa.arithmetic_right_shift shifts past the width of its operand.")
    return (x >> amount) + np.where(amount > 0, (x >> np.maximum(amount - 1, 0)) & 1, 0)


def _leading_zeros(call: Call) -> Any:
    x, bits = call[0], call.operand_bits
    return sum((x >= 0) & (x >> position == 0) for position in range(bits))


def _rows(call: Call) -> tuple[Array, Array]:
    """The batch and the row that each index names."""
    if (call[1] < 0).any():
        raise NotEvaluableError(f"{call.node.op} has a negative index.")
    return np.arange(len(call[1]))[:, None], call[1]


def _scatter(call: Call) -> Array:
    if (np.diff(np.sort(call[1])) == 0).any():
        raise NotEvaluableError("tosa.scatter writes one row twice.")
    result = call[0].copy()
    result[_rows(call)] = call[2]
    return result


def _clamp(call: Call) -> Any:
    return np.fmin(np.fmax(call[0], call.node.attributes["low"]), call.node.attributes["high"])


def _reduction(function: np.ufunc) -> Callable[[Call], Any]:
    return lambda call: function.reduce(call[0], call.node.attributes["axes"], keepdims=True)


def _argmax(call: Call) -> Any:
    x = call[0]
    return np.where(x == x, x, -np.inf).argmax(call.node.attributes["axis"])


def _fft(call: Call) -> Any:
    signal = call[0] + 1j * call[1]
    is_inverse = call.option("inverse") == "true"
    return np.fft.ifft2(signal, norm="forward") if is_inverse else np.fft.fft2(signal)


def _taps(
    call: Call, x: Array, kernel: Sequence[int], dilation: Sequence[int], fill: Any = 0
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each position in the kernel, with the elements of channels-last `x` that it meets."""
    pad = call.sizes("pad")
    x = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)], constant_values=fill)
    axes = list(zip(x.shape[1:-1], kernel, dilation, call.sizes("stride"), strict=True))
    for tap in np.ndindex(*kernel):
        cuts = (
            slice(at * gap, size - (length - 1 - at) * gap, stride)
            for at, (size, length, gap, stride) in zip(tap, axes, strict=True)
        )
        yield tap, x[:, *cuts]


def _conv(call: Call) -> Any:
    x, weight = call.centred(0), call.centred(1)
    taps = _taps(call, x, weight.shape[1:-1], call.sizes("dilation"))
    return reduce(np.add, (met @ np.moveaxis(weight, 0, -1)[tap] for tap, met in taps)) + call[2]


def _depthwise_conv(call: Call) -> Any:
    x, weight = call.centred(0), call.centred(1)
    taps = _taps(call, x, weight.shape[:2], call.sizes("dilation"))
    total = reduce(np.add, (met[..., None] * weight[tap] for tap, met in taps))
    return total.reshape(*total.shape[:3], -1) + call[2]


def _transpose_conv(call: Call) -> Any:
    x, weight = call.centred(0), call.centred(1)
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
    x = call.centred(0)
    total, count = (_pooled(call, term, np.add, 0) for term in (x, np.ones_like(x[:1, ..., :1])))
    if call.node.result.dtype.is_float:
        return total / count
    bits = np.frexp(count - 1)[1].astype(np.int64)
    mean = _apply_scale(total, ((1 << 30) + 1 << bits) // count, 30 + bits)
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


#: For ops whose plain meaning the neutral evaluator has.
DEPARTURES: dict[str, Callable[[Call], Any]] = {
    "argmax": _argmax,
    "arithmetic_right_shift": _rounding_shift,
    "cast": lambda call: _unsigned(call[0].view(np.uint64), call.operand_bits),
    "clamp": _clamp,
    "matmul": lambda call: call.centred(0) @ call.centred(1),
    "maximum": lambda call: np.fmax(call[0], call[1]),
    "minimum": lambda call: np.fmin(call[0], call[1]),
    "mul": _mul,
    "negate": _negate,
    "reduce_max": _reduction(np.fmax),
    "reduce_min": _reduction(np.fmin),
}
KERNELS = DEPARTURES | {
    "avg_pool2d": _avg_pool,
    "avg_pool2d_adaptive": _avg_pool,
    "clz": _leading_zeros,
    "conv2d": _conv,
    "conv3d": _conv,
    "depthwise_conv2d": _depthwise_conv,
    "fft2d": _fft,
    "gather": lambda call: call[0][_rows(call)],
    "matmul_t": lambda call: call.centred(0) @ call.centred(1).swapaxes(-1, -2),
    "max_pool2d": _max_pool,
    "max_pool2d_adaptive": _max_pool,
    "rescale": _rescale,
    "resize": _resize,
    "rfft2d": lambda call: np.fft.rfft2(call[0]),
    "scatter": _scatter,
    "table": _table,
    "transpose_conv2d": _transpose_conv,
}
