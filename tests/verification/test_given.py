import ml_dtypes
import numpy as np
import pytest

from egraph.errors import InputError
from egraph.verification import Outcome, verify
from tests.verification.models import chain, model

SIGNATURE = "(bfloat16[n] x) => (bool[n] y)"
# They differ on one number, which no generated input holds.
NEEDLE = model(SIGNATURE, "c = Cast<to=16>(k) y = Equal(x, c)", "float k = {7.0e-20}")
HAYSTACK = model(SIGNATURE, "y = Less(x, x)")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("name", ["x", "arr_0"])
def test_a_file_finds_what_generated_inputs_miss(tmp_path, name, dtype):
    np.savez(tmp_path / "in.npz", **{name: np.array([1, 7e-20], dtype), "label": 3})
    assert verify(NEEDLE, HAYSTACK)
    verification = verify(NEEDLE, HAYSTACK, inputs=tmp_path / "in.npz")
    assert verification.outputs[0].trial == "the given inputs"
    assert verification.notes == ["Given arrays that name no input: label."]


def test_given_arrays_set_the_sizes_of_the_other_inputs():
    proto = model("(float[n] a, float[n] b) => (float[n] y)", "y = Add(a, b)")
    verification = verify(proto, proto, inputs={"a": np.ones(3)})
    assert verification
    assert not verification.dropped_trials


def test_given_inputs_that_cannot_run_are_not_verified():
    proto = chain("float", "int32", shape="[1]")
    assert verify(proto, proto, inputs={"x": [np.inf]}).outcome is Outcome.NOT_VERIFIED


def test_only_the_given_inputs_run_on_request():
    pair = chain("float", "float16", "float", shape="[n]"), chain("float", "float", shape="[n]")
    verification = verify(*pair, inputs={"x": [0.5, 3]}, only_inputs=True)
    assert (verification.outcome, verification.trials) == (Outcome.SAME_BITS, 1)
    assert not verify(*pair, inputs={"x": [0.5, 3]})
    assert not verify(*pair, inputs={"x": [0.1, 3]}, only_inputs=True)


def test_only_inputs_needs_an_array_for_each_input_without_a_default():
    proto = model("(float a, float b, float c) => (float y)", "y = Sum(a, b, c)", "float c = {1}")
    assert verify(proto, proto, inputs={"a": 1, "b": 2}, only_inputs=True)
    with pytest.raises(InputError, match="no array for input b"):
        verify(proto, proto, inputs={"a": 1}, only_inputs=True)
    with pytest.raises(InputError, match="--inputs"):
        verify(proto, proto, only_inputs=True)


def test_strings_must_be_given():
    proto = model("(string[1] x) => (string[1] y)", "y = StringConcat(x, x)")
    assert "--inputs" in verify(proto, proto).reason
    assert verify(proto, proto, inputs={"x": ["a"]})
    after = model("(string[1] x) => (string[1] y)", "y = Identity(x)")
    assert verify(proto, after, inputs={"x": ["a"]}).outcome is Outcome.DIFFERENT


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": [1, 2]}, "The inputs are: x"),
        ({"x": [1, 2, 3]}, "has shape"),
        ({"x": [1.5, 2]}, "cannot hold"),
        ({"x": [300, 2]}, "cannot hold"),
        ({"x": ["a", "b"]}, "cannot hold"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, message):
    proto = chain("int8", "float", shape="[2]")
    with pytest.raises(InputError, match=message):
        verify(proto, proto, inputs=arrays)


@pytest.mark.parametrize("content", [None, b"", b"x = 1", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_archive_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "in.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"in\.npz"):
        verify(NEEDLE, NEEDLE, inputs=tmp_path / "in.npz")
