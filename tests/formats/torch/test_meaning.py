"""Ops keep their bits when they change dtype, whatever scalars and options they take."""

import pytest
import torch
from torch.nn import functional

import egraph
from egraph import formats
from egraph.formats.torch.tensors import to_array, to_tensor
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.torch.programs import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I32,
    assert_same_bits,
    calls,
    casts,
    export,
    kinds,
    noise,
    optimized,
    run,
    target_without,
)

SCALARS = {
    "add rounds its number": lambda x: x + 0.1,
    "rsub rounds its number": lambda x: 1.3 - x,
    "mul does not round its number": lambda x: x * 0.1,
    "mul by an exact number": lambda x: x * 0.5,
    "div does not round its number": lambda x: x / 1.3,
    "floor division by a number": lambda x: x // 0.3,
    "truncating division by a number": lambda x: torch.div(x, 0.3, rounding_mode="trunc"),
    "remainder": lambda x: x % 1.3,
    "fmod": lambda x: x.fmod(1.3),
    "clamp": lambda x: x.clamp(-0.1, 1.3),
    "clamp from above": lambda x: x.clamp_max(1.3),
    "relu6": functional.relu6,
    "leaky relu": lambda x: functional.leaky_relu(x, 0.1),
    "prelu": lambda x: functional.prelu(x.t(), x[:, 0]).t(),
    "masked fill": lambda x: x.masked_fill(x > 0.1, 1.3),
    "where": lambda x: torch.where(x > 0, x, -0.0),
    "maximum and its index": lambda x: x.max(1),
    "triangle": lambda x: x.triu(1),
}


@pytest.mark.parametrize("function", SCALARS.values(), ids=SCALARS)
def test_widened_op_takes_its_number_as_eager_mode_does(function):
    x = noise(8, 33, dtype=BF16)
    assert casts(optimized(function, x, target="ascend-910b")) >= 2


def test_widened_comparison_rounds_its_number():
    target = target_without("equal", "bf16")
    x = torch.tensor([0.1, 0.2], dtype=BF16)
    assert run(optimized(lambda x: x == 0.1, x, target=target), x).tolist() == [True, False]


@pytest.mark.parametrize("compare", [torch.lt, torch.le, torch.gt, torch.ge, torch.eq, torch.ne])
@pytest.mark.parametrize("number", [300, -(2**24) - 1])
def test_i32_is_compared_with_a_number_in_halves(compare, number):
    x = torch.tensor([-(2**31), number - 1, number, number + 1, number + 2**16, 2**31 - 1]).to(I32)
    result = optimized(lambda x: compare(x, number), x, target="TOSA-1.0+FP")
    assert run(result, x).equal(compare(torch.tensor([-1, -1, 0, 1, 1, 1]), 0))


PROMOTIONS = {
    "mixed floats": (lambda x, y: x + y, noise(40, dtype=F16), noise(40, dtype=BF16, seed=1)),
    "integer and float": (lambda x, y: x * y, noise(40, dtype=F16), torch.full((40,), 2049)),
    "0-d addend": (lambda x, y: x + y, noise(40, dtype=BF16), torch.tensor(0.1)),
    "0-d factor": (lambda x, y: x * y, noise(40, dtype=BF16), torch.tensor(0.1, dtype=F64)),
    "0-d first factor": (lambda x, y: y * x, noise(40, dtype=BF16), torch.tensor(0.1)),
    "one-element factor": (lambda x, y: x * y, noise(40, dtype=F16), torch.tensor([2049])),
    "0-d comparison": (lambda x, y: x == y, torch.tensor([0.1], dtype=F16), torch.tensor(0.1)),
    "true division": (lambda x, y: x / y, noise(40, dtype=I32), torch.full((40,), 3, dtype=I32)),
    "concat": (lambda x, y: torch.cat([x, y]), noise(4, dtype=I8), noise(4, dtype=BF16)),
    "float number": (lambda x, y: (x > 0.5) & (x * 0.5 < y), noise(40, dtype=I32), noise(40)),
    "sum of bytes": (lambda x, y: x.sum() + y, torch.full((9,), 99, dtype=I8), torch.tensor(1)),
    "dtype argument": (lambda x, y: x.softmax(0, dtype=F32) + y, noise(9, dtype=BF16), noise(9)),
    "in place": (lambda x, y: x.neg().add_(y), noise(40, dtype=BF16), noise(40, seed=1)),
}


