"""Kernels for TOSA's fixed-point, indexing and NaN-ignoring ops.

Each gets its integers as int64, and its floats as f32 or f64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from egraph.formats.tosa.meaning import integers, keyword
from egraph.formats.tosa.ops import ROWS
from egraph.ir import Node, NotEvaluableError
from egraph.ir.graph import Array


@dataclass(frozen=True, slots=True)
class Call:
    """A node and its operands."""

    node: Node
    operands: Sequence[Array | None]

    def __getitem__(self, position: int) -> Array:
        return np.asarray(self.operands[position])

    @property
    def operand_bits(self) -> int:
        return self.node.reads()[0].dtype.bits

    def parameter(self, word: str) -> Any:
        """The operand that the table calls `word`, wherever it is. A zero is in neither place."""
        words = [slot.attribute for slot in ROWS[self.node.op.name].operands]
        given = self.operands[words.index(word)]
        if given is None and word not in self.node.attributes:
            return 0
        return np.squeeze(self.node.attributes[word] if given is None else given)

    def sizes(self, name: str) -> Sequence[int]:
        return self.node.attributes.get(name) or integers(self.node.source.attribute_texts[name])

    def option(self, name: str) -> str:
        return keyword(self.node.source.attribute_texts.get(name, ""))

    def saturated(self, x: Array, *, unsigned: bool = False) -> Array:
        dtype = self.node.result.dtype
        low = 0 if unsigned or not dtype.is_signed else -(1 << dtype.bits - 1)
        return np.clip(x, low, low + (1 << dtype.bits) - 1)


def apply_scale(x: Any, multiplier: Any, shift: Any, *, rounds_twice: bool = False) -> Any:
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
    scaled = apply_scale(x - input_zp, *scale, rounds_twice=rounding == "DOUBLE_ROUND")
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
    return call.saturated(call.parameter("input_zp") - call[0] + call.parameter("output_zp"))


def _rounding_shift(call: Call) -> Any:
    x, amount = call[0], call[1]
    if np.any((amount < 0) | (amount >= call.operand_bits)):
        raise NotEvaluableError("tosa.arithmetic_right_shift shifts past the width of its operand.")
    return (x >> amount) + np.where(amount > 0, (x >> np.maximum(amount - 1, 0)) & 1, 0)


def _leading_zeros(call: Call) -> Any:
    x, bits = call[0], call.operand_bits
    return sum((x >= 0) & (x >> position == 0) for position in range(bits))


def _unsigned_cast(call: Call) -> Any:
    return call[0].view(np.uint64) & np.uint64((1 << call.operand_bits) - 1)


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


def _matmul(call: Call) -> Any:
    b = call[1].swapaxes(-1, -2) if call.node.op.name == "matmul_t" else call[1]
    return (call[0] - call.parameter("input_zp")) @ (b - call.parameter("weight_zp"))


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
    spectrum = np.fft.ifft2(signal, norm="forward") if is_inverse else np.fft.fft2(signal)
    return spectrum.real, spectrum.imag


def _real_fft(call: Call) -> Any:
    spectrum = np.fft.rfft2(call[0])
    return spectrum.real, spectrum.imag


#: For ops whose plain meaning the neutral evaluator has.
DEPARTURES: dict[str, Callable[[Call], Any]] = {
    "argmax": _argmax,
    "arithmetic_right_shift": _rounding_shift,
    "cast": _unsigned_cast,
    "clamp": _clamp,
    "matmul": _matmul,
    "maximum": lambda call: np.fmax(call[0], call[1]),
    "minimum": lambda call: np.fmin(call[0], call[1]),
    "mul": _mul,
    "negate": _negate,
    "reduce_max": _reduction(np.fmax),
    "reduce_min": _reduction(np.fmin),
}
KERNELS = DEPARTURES | {
    "clz": _leading_zeros,
    "fft2d": _fft,
    "gather": lambda call: call[0][_rows(call)],
    "matmul_t": _matmul,
    "rescale": _rescale,
    "rfft2d": _real_fft,
    "scatter": _scatter,
    "table": _table,
}
