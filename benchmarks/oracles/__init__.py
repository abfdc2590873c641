"""Other people's tools, which judge every output alike. Nothing here uses castopt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Judgement:
    """What an oracle saw. Bytes are those read plus those written, in one run."""

    legal: bool
    #: Why the model is illegal, or did not run.
    reason: str = ""
    casts: int | None = None
    cast_bytes: int | None = None
    transposes: int | None = None
    transpose_bytes: int | None = None
    #: Bytes of the casts and transposes of constants, which the figures above leave out.
    constant_bytes: int | None = None
    #: How often each kernel ran.
    kernels: dict[str, int] = field(default_factory=dict)
    #: The first output, as f64.
    output: Array | None = None


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value. A stray NaN is infinite."""
    if actual.shape != expected.shape:
        return np.inf
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    difference = np.abs(actual[differs] - expected[differs]).max(initial=0)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
    return float(difference / largest) if np.isfinite(difference) else np.inf


def first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0]
