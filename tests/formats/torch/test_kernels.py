"""Eager mode gives the same bits for any two forms of an op that castopt may exchange."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
import torch
from torch import fx
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from egraph.formats.torch.calls import val
from egraph.formats.torch.strides import same_kernel
from egraph.formats.torch.tensors import TORCH_DTYPES, to_array, to_tensor
from egraph.formats.torch.writer import _feels_strides
from egraph.ir import DType, NotEvaluableError, Role
from egraph.ir.edit import in_dtype, version_of
from egraph.numerics import kernels
from egraph.numerics.kernels.settled import require_settled
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, variants
from egraph.rules.permuting import permuted
from tests.formats.torch.programs import BF16, F16, F64, export, noise, optimized, reloaded, run
from tests.formats.torch.samples import COLUMNS, DIALECT, DTYPES, OPS, ROWS, calls

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _one_thread():
    """Threads only wait for each other on tensors this small."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def operands_of(node):
    return [val(operand.given) for operand in node.source.operands]


def results_of(node, tensors):
    pairs = zip(node.source.operands, tensors, strict=True)
    operands = [x.item() if isinstance(read.given, torch.Tensor) else x for read, x in pairs]
    target, args, kwargs = DIALECT.emit(node, operands)
    results = zip(tree_leaves(target(*args, **kwargs)), node.results, strict=True)
    return [torch.as_tensor(result) for result, value in results if value]


def assert_agree(node, got, expected, form):
    for new, old in zip(got, expected, strict=True):
        agrees = new == old
        if old.is_floating_point():
            # A maximum of +0 and -0 may give either.
            if node.op.kind.name not in ("maximum", "minimum", "clamp"):
                agrees &= new.signbit() == old.signbit()
            agrees |= new.isnan() & old.isnan()
        assert new.dtype == old.dtype
        assert agrees.all(), f"{node.op} on {node.signature} differs {form}"


def converted(tensors, dtypes):
    return [x if d is None else x.to(d) for x, d in zip(tensors, dtypes, strict=True)]


def check_dtypes(node, sets):
    # A narrow float op that a target lacks means its f32 form, whatever eager mode gives.
    is_lacking = not (node.op.kind.role is Role.ARITHMETIC and node.result.dtype.is_float)
    tensors = operands_of(node)
    own = results_of(node, tensors)
    for signature, fidelity in variants(node, sets, DTYPES, is_lacking=is_lacking):
        if not node.op.admits(signature):
            continue
        values = (
            [value and in_dtype(value, dtype) for value, dtype in zip(*side, strict=True)]
            for side in ((node.operands, signature.operands), (node.results, signature.results))
        )
        operands = converted(tensors, map(TORCH_DTYPES.get, signature.operands))
        other = results_of(version_of(node, *values), operands)
        wide, narrow = (own, other) if fidelity is Fidelity.NARROWER else (other, own)
        assert_agree(node, converted(wide, [x.dtype for x in narrow]), narrow, f"on {signature}")


def check_folding(node):
    tensors = operands_of(node)
    arrays = [x if x is None else to_array(x) for x in tensors]
    with suppress(NotEvaluableError), np.errstate(all="ignore"):
        require_settled(node, arrays)
        if folded := kernels.run(node, arrays, settled=True):
            got = [to_tensor(a, v.dtype) for a, v in zip(folded, node.results, strict=True)]
            assert_agree(node, got, results_of(node, tensors), "when folded")


def layouts(x):
    """The same elements, laid out in other ways."""
    axes = [*reversed(range(x.dim()))]
    yield x.permute(axes).contiguous().permute(axes)
    yield x.movedim(1 % x.dim(), -1).contiguous().movedim(-1, 1 % x.dim())
    yield torch.stack([x, x], -1)[..., 0]
    yield torch.cat([x, x], -1)[..., : x.shape[-1]]
    yield torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape)
    for step in (1, 7, x.numel()) if 1 in x.shape else ():
        steps = [step if size == 1 else own for size, own in zip(x.shape, x.stride(), strict=True)]
        yield x.as_strided(x.shape, steps)


def check_layouts(node):
    tensors = operands_of(node)
    own = results_of(node, tensors)
    for at, (value, read) in enumerate(zip(node.operands, node.source.operands, strict=True)):
        if not isinstance(read.given, fx.Node) or not value.shape:
            continue
        for x in layouts(tensors[at]):
            if same_kernel(x, tensors[at]) or not _feels_strides(node, value, read.given):
                got = results_of(node, [*tensors[:at], x, *tensors[at + 1 :]])
                assert_agree(node, got, own, f"with strides {x.stride()} at {x.storage_offset()}")


