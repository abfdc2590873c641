import math

import ml_dtypes
import numpy as np
import pytest

from egraph.errors import InputError
from egraph.ir import NUMERIC, DType
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.values import EMPTY, ValueSet
from tests.numerics.brute_force import elements, pool, seeded, trial_sets

INF, NAN = math.inf, math.nan
each_dtype = pytest.mark.parametrize("dtype", NUMERIC, ids=str)


def holds(dtype, number):
    """Whether NumPy stores the number unchanged."""
    if dtype.is_float:
        with np.errstate(all="ignore"):
            stored = np.array(float(number)).astype(numpy_dtype(dtype)).item()
        return repr(stored) == repr(float(number)) and (stored == number or number != number)
    if not math.isfinite(number) or number % 1 or repr(number) == "-0.0":
        return False
    if dtype is DType.BOOL:
        return number in (0, 1)
    half = 2 ** (dtype.bits - 1)
    return -half <= number < half if dtype.is_signed else 0 <= number < 2 * half


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMERIC if dtype.is_float], ids=str)
def test_float_formats_match_ml_dtypes(dtype):
    whole, info = ValueSet.of(dtype), ml_dtypes.finfo(numpy_dtype(dtype))
    assert (whole.low, whole.high) == (float(info.min), float(info.max))
    assert (whole.digits, 2.0**whole.quantum) == (info.nmant + 1, float(info.smallest_subnormal))


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMERIC if dtype.bits <= 16], ids=str)
def test_a_narrow_dtype_is_the_set_of_its_bit_patterns(dtype):
    assert ValueSet.of_array(pool(dtype, 16), dtype) == ValueSet.of(dtype)


@each_dtype
def test_a_dtype_has_exactly_the_numbers_that_numpy_stores(dtype):
    for number in [*pool(DType.F64).tolist(), *pool(DType.I64).tolist(), 2**64 - 1]:
        assert (number in ValueSet.of(dtype)) == holds(dtype, number), number


@each_dtype
def test_a_set_fits_the_dtypes_that_hold_all_its_members(dtype):
    for values, members in trial_sets(dtype, 8):
        numbers = pool(dtype)[members].tolist()
        assert values.fitting_dtypes == {other for other in NUMERIC if values.fits(other)}
        for holder in values.fitting_dtypes:
            assert all(holds(holder, number) for number in numbers[::7]), (values, holder)


@each_dtype
def test_an_array_fits_exactly_the_dtypes_that_hold_its_elements(dtype):
    random = seeded(dtype)
    for _, members in trial_sets(dtype, 8):
        array = random.choice(pool(dtype)[members], 40)
        values = ValueSet.of_array(array.reshape(5, 8).T, dtype)
        assert values == ValueSet.of_numbers(array.tolist())
        assert values.fitting_dtypes == {
            other for other in NUMERIC if all(holds(other, number) for number in array.tolist())
        }


def test_every_chunk_of_a_large_array_counts():
    array = np.zeros(200_000, np.float32)
    array[[70_000, -1]] = 0.75, -INF
    assert ValueSet.of_array(array, DType.F32) == ValueSet.of_numbers([0, 0.75, -INF])
    assert ValueSet.of_array(array[:0], DType.F32) == EMPTY


@each_dtype
def test_union_intersection_and_inclusion(dtype):
    trials, members_of = trial_sets(dtype, 8), elements(dtype).within
    for a, in_a in trials:
        for b, in_b in trials:
            assert members_of(a | b)[in_a | in_b].all()
            assert (members_of(a & b) == in_a & in_b).all()
            assert not a <= b or in_b[in_a].all()


@pytest.mark.parametrize(
    ("numbers", "holders", "others"),
    [
        ([0.0, -65504.0], "f16 i32", "bf16 i16"),
        ([0.0, -INF], "f16 f8e5m2", "f8e4m3fn i64"),
        ([0.0, -(2.0**128 - 2.0**120)], "bf16", "f16"),
        ([0.0, 1.0], "bool u4 f4e2m1", "string"),
        ([-0.0, 1.0], "f4e2m1", "bool i64 f8e4m3fnuz"),
        ([2**63 - 1], "i64 u64", "f64 i48"),
        ([-(2**24), 2**24, 2**24 - 1], "f32", "bf16"),
    ],
)
def test_masks_and_indices(numbers, holders, others):
    values = ValueSet.of_numbers(numbers)
    assert all(values.fits(DType.parse(name)) for name in holders.split())
    assert not any(values.fits(DType.parse(name)) for name in others.split())


@pytest.mark.parametrize(
    ("dtype", "low", "high", "members", "others"),
    [
        (DType.F32, -0.1, 0.1, [np.float32(0.1).item(), -0.0], [NAN, 0.125]),
        (DType.F16, 0.1, 0.1, [np.float16(0.1).item()], [0, 0.125]),
        (DType.F16, 1e-30, 1, [0, 1], [-1]),
        (DType.F16, 0, 65505, [65504], [INF]),
        (DType.F16, 0, 1e6, [65504, INF], [-INF, NAN]),
        (DType.F32, -INF, INF, [-INF, INF], [NAN]),
        (DType.F32, INF, INF, [INF], [0, -INF]),
        (DType.F64, 0, 10**400, [1e308, INF], [-1]),
        (DType.F8E4M3FN, -1000, 1, [-448], [NAN, 2]),
        (DType.I64, 0.5, 2**63 - 2, [1, 2**63 - 2], [0, 2**63 - 1]),
        (DType.U8, -INF, 1e30, [0, 255], [-1, 256]),
        (DType.BOOL, 1, 5, [1], [0]),
    ],
)
def test_between(dtype, low, high, members, others):
    values = ValueSet.between(dtype, low, high)
    assert values.fits(dtype)
    assert all(number in values for number in members)
    assert not any(number in values for number in others)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (DType.F32, 1, 0),
        (DType.F32, NAN, 1),
        (DType.I8, 0, NAN),
        (DType.I8, 0.25, 0.75),
        (DType.U8, -5, -1),
        (DType.I64, INF, INF),
        (DType.F16, 1e6, 2e6),
        (DType.STRING, 0, 1),
    ],
)
def test_between_refuses_a_range_without_values(dtype, low, high):
    with pytest.raises(InputError, match="range"):
        ValueSet.between(dtype, low, high)
