"""What the user asks for with `--precision`, `--inputs` and `--tolerance`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from egraph.errors import InputError
from egraph.files import PathLike
from egraph.ir import DType
from egraph.numerics.variants import HALF_FLOATS
from egraph.precision.ranges import unit_roundoff

#: An `.npz` file, or arrays by the names of the inputs.
Batch = PathLike | Mapping[str, Any]

#: The error on unseen inputs has been up to this many times that on the samples.
MARGIN = 1.6
#: With no tolerance, the error may be this many times that of one rounding at its worst.
_DEFAULT_ROUNDINGS = 20


@dataclass(frozen=True)
class Request:
    dtype: DType
    batches: tuple[Batch, ...]
    tolerance: float | None

    def __post_init__(self) -> None:
        if self.dtype not in HALF_FLOATS:
            raise InputError(f"--precision takes f16 or bf16, not {self.dtype}.")
        if self.tolerance is not None and not 0 < self.tolerance < 1:
            raise InputError(
                f"--tolerance is a relative error above 0 and below 1, not {self.tolerance}."
            )
        if self.tolerance and not self.batches:
            raise InputError("--tolerance is measured on real inputs. Give some with --inputs.")

    @property
    def largest_error(self) -> float:
        return self.tolerance or _DEFAULT_ROUNDINGS * unit_roundoff(self.dtype)


def requested(
    precision: str | DType | None, inputs: Batch | Iterable[Batch] | None, tolerance: float | None
) -> Request | None:
    batches = () if inputs is None else as_batches(inputs)
    if precision is not None:
        return Request(DType.parse(str(precision)), batches, tolerance)
    if batches or tolerance is not None:
        option = "--inputs" if batches else "--tolerance"
        raise InputError(f"{option} serves --precision. Add --precision f16 or bf16.")
    return None


def as_batches(inputs: Batch | Iterable[Batch]) -> tuple[Batch, ...]:
    is_several = isinstance(inputs, Iterable) and not isinstance(inputs, str | Mapping)
    batches: tuple[Any, ...] = (*inputs,) if is_several else (inputs,)  # type: ignore[misc]
    if not batches:
        raise InputError("the list of inputs is empty. Give at least one batch, or None.")
    for batch in batches:
        if not isinstance(batch, str | os.PathLike | Mapping):
            raise InputError(
                "a batch of inputs is an .npz file or a dict from input names to arrays, "
                f"not a {type(batch).__name__}."
            )
    return batches
