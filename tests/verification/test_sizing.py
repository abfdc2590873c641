import numpy as np
import pytest
from onnx import numpy_helper

from egraph.errors import InputError
from egraph.verification import Outcome, verify
from tests.verification.models import model


def vit(weight, shape="[batch,channels,height,width]", patches=196):
    """With no patch, the class token alone is broadcast over the positions, so it still runs."""
    proto = model(
        f"(float{shape} x) => (float[?,?,?] y)",
        """c = Conv<strides=[16, 16]>(x, w)
        p = Reshape(c, flat)
        t = Concat<axis=2>(token, p)
        y = Add(t, positions)""",
        "int64[3] flat = {1, 1, -1}, float[1,1,1] token = {1}",
    )
    arrays = {"w": np.full((1, 3, 16, 16), weight), "positions": np.arange(patches + 1)}
    for name, array in arrays.items():
        proto.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    return proto


def tail(start, op="Neg", shape="[n]"):
    """Only the elements from `start` on meet `op`."""
    return model(
        f"(float{shape} x) => (float[?] y)",
        f"t = Slice(x, start, end) u = {op}(t) y = Concat<axis=0>(x, u)",
        f"int64[1] start = {{{start}}}, int64[1] end = {{{2**40}}}",
    )


def test_sizes_grow_until_the_model_runs():
    proto = model("(float[n] x) => (float y)", "y = Gather(x, i)", "int64 i = {40}")
    verification = verify(proto, proto)
    assert verification
    assert verification.guessed_sizes == {"n": 64}
    assert not verify(proto, proto, dims={"n": 8})


def test_zeroed_patch_weights_are_caught():
    assert verify(vit(1), vit(1)).guessed_sizes["height"] == 224
    assert verify(vit(1), vit(0)).outcome is Outcome.DIFFERENT


@pytest.mark.parametrize("shape", ["[1,3,height,width]", "[1,?,?,?]"])
def test_a_tensor_that_no_guess_can_fill_is_not_verified(shape):
    pair = vit(1, shape, patches=9), vit(0, shape, patches=9)
    assert verify(*pair).outcome is Outcome.NOT_VERIFIED
    assert verify(*pair, inputs={"x": np.ones((1, 3, 48, 48))}).outcome is Outcome.DIFFERENT


@pytest.mark.parametrize(("start", "shape"), [(10, "[n]"), (5000, "[?]"), (1, "[batch]")])
def test_sizes_grow_until_no_tensor_is_empty(start, shape):
    assert verify(tail(start, "Neg", shape), tail(start, "Neg", shape))
    assert verify(tail(start, "Neg", shape), tail(start, "Abs", shape)).outcome is Outcome.DIFFERENT


def test_a_tensor_that_is_empty_at_every_size_is_no_obstacle():
    verification = verify(tail(2**40), tail(2**40))
    assert verification
    assert verification.guessed_sizes == {"n": 8}
    assert "Tensor t was empty at every size" in str(verification)


@pytest.mark.parametrize("options", [{"dims": {"past": 0}}, {"inputs": {"cache": np.ones(0)}}])
def test_a_cache_that_the_user_left_empty_is_no_obstacle(options):
    signature = "(float[past] cache, float[new] x) => (float[?] y, float[past] old)"
    proto = model(signature, "old = Neg(cache) y = Concat<axis=0>(old, x)")
    verification = verify(proto, proto, **options)
    assert verification
    assert verification.guessed_sizes == {"new": 8}


def test_sizes_that_empty_every_output_prove_nothing():
    assert verify(tail(0), tail(0, "Abs"), dims={"n": 0}).outcome is Outcome.NOT_VERIFIED


def test_sizes_stay_inside_their_ranges():
    whole = model("(float[?] x) => (float[?] y)", "y = Identity(x)")
    head = model(
        "(float[?] x) => (float[?] y)", "y = Slice(x, a, b)", "int64[1] a = {0}, int64[1] b = {5}"
    )
    assert verify(whole, head).outcome is Outcome.DIFFERENT
    verification = verify(whole, head, ranges={"x.0": (1, 5)})
    assert (verification.outcome, verification.guessed_sizes) == (Outcome.SAME_BITS, {"x.0": 5})
    for option, given in (("dims", {"x.0": 6}), ("inputs", {"x": np.ones(6, "f")})):
        with pytest.raises(InputError, match=r"makes the size 'x\.0' 6, but --range promises 1:5"):
            verify(whole, head, ranges={"x.0": (1, 5)}, **{option: given})
