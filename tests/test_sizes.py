import pytest

import egraph
from egraph.ir import DType, Graph, Value
from egraph.ir.sizes import Sizes
from tests.verification.models import model


def guesses(*dims, bounds=None, **given):
    sizes = Sizes([Graph([Value("x", DType.F32, dims)], [], [])], given, bounds=bounds)
    sizes.of(dims)
    return sizes.guessed


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        (["batch", "num_channels", "n", "n//16"], {"batch": 1, "num_channels": 3, "n": 128}),
        (["batch", "m", "floor((n - 400)/320) + 1"], {"batch": 1, "m": 128, "n": 512}),
        (["batch*(h//200)*(w//200)", "h//200", "w//200"], {"batch": 1, "h": 256, "w": 256}),
        (["(h//200)*(w//200)"], {"h": 256, "w": 256}),
        (["total - past"], {"total": 256, "past": 128}),
        (["batch - 1"], {"batch": 2}),
    ],
)
def test_a_guess_grows_until_no_tensor_is_empty(dims, expected):
    assert guesses(*dims) == expected


@pytest.mark.parametrize("dims", [["n - n"], ["Min(0, n)"], ["n//200", "150 - n"]])
def test_a_guess_stays_if_no_size_fills_every_tensor(dims):
    assert guesses(*dims) == {"n": 128}


def test_a_given_size_never_grows():
    assert guesses("past*new", "n//200", past=0, n=8) == {"new": 128}


def test_a_guess_stays_inside_its_bounds():
    bounds = {"batch": (2, 4), "seq": (1, 63), "n": (1, 300)}
    assert guesses("batch", "seq", "n//280", bounds=bounds) == {"batch": 2, "seq": 63, "n": 300}


@pytest.mark.parametrize("name", ["seq", "seq + 1"])
def test_a_given_size_outside_its_bounds_is_refused(name):
    with pytest.raises(egraph.InputError, match=r"--dim makes the size .* --range promises 1:63"):
        guesses("seq", "seq + 1", bounds={name: (1, 63)}, seq=64)


def test_every_guessed_name_can_be_set():
    body = "s = Add(x, z) t = Compress<axis=0>(s, keep) y = Neg(t)"
    proto = model("(float[?,4] x, float[?,4] z, bool[n] keep) => (float[?,4] y)", body)
    guessed = egraph.optimize(proto, "any").summary().guessed_sizes
    assert guessed == {"x.0": 128, "z.0": 128, "n": 128, "?": 128}
    small = egraph.optimize(proto, "any", dims=dict.fromkeys(guessed, 2))
    assert not small.summary().guessed_sizes
    assert small.cost == egraph.optimize(proto, "any", dims={"*.0": 2, "?": 2}).cost
    assert small.cost < egraph.optimize(proto, "any").cost


def test_costs_do_not_rest_on_empty_tensors():
    signature = '(float[1,1,n] x) => (float[1,1,"n//400"] y)'
    proto = model(signature, "y = MaxPool<kernel_shape=[400], strides=[400]>(x)")
    cost = egraph.optimize(proto, "any").cost
    assert cost == egraph.optimize(proto, "any", dims={"n": 512}).cost
    assert cost > egraph.optimize(proto, "any", dims={"n": 128}).cost
