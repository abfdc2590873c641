"""Random arrays for tests, made with nothing of castopt's."""

import ml_dtypes
import numpy as np

from tests.oracle import is_float

STYLES = ("ordinary", "whole", "positive", "scattered", "edges")

_EDGES = [0, 1, 2, 127, 128, 255, 256, 257, 448, 465, 2049, 2051, 32767, 32768, 57344, 65504]
_EDGES += [65520, 65535, 2**24 + 1, 16842753, 2**31 - 1, 2**31, 2**32 - 1, 2**53 + 1, 2**63 - 1]
_FRACTIONS = [0.5, 1.5, 2.5, 0.1, 1 + 2**-8, 1 + 2**-11, 1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30]
_FRACTIONS += [2**-24, 2**-25, 1e-12, 1e-40, 3.4e38, 1e300, np.inf, np.nan]


def random_array(generator, dtype, shape, style):
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    signs = generator.choice([-1, 1], shape)
    if style == "edges":
        numbers = signs * generator.choice(_EDGES + _FRACTIONS * is_float(dtype), shape)
    elif style == "whole":
        numbers = generator.integers(-4, 9, shape)
    elif style == "positive":
        numbers = generator.uniform(1, 9, shape)
    elif style == "ordinary":
        numbers = generator.normal(0, 3 if is_float(dtype) else 60, shape)
    else:
        top = min(ml_dtypes.finfo(dtype).maxexp - 1, 30) if is_float(dtype) else 62
        numbers = signs * 2 ** generator.uniform(-top * is_float(dtype), top, shape)
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(np.float64 if is_float(dtype) else np.int64).astype(dtype)
