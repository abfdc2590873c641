import numpy as np
import pytest

from egraph.ir import DType, Value
from egraph.numerics import memo
from egraph.numerics.memo import Memo, loaded, remembered

SQUARE = np.arange(128 * 128, dtype=np.float32).reshape(128, 128)


@pytest.fixture
def copy():
    """A remembered function that counts its calls."""

    def counted(array):
        call.count += 1
        return array.copy()

    def call(array):
        return remembered(counted, array)

    call.count = 0
    with Memo().active():
        yield call


def test_equal_bits_share_a_call(copy):
    assert copy(SQUARE) is copy(SQUARE.copy())
    assert copy.count == 1


def test_nothing_else_does(copy):
    signed = SQUARE.copy()
    signed[0, 0] = -0.0
    views = SQUARE.T, SQUARE[::-1], SQUARE.view(np.int32), SQUARE.reshape(64, -1), SQUARE[:, ::2]
    for array in (SQUARE, signed, *views, np.broadcast_to(SQUARE[0], SQUARE.shape)):
        found = copy(array)
        assert (found.dtype, found.shape) == (array.dtype, array.shape)
        assert found.tobytes() == array.tobytes()


def test_a_new_array_in_the_place_of_an_old_one_is_read_anew(copy):
    assert [copy(SQUARE + n)[0, 0] for n in range(20)] == [*range(20)]


@pytest.mark.parametrize(("room", "calls"), [(1 << 20, 0), (0, 1)])
def test_only_work_on_constants_outlasts_later_work(copy, monkeypatch, room, calls):
    monkeypatch.setattr(memo, "_GENERATION_BYTES", 1)
    monkeypatch.setattr(memo, "_CONSTANT_BYTES", room)
    first, second = (Value("w", DType.F32, SQUARE.shape, SQUARE.copy) for _ in range(2))
    copy(loaded(first).T)
    for n in range(10):
        copy(SQUARE + n)
    copy.count = 0
    copy(loaded(second).T)
    assert copy.count == calls
    copy(SQUARE + 1)
    assert copy.count == calls + 1
