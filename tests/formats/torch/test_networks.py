"""Whole networks, from export to eager mode."""

from functools import cache

import pytest
import torch

import egraph
from tests.formats.torch.models import NETWORKS, network
from tests.formats.torch.programs import (
    assert_same_bits,
    calls,
    casts,
    export,
    optimized,
    reloaded,
    run,
)

each_network = pytest.mark.parametrize("name", NETWORKS)
each_precision = pytest.mark.parametrize("precision", ["bf16", "autocast"])


@cache
def exported(name, precision):
    model, example = network(name, precision)
    return export(model, example), example, model(example)


@each_network
@each_precision
def test_same_bits_after_saving_and_loading(name, precision):
    program, example, expected = exported(name, precision)
    result = egraph.optimize(program, "any")
    assert result.optimal
    assert casts(result.model) <= casts(program)
    assert_same_bits(run(reloaded(result.model), example), expected)


@each_network
@each_precision
def test_legal_for_ascend(name, precision):
    program, example, expected = exported(name, precision)
    assert precision == "autocast" or not egraph.check(program, "ascend-910b").ok
    result = egraph.optimize(program, "ascend-910b").model
    assert egraph.check(result, "ascend-910b").ok
    unchecked = egraph.check(result, "ascend-910b").unchecked
    # Nothing hides from the target but the copy that gives a slice its strides back.
    opaque = {group.op.name for group in unchecked if group.op.kind.name == "opaque"}
    assert opaque <= {"empty_strided.default", "copy.default"}
    # A norm or a softmax that runs in f32 rounds once, where the bf16 kernel may round twice.
    torch.testing.assert_close(run(result, example), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_core_aten_stays_core_aten(name):
    program, example, _ = exported(name, "autocast")
    core = program.run_decompositions()
    result = egraph.optimize(core, "ascend-910b").model
    assert result.dialect == "ATEN"
    assert set(calls(result)) <= {*calls(core), "aten._to_copy.default", "aten.clone.default"}
    optimized(core, example)


def test_verify_runs_a_program_with_its_own_weights(tmp_path):
    program, _, _ = exported("resnet", "bf16")
    assert egraph.verify(program, egraph.optimize(program, "ascend-910b").model).passed

    model, example = network("resnet", "bf16")
    model.head[2].bias.data += 1
    assert not egraph.verify(program, export(model, example)).passed
