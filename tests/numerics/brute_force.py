"""Numbers to try claims on, and what each reading of a cast makes of them."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from egraph.ir import NUMERIC, DType
from egraph.ir.dtypes import ONNX_CAST, ONNX_SATURATING_CAST, TOSA_CAST
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.float_formats import Special
from egraph.numerics.samples import edge_values
from egraph.numerics.values import ValueSet

MODES = (ONNX_CAST, ONNX_SATURATING_CAST, TOSA_CAST)
READINGS = ("specification", "runtime")
FNUZ = (DType.F8E4M3FNUZ, DType.F8E5M2FNUZ)


def seeded(*dtypes):
    return np.random.default_rng([NUMERIC.index(dtype) for dtype in dtypes])


@cache
def pool(dtype, exhaustive_bits=8):
    """Every value of a narrow dtype. Of a wide one, the edges and a sample of all sizes."""
    held, random = numpy_dtype(dtype), seeded(dtype)
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.bits <= exhaustive_bits:
        return np.arange(2**dtype.bits).astype(f"u{held.itemsize}").view(held)
    count = 2 ** (exhaustive_bits - 1) if exhaustive_bits < 16 else 4096
    patterns = np.frombuffer(random.bytes(count * held.itemsize), held)
    if dtype.is_integer:
        shifts = random.integers(8 * held.itemsize - dtype.bits, 8 * held.itemsize, count)
        return np.concatenate([edge_values(dtype), patterns >> shifts.astype(held)])
    moderate = random.normal(size=count) * 2.0 ** random.integers(-12, 14, count)
    return np.concatenate([edge_values(dtype), patterns, moderate.astype(held)])


def as_f64(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def same(a, b):
    """Which elements have the same bits, NaN payloads aside."""
    assert a.dtype == b.dtype
    bits = f"u{a.itemsize}"
    equal = a.view(bits) == b.view(bits)
    return equal if equal.all() else equal | np.isnan(as_f64(a)) & np.isnan(as_f64(b))


def outcome(array, source, target, mode, reading):
    """The results, and which of them are undefined, with every known disagreement put in."""
    undefined = np.zeros(array.shape, bool)
    if reading == "specification" and source is target and mode.saturates_fp8 and source.is_float:
        array, source = as_f64(array), DType.F64
    if source.is_float and target.is_integer:
        exact, whole = as_f64(array), ValueSet.of(target)
        with np.errstate(invalid="ignore"):
            rounded = np.rint(exact) if mode.rounds_to_integer else np.trunc(exact)
            if reading == "runtime" and target.bits == 4 and not mode.rounds_to_integer:
                rounded = np.trunc(exact + np.copysign(0.5, exact))
                exact = rounded
        undefined = np.isnan(exact)
        if not mode.clamps_to_integer:
            undefined |= (rounded < whole.low) | (rounded >= float(whole.high + 1))
        return convert(np.where(undefined, 0, exact), DType.F64, target, mode), undefined
    if reading == "specification":
        result = convert(array, source, target, replace(mode, may_round_twice=False)).copy()
        if target is DType.F4E2M1:
            result[np.isnan(as_f64(array))] = 6
        return result, undefined
    result = convert(array, source, target, mode).copy()
    if mode.may_round_twice and source.is_float and source.bits == 8 and target is DType.BOOL:
        result = array.view(np.uint8) != 0
    if mode.may_round_twice and source is not target and target.is_float and target.bits == 8:
        with np.errstate(all="ignore"):
            seen = array.astype(np.float32)
        if mode.saturates_fp8 and target in FNUZ:
            result[np.isinf(seen)] = math.nan
        elif not mode.saturates_fp8 and target is DType.F8E4M3FN:
            result = convert(seen, DType.F32, target, ONNX_SATURATING_CAST)
        elif not mode.saturates_fp8 and target is DType.F8E5M2:
            result[(abs(seen) >= 61440) & (abs(seen) < 65536)] = math.nan
    return result, undefined


class Elements:
    """An array, with the properties of each element worked out from its binary digits."""

    def __init__(self, array):
        self.array = array
        self.numbers = array.tolist()
        self.approximate = as_f64(array)
        self.digits, self.quanta = np.array([_precision(x) for x in self.numbers]).T

    def within(self, values):
        """Which elements are members."""
        x = self.approximate
        exact = self.array if self.array.dtype.kind in "iu" else x
        low, high = values.low, values.high
        if exact is not x and values.has_finite:
            low, high = math.ceil(low), math.floor(high)
        found = (exact >= low) & (exact <= high)
        found &= (self.digits <= values.digits) & (self.quanta >= values.quantum)
        for special, matches in (
            (Special.NAN, np.isnan(x)),
            (Special.POSITIVE_INFINITY, x == math.inf),
            (Special.NEGATIVE_INFINITY, x == -math.inf),
            (Special.NEGATIVE_ZERO, (x == 0) & np.signbit(x)),
        ):
            found[matches] = special in values.specials
        return found


def _precision(number):
    if not number or not math.isfinite(number):
        return 0, 9999
    numerator, denominator = abs(number).as_integer_ratio()
    binary = f"{numerator:b}"
    significant = binary.rstrip("0")
    return len(significant), len(binary) - len(significant) - (denominator.bit_length() - 1)


@cache
def elements(dtype, exhaustive_bits=8):
    return Elements(pool(dtype, exhaustive_bits))


def random_set(dtype, random):
    """A set that is not empty, often with its bounds and precision at some dtype's edge."""
    edges = edge_values(dtype)
    if random.random() < 0.6:
        limit = 2.0 ** random.choice([1, 3, 4, 7, 8, 9, 15, 16, 24, 31, 32])
        edges = edges[~(abs(as_f64(edges)) > limit)]
    values = ValueSet.of_array(random.choice(edges, random.integers(1, 5)), dtype)
    if random.random() < 0.4:
        values |= ValueSet.of(dtype).within(values.low, values.high)
    if random.random() < 0.3:
        values = values.including(Special(int(random.integers(16))) & ValueSet.of(dtype).specials)
    return values


@cache
def trial_sets(dtype, count, exhaustive_bits=8):
    """The whole dtype and random subsets, each with the mask of its members in the pool."""
    random = seeded(dtype)
    sets = [ValueSet.of(dtype), *(random_set(dtype, random) for _ in range(count))]
    return [(values, elements(dtype, exhaustive_bits).within(values)) for values in sets]
