"""A tensor by the numbers that it holds, whatever its dtype."""

from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from egraph.ir.graph import Array


def digest(tensor: Any) -> bytes:
    """Equal for two tensors of the same floats, NaN payloads aside, or of the same integers."""
    if isinstance(tensor, list | tuple):
        content = b"".join(map(digest, tensor))
    elif is_real(tensor):
        numbers = in_64_bits(tensor)
        if numbers.dtype.kind == "f":
            numbers = np.where(np.isnan(numbers), np.nan, numbers)
        content = repr(tensor.shape).encode() + numbers.tobytes()
    else:
        content = repr(tensor.tolist() if isinstance(tensor, np.ndarray) else tensor).encode()
    return xxh3_128_digest(content)


def is_real(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind not in "cOSTU"


def in_64_bits(tensor: Array) -> Array:
    """The same numbers, in a 64-bit dtype."""
    if tensor.dtype == np.uint64:
        return tensor
    return tensor.astype(np.float64 if "float" in tensor.dtype.name else np.int64)
