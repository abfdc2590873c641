"""ExecuTorch's Edge dialect, and the pass inside its Arm backend."""

from importlib import import_module

import pytest
import torch
from torch.nn import functional

import egraph
from tests.formats.torch.models import NETWORKS, network
from tests.formats.torch.programs import (
    BF16,
    F16,
    I16,
    I32,
    assert_same_bits,
    casts,
    export,
    noise,
    optimized,
)

pytestmark = pytest.mark.executorch


@pytest.fixture
def arm():
    """Imported late, since a run that leaves these tests out has no ExecuTorch."""
    return import_module("tests.formats.torch.arm_backend")


def permute(x):
    return x.permute(1, 0)


@pytest.mark.parametrize(("dtype", "number"), [(I32, 16777217), (I16, 2049)])
def test_an_integer_survives_a_permute_where_the_stock_pass_rounds_it(arm, dtype, number):
    limits = torch.iinfo(dtype)
    x = torch.tensor([[number, -number, -1], [limits.min, limits.max, 0]], dtype=dtype)
    assert_same_bits(arm.run(permute, x).outputs, x.t())
    assert arm.run(permute, x, ours=False).outputs[0, 0] == number - 1


def test_a_run_of_layout_ops_shares_its_casts(arm):
    def function(x):
        moved = torch.cat([x.permute(1, 0).flip(0), x.view(3, 2)]).repeat(1, 2)
        return functional.pad(moved, (1, 0), value=16777217)

    x = torch.tensor([[16777217, -16777217, 1], [2**31 - 1, -(2**31), 0]], dtype=I32)
    outputs, count = arm.run(function, x)
    assert_same_bits(outputs, function(x))
    assert count == 4


def test_i16_is_joined_in_i32_without_the_int16_extension(arm):
    x = torch.tensor([[2049, 1]], dtype=I16)
    assert arm.lower_whole(lambda x: torch.cat([x, x]), x, spec="TOSA-1.0+INT").processed_bytes


def test_f32_is_refused_without_floats(arm):
    with pytest.raises(Exception, match="error occurred") as caught:
        arm.lower_whole(permute, torch.tensor([[0.5, -2.7], [1, 2]]), spec="TOSA-1.0+INT")
    assert isinstance(caught.value.__cause__, egraph.NoLegalProgramError)


@pytest.mark.parametrize("name", NETWORKS)
def test_float_networks_run_as_before_with_no_more_casts(arm, name):
    model, example = network(name)
    ours, stock = arm.run(model, example), arm.run(model, example, ours=False)
    assert_same_bits(ours.outputs, stock.outputs)
    torch.testing.assert_close(ours.outputs, model(example), rtol=1e-4, atol=1e-4)
    assert ours.casts <= stock.casts


def test_a_quantized_network_runs_as_before(arm):
    model, example = network("resnet")
    spec = "TOSA-1.0+INT"
    model = arm.quantized(model, example, spec)
    ours, stock = (arm.run(model, example, spec=spec, ours=ours) for ours in (True, False))
    assert_same_bits(ours.outputs, stock.outputs)
    assert ours.casts == stock.casts


def test_edge_programs_stay_in_their_dialect(arm):
    def function(x):
        moved = functional.pad(x.float().permute(1, 0), (1, 2), value=0.5).flip(0)
        return moved.reshape(-1).half(), x.float().half()

    x = noise(3, 4, dtype=F16)
    result = optimized(arm.to_edge(export(function, x)).exported_program(), x)
    assert (result.dialect, casts(result)) == ("EDGE", 0)


def test_an_edge_program_is_legalized_and_can_be_serialized(arm):
    x = noise(2, 3, 4, 4, dtype=BF16).contiguous(memory_format=torch.channels_last)
    manager = arm.to_edge(export(lambda x: (x + x) * x, x))
    result = optimized(manager.exported_program(), x, target="ascend-910b")
    assert casts(result) == 4
    assert type(manager)(result).to_executorch().buffer