@pytest.mark.parametrize(("function", "x", "y"), PROMOTIONS.values(), ids=PROMOTIONS)
def test_promotion_becomes_explicit(function, x, y):
    program = export(function, x, y)
    assert casts(program) > 0
    # The pair of casts is there to be removed, so that the whole program is written anew.
    optimized(lambda x, y: function(x, y.clone().clone()), x, y, target="ascend-910b")


EVALUATED = SCALARS | {
    "alpha": lambda x: torch.add(x, x.flip(0), alpha=2),
    "sign of NaN": lambda x: (x / 0 * 0).sign(),
    "pad that crops": lambda x: functional.pad(x, (2, -1, -3, 1), value=0.1),
    "reflecting pad": lambda x: functional.pad(x, (2, 1), mode="reflect"),
    "moved axes": lambda x: x.view(2, 4, 33).movedim(0, -1).mT[1:, ::2].repeat(2, 1, 1),
    "split": lambda x: x.split([3, 30], -1)[1].amax((0, -1), keepdim=True),
    "stack": lambda x: torch.stack(x.unbind(0)[:2], 1),
    "number out of range": lambda x: x.sign().to(I8) * 44 == 300,
    "bool sum": lambda x: (x > 0) + (x > 1),
    "fill and range": lambda x: torch.full_like(x, 0.1) * torch.arange(3, 69, 2),
}


@pytest.mark.parametrize("function", EVALUATED.values(), ids=EVALUATED)
def test_graph_means_what_eager_mode_computes(function):
    x = noise(8, 33, dtype=BF16)
    program = formats.read(export(function, x))
    graph = program.graphs[0]
    arrays = evaluate_graph(graph, [to_array(x)], [], program)
    got = [
        to_tensor(array, value.dtype) for array, value in zip(arrays, graph.outputs, strict=True)
    ]
    assert_same_bits(got, function(x))


def test_casts_cancel_through_layout_ops_and_a_pad():
    def function(x):
        moved = functional.pad(x.float().permute(1, 0), (1, 2), value=0.5).flip(0)
        return moved.reshape(-1).half()

    assert casts(optimized(function, noise(3, 4, dtype=F16))) == 0


@pytest.mark.parametrize("fill", [0.1, -0.0, 1e6, float("nan")])
def test_fill_follows_its_tensor_through_a_rounding(fill):
    optimized(lambda x: functional.pad(x.float(), (9, 9), value=fill).half(), noise(4, dtype=F16))


def test_fill_keeps_the_rounding_of_its_own_dtype():
    def function(x):
        return functional.pad(x, (-3, 1), value=0.1).float()

    target = "TOSA-1.0+FP"
    optimized(function, noise(8, dtype=F16), target=target)
    optimized(lambda x: functional.pad(x, (1, 1), value=-3), noise(8, dtype=I8), target=target)


def test_pad_amounts_follow_a_transpose():
    def function(x):
        return (
            functional.pad(x.permute(2, 0, 1), (1, -2, 3, 0), value=2.0).permute(1, 2, 0).flatten()
        )

    assert "transpose" not in kinds(optimized(function, noise(3, 4, 5)))


def test_axes_follow_a_transpose():
    def function(x):
        y = x.permute(2, 0, 1)
        y = torch.cat([y[1:], y.flip(1)]).repeat(1, 2, 1).amax(1, keepdim=True)
        return y.permute(1, 2, 0).flatten()

    assert "transpose" not in kinds(optimized(function, noise(3, 4, 5)))


def test_floor_division_that_rounds_twice_is_refused():
    program = export(lambda x, y: x // y, noise(4, dtype=BF16), noise(4, dtype=BF16))
    with pytest.raises(egraph.NoLegalProgramError, match="floor_divide"):
        egraph.optimize(program, "ascend-910b")


def test_cast_to_another_memory_format_is_not_a_plain_cast():
    def function(x):
        return x.to(F32, memory_format=torch.channels_last).half()

    x = noise(2, 3, 4, 5, dtype=F16)
    assert run(optimized(function, x), x).is_contiguous(memory_format=torch.channels_last)


def test_cast_to_another_device_is_not_a_plain_cast():
    program = export(lambda x: x.to("meta", F32).half(), noise(2, dtype=F16))
    assert run(egraph.optimize(program).model, noise(2, dtype=F16)).is_meta


def test_random_draws_are_neither_merged_nor_reordered():
    def function(x):
        y = x.float().half()
        return functional.dropout(y) - functional.dropout(y) + torch.rand_like(y)

    x = noise(64, dtype=F16)
    result = egraph.optimize(export(function, x)).model
    assert calls(result).count("aten.dropout.default") == 2
    torch.manual_seed(0)
    expected = function(x)
    torch.manual_seed(0)
    assert_same_bits(run(result, x), expected)