def check_transpose(node):
    axes = tuple(reversed(range(len(node.result.shape))))
    if moved := permuted(node, axes, may_reorder_sums=False):
        changes, tensors = iter(moved.arrangements), operands_of(node)
        own = results_of(node, tensors)
        for at, x in enumerate(tensors):
            if x is not None and (change := next(changes)):
                tensors[at] = x.view(change.aligned or x.shape).permute(change[1]).contiguous()
        got = results_of(moved.node, tensors)
        assert_agree(node, got, [x.permute(axes) for x in own], "when transposed")


QUICK = [DType.I8, DType.I32, DType.BF16, DType.F32, DType.F64]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    "dtypes", [QUICK, pytest.param(DTYPES, marks=pytest.mark.slow)], ids=["quick", "all"]
)
def test_forms_that_may_be_exchanged_agree(name, dtypes):
    samples = 0
    for dtype, source, with_edges in product(dtypes, dtypes, (False, True)):
        if not ValueSet.of(source).fits(dtype):
            continue
        for node, sets in calls(name, dtype, source, with_edges=with_edges):
            samples += 1
            is_undefined = node.op.kind.role is Role.CAST and dtype.is_float and with_edges
            if node.op.kind.role is Role.OPAQUE or (is_undefined and node.result.dtype.is_integer):
                continue
            check_dtypes(node, sets)
            if source is dtype:
                check_folding(node)
                check_layouts(node)
                check_transpose(node)
    assert samples, "samples.py needs arguments for this op"
    floats = [DType.F32] if dtypes is QUICK else [dtype for dtype in dtypes if dtype.is_float]
    for dtype, size in product(floats, (2, 11, 19, 35, ROWS, COLUMNS)):
        for node, _ in calls(name, dtype, dtype, thin=(size,)):
            check_layouts(node)


def test_square_root_keeps_its_width():
    optimized(lambda x: x.double().sqrt().float(), noise(4099).abs())


def test_square_root_of_a_constant_is_left_to_eager_mode():
    constant = noise(1000).abs()
    optimized(lambda x: x * constant.sqrt(), torch.ones(1000))


def convolved(x):
    return functional.conv2d(x, x.flatten()[:45].view(5, 1, 3, 3))


RELAID = {
    "cloned slice": (lambda x: x[:, ::2].clone().sigmoid(), noise(67, 142)),
    "copied transposes": (
        lambda x: torch.permute_copy(functional.silu(torch.permute_copy(x, (1, 0))), (1, 0)),
        noise(67, 71),
    ),
    "cast before a slice": (lambda x: functional.elu(x.float()[:, :71]), noise(67, 200, dtype=F16)),
    "norm": (lambda x: torch.linalg.vector_norm(x[:, ::2].clone(), dim=1), noise(67, 142)),
    "logsumexp": (lambda x: x.t()[::2].clone().logsumexp(0), noise(67, 142)),
    "alpha": (lambda x: x[:, ::2].clone().add(x[:, :71], alpha=3), noise(67, 142, dtype=BF16)),
    "one channel": (lambda x: convolved(x.permute(0, 3, 1, 2)), noise(3, 21, 35, 1)),
    "one column": (
        lambda x: torch.group_norm(x.transpose(1, 3).clone(memory_format=torch.channels_last), 1),
        noise(3, 1, 35, 21),
    ),
    "aligned": (lambda x: functional.linear(x, x[1:].clone()), noise(67, 71, dtype=F64)),
    "misaligned": (lambda x: functional.linear(x.double()[:9], x.double()[1:]), noise(67, 71)),
    "repeated": (lambda x: x.atan2(ROW.expand(3, -1)), noise(3, 19)),
}
ROW = noise(19, seed=1)


@pytest.mark.parametrize(("function", "x"), RELAID.values(), ids=RELAID)
def test_kernel_meets_its_operands_as_they_were_laid_out(function, x):
    optimized(function, x)


def test_gaps_are_kept_at_any_size():
    def function(x):
        return x.float()[:, 1::2].sigmoid()

    sizes = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    x, other = noise(67, 142, dtype=F16), noise(40, 90, dtype=F16)
    result = optimized(export(function, x, dynamic_shapes=((sizes,),)), x)
    assert run(reloaded(result), other).equal(function(other))


def test_view_that_only_a_fake_tensor_allows_gets_a_copy():
    def function(x):
        return x[:, :, :-1].bfloat16().view(-1, 21) + 1

    x = noise(3, 1, 35, 21)
    optimized(export(function, x).run_decompositions(), x)
