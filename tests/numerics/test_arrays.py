import numpy as np
import pytest

from egraph.numerics.arrays import BLOCK, blockwise, in_row_order, rounded_to_f16

F16, F32 = np.dtype(np.float16), np.dtype(np.float32)


def assert_as_numpy(array, dtype):
    with np.errstate(all="ignore"):
        found, expected = in_row_order(array, dtype), array.astype(dtype)
    assert found.flags.c_contiguous
    assert (found.dtype, found.shape) == (dtype, array.shape)
    # Whether a NaN is made quiet depends on the processor.
    numbers = ~np.isnan(expected)
    assert np.isnan(found[~numbers]).all()
    assert found[numbers].tobytes() == expected[numbers].tobytes()


def test_every_f16_widens_as_in_numpy():
    assert_as_numpy(np.arange(1 << 16, dtype=np.uint16).view(F16).reshape(64, -1).T, F32)


def test_each_tie_and_its_neighbours_narrow_as_in_numpy():
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    assert_as_numpy(np.stack([ties - 1, ties, ties + 1]).view(F32).T, F16)


def test_each_tie_and_its_neighbours_round_as_in_numpy():
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    x = np.stack([ties - 1, ties, ties + 1]).view(F32).T
    with np.errstate(all="ignore"):
        found, expected = rounded_to_f16(x), x.astype(F16).astype(F32)
    assert (np.isnan(found) == np.isnan(x)).all()
    held = np.isfinite(expected) | np.isinf(x)
    assert found[held].tobytes() == expected[held].tobytes()


@pytest.mark.slow
def test_every_f32_in_the_range_of_f16_narrows_as_in_numpy():
    for exponent in range(127 - 26, 127 + 17):
        assert_as_numpy((np.arange(1 << 23, dtype=np.uint32) + (exponent << 23)).view(F32), F16)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, BLOCK - 1), (BLOCK + 1, 3)])
def test_blocks_add_up_to_the_whole(shape):
    x = np.random.default_rng(0).random(shape[::-1], F32).T
    y = np.random.default_rng(1).random(shape[1:], F32)
    np.testing.assert_array_equal(blockwise(np.subtract, F32, x, y), x - y, strict=True)
