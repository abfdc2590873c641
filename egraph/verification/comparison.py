"""Comparing two tensors by the numbers that they hold, whatever their dtypes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from egraph.ir.graph import Array
from egraph.numerics.digests import digest, in_64_bits, is_real
from egraph.verification.result import Outcome, OutputReport

ONLY_EMPTY = "it was only ever empty"


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An error of up to `absolute + relative * |before|`. If both are 0, the same bits."""

    absolute: float = 0.0
    relative: float = 0.0


def compare(name: str, before: Any, after: Any, tolerance: Tolerance) -> OutputReport:
    """Two tensors, or two sequences or maps of them."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        before, after = (np.array([side[key] for key in before]) for side in (before, after))
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        reports = [compare(name, *pair, tolerance) for pair in zip(before, after, strict=True)]
        return worst_of(reports) if reports else OutputReport(name, Outcome.SAME_BITS)
    if not (is_real(before) and is_real(after)):
        if digest(before) == digest(after):
            return OutputReport(name, Outcome.SAME_BITS)
        return mismatch(name, "its contents changed")
    if before.shape != after.shape:
        return mismatch(name, f"shape {list(before.shape)} became {list(after.shape)}")

    old, new = in_64_bits(before).ravel(), in_64_bits(after).ravel()
    same = (old == new) & (np.signbit(old) == np.signbit(new)) | np.isnan(old) & np.isnan(new)
    places = np.flatnonzero(~same)
    if not places.size:
        return OutputReport(name, Outcome.SAME_BITS)

    whole, old, new = old, old[places], new[places]
    with np.errstate(all="ignore"):
        errors = _errors(old, new)
        allowed = tolerance.absolute + tolerance.relative * np.abs(old.astype(np.float64))
        beyond = ~(errors <= allowed) | np.isinf(errors) | (tolerance == Tolerance())
        relative = _relative(errors, whole[np.isfinite(whole)])
    worst = int(errors.argmax())
    index = [int(i) for i in np.unravel_index(places[worst], before.shape)]
    detail = f"element {index} was {old[worst]}, and is {new[worst]}"
    outcome = Outcome.DIFFERENT if beyond.any() else Outcome.WITHIN_TOLERANCE
    return OutputReport(name, outcome, float(errors[worst]), detail, relative_error=relative)


def mismatch(name: str, detail: str) -> OutputReport:
    """A difference that no number measures."""
    return OutputReport(name, Outcome.DIFFERENT, math.inf, detail, relative_error=math.inf)


def worst_of(reports: Sequence[OutputReport]) -> OutputReport:
    """The worst report, with the largest relative error of any."""
    relative = max(report.relative_error for report in reports)
    return replace(max(reports, key=severity), relative_error=relative)


def severity(report: OutputReport) -> tuple[int, float]:
    """A trial that said nothing about an output gives way to any that did."""
    is_silent = report.outcome is Outcome.NOT_VERIFIED
    return -1 if is_silent else report.outcome.rank, report.largest_error


def vacancy(output: Any) -> str | None:
    """Why it proves nothing that two models both gave this output, if that is so."""
    tensors = [tensor for tensor in _tensors(output) if tensor.size]
    if not tensors:
        return ONLY_EMPTY
    if all(is_real(tensor) and not np.isfinite(in_64_bits(tensor)).any() for tensor in tensors):
        return "it was only ever NaN or infinite"
    return None


def dtype_names(output: Any) -> set[str]:
    return {tensor.dtype.name for tensor in _tensors(output) if is_real(tensor)}


def _tensors(output: Any) -> list[Array]:
    if isinstance(output, list):
        return [tensor for element in output for tensor in _tensors(element)]
    if isinstance(output, dict):
        return [np.array([*output.values()])]
    return [] if output is None else [np.asarray(output)]


def _relative(errors: Array, numbers: Array) -> float:
    """The ratio of two L2 norms. Each is scaled first, so that no square overflows."""
    error, size = (float(np.abs(x.astype(np.float64)).max(initial=0)) for x in (errors, numbers))
    if not size or error in (0, math.inf):
        return error and math.inf
    return error / size * float(np.linalg.norm(errors / error) / np.linalg.norm(numbers / size))


def _errors(old: Array, new: Array) -> Array:
    if old.dtype.kind != "f" and new.dtype.kind != "f":
        # Python's integers neither wrap nor round.
        return np.array(abs(old.astype(object) - new.astype(object)), np.float64)
    errors: Array = np.nan_to_num(np.abs(old - new), nan=math.inf, posinf=math.inf)
    return errors
