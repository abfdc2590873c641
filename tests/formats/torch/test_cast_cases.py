"""Casts that compilers have got wrong, with the values that are right in PyTorch."""

from functools import reduce

import pytest
import torch

import egraph
from tests.formats.torch.programs import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    casts,
    export,
    optimized,
    reloaded,
    run,
    target_without,
)

INF, BOOL = float("inf"), torch.bool

CHAINS = [
    ([F32, I32, BOOL], [-0.2, 0, 0.1], [False, False, False], 2),
    ([F32, I32, F32], [1.5], [1.0], 2),
    ([F32, BOOL, F32], [100], [1.0], 2),
    ([I32, BOOL, I16], [-2], [1], 2),
    ([F32, F16, F32], [1e-12, 123456.7], [0, INF], 2),
    ([F64, F32, F64], [16777217], [16777216], 2),
    ([F32, BF16, F32], [3.1415927], [3.140625], 2),
    ([F32, I32], [1.5, 2.5, -2.7], [1, 2, -2], 1),
    ([I32, I8], [300], [44], 1),
    ([I32, BF16], [16842753], [16777216], 1),
    ([I32, F32, BF16], [16842753], [16777216], 2),
    ([I32, F32, F16], [2049, 16842753], [2048, INF], 1),
    ([F16, F32, F16], [0.5], [0.5], 0),
    ([I32, I64, I32], [16777217], [16777217], 0),
]


def through(dtypes, x):
    return reduce(torch.Tensor.to, dtypes, x)


@pytest.mark.parametrize(("dtypes", "given", "right", "fewest"), CHAINS, ids=str)
def test_chain(dtypes, given, right, fewest):
    x = torch.tensor(given, dtype=dtypes[0])
    result = optimized(lambda x: through(dtypes[1:], x), x)
    assert (run(result, x).tolist(), casts(result)) == (right, fewest)


@pytest.mark.parametrize(
    ("dtypes", "given"),
    [
        ([BOOL, I8, I64], [True]),
        ([F32, I32], [1.5, 2.5, -2.7]),
        ([I32, BF16], [16842753]),
        ([F32, torch.float8_e4m3fn, F32], [1000, INF]),
        ([F32, torch.float8_e5m2, F32], [1e6, INF]),
    ],
    ids=str,
)
def test_constant_folds_to_what_eager_mode_gives(dtypes, given):
    constant = torch.tensor(given, dtype=dtypes[0])
    x = torch.zeros(len(given), dtype=dtypes[-1])
    optimized(lambda x: x + through(dtypes[1:], constant), x)


GRAPHS = {
    "fraction": (lambda x: x - x.int().float(), F32, [1.75], [0.75], 2),
    "negation": (lambda x: x.half().neg().float(), F32, [70000.5], [-INF], 2),
    "transpose": (lambda x: x.float().t().half(), F16, [[1, 2]], [[1], [2]], 0),
    "reshape": (lambda x: x.float().reshape(-1).half(), F16, [[1, 2]], [1, 2], 0),
    "where": (lambda x: torch.where(x > 0, x, 0), I32, [16777217], [16777217], 0),
    "pad": (lambda x: torch.nn.functional.pad(x, (1, 0), value=3), U8, [1], [3, 1], 0),
    "index": (lambda x: x.argmax() * 1000000000, F32, [0, 0, 0, 1], 3000000000, 0),
}


@pytest.mark.parametrize(
    ("function", "dtype", "given", "right", "most"), GRAPHS.values(), ids=GRAPHS
)
def test_graph(function, dtype, given, right, most):
    x = torch.tensor(given, dtype=dtype)
    result = optimized(function, x)
    assert run(result, x).tolist() == right
    assert casts(result) <= most


def test_a_float_range_is_not_narrowed_on_its_way_to_integers():
    x = torch.zeros(2, dtype=I32)
    result = optimized(lambda x: x + torch.arange(257.0, 260, 2).int(), x, target="ascend-910b")
    assert run(result, x).tolist() == [257, 259]


def test_an_i16_transpose_runs_in_a_float_that_holds_it():
    x = torch.tensor([[2049, 1], [2, 3]], dtype=I16)
    result = optimized(lambda x: x.t().flip(0), x, target="TOSA-1.0+FP")
    assert run(result, x).tolist() == [[1, 3], [2049, 2]]


def test_an_i32_transpose_moves_in_halves_that_floats_hold():
    x = torch.tensor([[16777217, -1], [-(2**31), 2**31 - 1]], dtype=I32)
    result = optimized(lambda x: x.t().flip(0), x, target="TOSA-1.0+FP")
    assert run(reloaded(result), x).tolist() == [[-1, 2**31 - 1], [16777217, -(2**31)]]


def test_an_f32_transpose_is_refused_without_floats():
    program = export(lambda x: x.t().flip(0), torch.tensor([[0.5, -2.7]]))
    with pytest.raises(egraph.NoLegalProgramError):
        egraph.optimize(program, "TOSA-1.0+INT")


def test_a_fill_that_is_promoted_follows_with_its_dtype_argument():
    def function(x):
        return x + torch.full((2,), 0.1, dtype=F16)

    result = optimized(function, torch.zeros(2), target=target_without("fill", "f16"))
    assert casts(result) == 0


def test_each_reader_of_a_weight_gets_its_own_dtype():
    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x), x + self.weight

    torch.manual_seed(0)
    model = Model(2, 2, dtype=BF16)
    result = optimized(model, torch.ones(2, 2, dtype=BF16), target="ascend-910b")
    assert result.state_dict["weight"] is model.weight
