"""What NumPy does, with the same bits, where NumPy is slow on large arrays."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from egraph.ir.graph import Array
from egraph.numerics.memo import remembered

#: The temporaries of so many elements stay in a cache. With fewer, threads wait on the GIL.
BLOCK = 1 << 17
#: Below this, the time goes to calls and not to elements.
_FEW = 1 << 12
#: So many stay in a cache even if they lie a power of two apart.
_CACHE_LINES = 32


def blockwise(function: Callable[..., Any], dtype: np.dtype[Any], *operands: Array) -> Array:
    """An elementwise function of operands that broadcast, applied to one flat block at a time."""
    result = np.empty(np.broadcast(*operands).shape, dtype)
    flat, start = result.reshape(-1), 0
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    for blocks in np.nditer(operands, flags, order="C", buffersize=BLOCK):
        values = function(*blocks) if len(operands) > 1 else function(blocks)
        flat[start : (start := start + len(values))] = values
    return result


def in_row_order(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array.astype(dtype, order="C", copy=False)`."""
    if array.size < _FEW or (array.dtype == dtype and array.flags.c_contiguous):
        return array.astype(dtype, order="C", copy=False)
    # A cast in one model is then the same call as the widening of an operand in the other.
    plain = array.reshape(-1) if array.flags.c_contiguous else array
    return remembered(_converted, plain, dtype).reshape(array.shape)


def rounded_to_f16(array: Array) -> Array:
    """`array.astype(float16).astype(float32)`, for f32 elements of which none overflows."""
    return blockwise(_f16_values, array.dtype, array)


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.strides[-1] > array.itemsize:
        array = _copied_in_strips(array)
    # NumPy converts f16 one element at a time, and takes ten times as long over a subnormal.
    if array.dtype == np.float16 and dtype == np.float32:
        return blockwise(_every_f16().take, dtype, array.view(np.uint16))
    if array.dtype == np.float32 and dtype == np.float16:
        return blockwise(_f16_bits, np.dtype(np.uint16), array).view(dtype)
    return array.astype(dtype, order="C", copy=False)


def _copied_in_strips(array: Array) -> Array:
    """Read along a whole row, a transposed array would miss the cache at every element."""
    result, width = np.empty(array.shape, array.dtype), array.shape[-1]
    step = max(BLOCK * width // array.size, _CACHE_LINES)
    for start in range(0, width, step):
        result[..., start : start + step] = array[..., start : start + step]
    return result


@cache
def _every_f16() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _f16_values(x: Array) -> Array:
    """Adding 1.5 times 2^13 times its power of two leaves a number only f16's digits."""
    addend = (x.view(np.uint32) & 0x7F800000).view(np.float32).clip(2.0**-14, 2.0**16)
    addend *= 1.5 * 2**13
    result: Array = x + addend
    result -= addend
    return np.copysign(result, x, out=result)


def _f16_bits(x: Array) -> Array:
    """Adding 2^13 times its power of two rounds a number to f16's digits, in the lowest bits."""
    bits = x.view(np.uint32)
    magnitude = np.abs(x).clip(0, 2.0**16)
    addend = (magnitude.clip(2.0**-14, 2.0**16).view(np.uint32) & 0x7F800000) + (13 << 23)
    result: Array = (magnitude + addend.view(np.float32)).view(np.uint32)
    # The exponent gets f16's bias, less the leading digit that the sum has in the same place.
    result += (addend >> 13) - (126 << 10)
    result |= bits >> 16 & 0x8000
    if (is_nan := np.isnan(x)).any():
        # As in NumPy, it keeps the top of its payload, which must not be 0.
        np.copyto(result, bits >> 16 & 0x8000 | 0x7C00 | (bits >> 13 & 0x3FF).clip(1), where=is_nan)
    return result
