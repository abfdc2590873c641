"""Writes, shared memory and strides stay as the caller can observe them."""

import pytest
import torch

import egraph
from tests.formats.torch.programs import (
    BF16,
    F16,
    assert_same_bits,
    calls,
    casts,
    export,
    noise,
    optimized,
    run,
)


def round_trip(x):
    return x.float().half()


def write_to_a_copy(x):
    y = round_trip(x)
    y[0] = 7
    return x + 1, y + 1


def read_before_and_after(x):
    y = round_trip(x) + 1
    before = y * 2
    y.t()[0].add_(1)
    return before, y * 2


def write_to_one_of_two_equals(x):
    first, second = round_trip(x) * 2, round_trip(x) * 2
    view = first[1:]
    first.neg_()
    return view + 0, second


def write_to_a_piece(x):
    top, bottom = (round_trip(x) + 1).chunk(2)
    total = top + bottom
    top.zero_()
    return total, top + bottom


def write_through_dropout(x):
    y = round_trip(x) + 1
    torch.nn.functional.dropout(y, training=False).mul_(2)
    return y + 1


@pytest.mark.parametrize(
    "function",
    [
        write_to_a_copy,
        read_before_and_after,
        write_to_one_of_two_equals,
        write_to_a_piece,
        write_through_dropout,
    ],
)
def test_writes_reach_the_same_readers(function):
    optimized(function, noise(4, 3, dtype=F16))


def test_a_write_to_an_input_reaches_the_caller():
    def function(x):
        before = round_trip(x)
        x.add_(1)
        return before * 2

    x = noise(4, dtype=F16)
    for program in (export(function, x), export(function, x).run_decompositions()):
        given = x.clone()
        assert_same_bits(optimized(program, x).module()(given), x * 2)
        assert_same_bits(given, x + 1)


def test_a_reader_after_the_last_write_can_be_widened():
    def function(x):
        y = x.clone()
        y[0] = 1
        return y + y

    assert casts(optimized(function, noise(4, dtype=BF16), target="ascend-910b")) == 2


def test_running_statistics_are_still_updated():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.ReLU()).bfloat16()
    x = noise(4, 3, dtype=BF16)
    module = egraph.optimize(export(model, x), "ascend-910b").model.module()
    module(x)
    assert module.state_dict()["0.running_mean"].any()


def shares_memory(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def test_outputs_share_memory_only_where_they_did():
    def function(x):
        total = x + 1
        return x.t()[1:], round_trip(x).t()[1:], total, total.t(), round_trip(total)[1:]

    x = noise(3, 4, dtype=F16)
    result = optimized(function, x)
    view, copy, total, transposed, rounded = result.module()(x)
    assert casts(result) == 0
    assert shares_memory(view, x)
    assert shares_memory(total, transposed)
    assert not shares_memory(copy, x)
    assert not shares_memory(rounded, total)


def test_two_views_of_a_copy_keep_that_copy():
    def function(x):
        y = round_trip(x).clone()
        return y.t(), y[1:]

    x = noise(3, 4, dtype=F16)
    first, second = optimized(function, x).module()(x)
    assert shares_memory(first, second)
    assert not shares_memory(first, x)


def test_an_output_does_not_become_a_parameter():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(noise(3, dtype=F16))

        def forward(self):
            return round_trip(self.weight)

    model = Model()
    assert not shares_memory(run(optimized(model)), model.weight)


STRIDED = {
    "view of a slice": lambda x: round_trip(x[:, :5]).view(-1) + 1,
    "view of an expansion": lambda x: round_trip(x[0].expand(3, -1)).view(-1) + 1,
    "view of a copy": lambda x: round_trip(x.t()).contiguous().view(-1) + 1,
    "as_strided": lambda x: round_trip(x[1:, 2:]).as_strided((2, 2), (1, 3), 1) + 1,
    "other dtype": lambda x: round_trip(x[:, ::2]).view(torch.int32) + 1,
    "sum of a slice": lambda x: x.float()[:, :50].sum(),
    "output": lambda x: round_trip(x[:, :5]).t(),
    "transposed output": lambda x: (round_trip(x).t() + 1).t(),
}


@pytest.mark.parametrize("function", STRIDED.values(), ids=STRIDED)
def test_strides_are_kept_where_they_show(function):
    x = noise(40, 100, dtype=F16) ** 3
    assert run(optimized(function, x), x).stride() == function(x).stride()


def test_core_aten_copies_before_a_view_that_strides_rule_out():
    x = noise(4, 6, dtype=F16)
    result = optimized(export(STRIDED["view of a slice"], x).run_decompositions(), x)
    assert casts(result) == 0
    assert "aten.reshape.default" not in calls(result)
