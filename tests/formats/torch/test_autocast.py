import torch
from torch.nn import functional

from tests.formats.torch.models import Autocast
from tests.formats.torch.programs import (
    BF16,
    F16,
    Function,
    assert_same_bits,
    calls,
    casts,
    noise,
    optimized,
    reloaded,
    run,
)


def regions(program):
    return calls(program).count("wrap_with_autocast")


def test_an_operand_is_cast_once_for_all_its_readers():
    model = Autocast(Function(lambda x, w: (x @ w, x @ w.t())))
    result = optimized(model, noise(4, 4), noise(4, 4, seed=1))
    assert (regions(result), casts(result)) == (0, 2)


def test_nested_regions_keep_their_own_settings():
    def function(x):
        with torch.autocast("cpu", F16):
            half = x @ x
        with torch.autocast("cpu", enabled=False):
            full = x @ x
        return half, full, x @ x @ x

    x = noise(4, 4)
    result = optimized(Autocast(Function(function)), x)
    assert regions(result) == 0
    assert [y.dtype for y in run(result, x)] == [F16, torch.float32, BF16]


def test_ops_that_autocast_widens_and_composite_ops():
    def function(x):
        product = torch.einsum("ij,jk->ik", x, x)
        return functional.mse_loss(product, x), torch.cat([product, x]), product.prod()

    assert regions(optimized(Autocast(Function(function)), noise(4, 4))) == 0


def test_an_op_that_casts_between_its_steps_keeps_a_region_of_its_own():
    model = Autocast(Function(lambda x: torch.einsum("ijl,jk->ik", x, x[0]) + x[0] @ x[0]))
    x = noise(4, 4, 4)
    result = optimized(model, x, target="ascend-910b")
    assert regions(result) == 1
    assert_same_bits(run(reloaded(result), x), model(x))


def test_autocast_inside_a_region_without_gradients():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu", BF16):
            return x @ x + 1

    x = noise(4, 4).requires_grad_()
    result = optimized(function, x, target="ascend-910b")
    assert (calls(result)[0], casts(result)) == ("wrap_with_set_grad_enabled", 3)
    assert not run(result, x).requires_grad
