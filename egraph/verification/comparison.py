"""Comparing two tensors by the numbers that they hold, whatever their dtypes."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from egraph.verification.result import Outcome, OutputReport

if TYPE_CHECKING:
    from egraph.ir.graph import Array


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An error of up to `absolute + relative * |before|`. If both are 0, the same bits."""

    absolute: float = 0.0
    relative: float = 0.0


def compare(name: str, before: Any, after: Any, tolerance: Tolerance) -> OutputReport:
    """Two tensors, or two sequences of them."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        reports = [compare(name, *pair, tolerance) for pair in zip(before, after, strict=True)]
        return max(reports, key=severity, default=OutputReport(name, Outcome.SAME_BITS))
    if not (_is_real(before) and _is_real(after)):
        if digest(before) == digest(after):
            return OutputReport(name, Outcome.SAME_BITS)
        return OutputReport(name, Outcome.DIFFERENT, math.inf, "its contents changed")
    if before.shape != after.shape:
        detail = f"shape {list(before.shape)} became {list(after.shape)}"
        return OutputReport(name, Outcome.DIFFERENT, math.inf, detail)

    old, new = _numbers(before).ravel(), _numbers(after).ravel()
    same = (old == new) & (np.signbit(old) == np.signbit(new)) | np.isnan(old) & np.isnan(new)
    places = np.flatnonzero(~same)
    if not places.size:
        return OutputReport(name, Outcome.SAME_BITS)

    old, new = old[places], new[places]
    with np.errstate(all="ignore"):
        errors = _errors(old, new)
        allowed = tolerance.absolute + tolerance.relative * np.abs(old.astype(np.float64))
        beyond = ~(errors <= allowed) | np.isinf(errors) | (tolerance == Tolerance())
    worst = int(errors.argmax())
    index = [int(i) for i in np.unravel_index(places[worst], before.shape)]
    detail = f"element {index} was {old[worst]}, and is {new[worst]}"
    outcome = Outcome.DIFFERENT if beyond.any() else Outcome.WITHIN_TOLERANCE
    return OutputReport(name, outcome, float(errors[worst]), detail)


def severity(report: OutputReport) -> tuple[int, float]:
    return report.outcome.rank, report.largest_error


def digest(tensor: Any) -> bytes:
    """Equal for two tensors of the same floats, NaN payloads aside, or of the same integers."""
    if isinstance(tensor, list | tuple):
        content = b"".join(map(digest, tensor))
    elif _is_real(tensor):
        numbers = _numbers(tensor)
        if numbers.dtype.kind == "f":
            numbers = np.where(np.isnan(numbers), np.nan, numbers)
        content = repr(tensor.shape).encode() + numbers.tobytes()
    else:
        content = repr(tensor.tolist() if isinstance(tensor, np.ndarray) else tensor).encode()
    return hashlib.blake2b(content).digest()


def is_all_nan(tensor: Any) -> bool:
    return _is_real(tensor) and tensor.size > 0 and bool(np.isnan(_numbers(tensor)).all())


def _is_real(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind not in "cOSTU"


def _numbers(tensor: Array) -> Array:
    """The same numbers, in a 64-bit dtype."""
    if tensor.dtype == np.uint64:
        return tensor
    return tensor.astype(np.float64 if "float" in tensor.dtype.name else np.int64)


def _errors(old: Array, new: Array) -> Array:
    if old.dtype.kind != "f" and new.dtype.kind != "f":
        # Python's integers neither wrap nor round.
        return np.array(abs(old.astype(object) - new.astype(object)), np.float64)
    errors: Array = np.nan_to_num(np.abs(old - new), nan=math.inf, posinf=math.inf)
    return errors
