"""Sample calls of each op in the table, on real tensors."""

from functools import cache
from itertools import product
from operator import getitem
from types import SimpleNamespace

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_map_only

from egraph.formats.torch.calls import val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.promotion import promote
from egraph.formats.torch.reader import Reader
from egraph.formats.torch.table import _ROWS
from egraph.formats.torch.tensors import FLOATS, INTEGERS, TORCH_DTYPES, to_tensor
from egraph.ir import DType
from egraph.numerics.analysis import analyse
from egraph.numerics.samples import edge_values
from egraph.numerics.values import ValueSet

DTYPES = sorted(FLOATS | INTEGERS | {DType.BOOL}, key=list(DType).index)
DIALECT = Dialect.of("TRAINING", fx.Graph())
#: Odd sizes, so that a row, a column and the whole each have a vector body and a scalar tail.
ROWS, COLUMNS = 67, 71
MATRIX = (ROWS, COLUMNS)
IMAGE, VOLUME, SERIES = (2, 19, 9, 11), (2, 19, 5, 6, 7), (2, 19, 71)


def indices(limit, *shape):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(0))


#: The arguments of each op, where `t(*shape)` draws data. An op that is absent takes a matrix for
#: each operand, or a single number for its second.
_ARGUMENTS = {
    "sum mean amax amin logsumexp var std": lambda t: [(t(), [0]), (t(), [1]), (t(), [0, 1])],
    "linalg_vector_norm": lambda t: [(t(), 2, [0]), (t(), 1, [1]), (t(),)],
    """prod cumsum softmax _safe_softmax log_softmax argmax argmin max.dim min.dim all any
    unbind unsqueeze""": lambda t: [(t(), 0), (t(), 1)],
    "_softmax _log_softmax": lambda t: [(t(), 0, False), (t(), 1, False)],
    "pow": lambda t: [(t(), t()), (1.5, t()), *[(t(), n) for n in (2, 3, 0.5, -0.5, -1, -2, 1.3)]],
    "add sub": lambda t: [(t(), t()), (t(), 3), (t(), 0.1), (t(), t(), {"alpha": 3})],
    "div": lambda t: [
        (t(), other, {"rounding_mode": mode})
        for other, mode in product((t(), 3, 0.1), (None, "trunc", "floor"))
    ],
    "square": lambda t: [(t(),)],
    "gelu": lambda t: [(t(),), (t(), {"approximate": "tanh"})],
    "leaky_relu": lambda t: [(t(), 0.1)],
    "clamp clip": lambda t: [(t(), t(), t()), (t(), 0, 3), (t(), -0.1, 1.3)],
    "clamp_min clamp_max": lambda t: [(t(), t()), (t(), 0), (t(), 0.1)],
    "hardtanh": lambda t: [(t(), 0, 3), (t(), -0.1, 1.3)],
    "relu6": lambda t: [(t(),)],
    "where.self": lambda t: [(indices(2, *MATRIX) > 0, t(), t())],
    "where.ScalarSelf": lambda t: [(indices(2, *MATRIX) > 0, 1, t())],
    "where.ScalarOther": lambda t: [(indices(2, *MATRIX) > 0, t(), 1)],
    "masked_fill.Scalar": lambda t: [(t(), indices(2, *MATRIX) > 0, 1)],
    "cat concat concatenate stack": lambda t: [([t(), t()], 1)],
    "to _to_copy": lambda t: [(t(), {"dtype": TORCH_DTYPES[dtype]}) for dtype in DTYPES],
    "type_as view_as reshape_as expand_as": lambda t: [(t(), t())],
    "view.default view_copy.default _unsafe_view reshape": lambda t: [(t(), [ROWS, COLUMNS, 1])],
    "unflatten": lambda t: [(t(), 0, [1, ROWS])],
    "permute flip": lambda t: [(t(), [1, 0])],
    "transpose swapaxes swapdims movedim moveaxis select": lambda t: [(t(), 0, 1)],
    "slice narrow.default unfold": lambda t: [(t(), 1, 2, 5)],
    "split chunk repeat_interleave.self_int topk": lambda t: [(t(), 3)],
    "split_with_sizes": lambda t: [(t(), [3, ROWS - 3])],
    "repeat tile": lambda t: [(t(), [2, 2])],
    "expand broadcast_to": lambda t: [(t(), [2, *MATRIX])],
    "roll": lambda t: [(t(), [3], [1])],
    "pixel_shuffle pixel_unshuffle": lambda t: [(t(2, 4, 6, 6), 2)],
    "reflection_pad1d replication_pad1d": lambda t: [(t(*SERIES), [1] * 2)],
    "reflection_pad2d replication_pad2d": lambda t: [(t(*IMAGE), [1] * 4)],
    "reflection_pad3d replication_pad3d": lambda t: [(t(*VOLUME), [1] * 6)],
    "constant_pad_nd": lambda t: [(t(), [1, 2], 1), (t(), [1, 2], 0.1)],
    "pad": lambda t: [(t(), [1, 2]), (t(), [1, 2], "reflect")],
    "max_pool1d avg_pool1d adaptive_avg_pool1d": lambda t: [(t(*SERIES), [3])],
    """max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d
    _adaptive_avg_pool2d""": lambda t: [(t(*IMAGE), [3, 3])],
    """max_pool3d max_pool3d_with_indices avg_pool3d adaptive_avg_pool3d
    _adaptive_avg_pool3d""": lambda t: [(t(*VOLUME), [3, 3, 3])],
    """upsample_nearest2d.vec upsample_bilinear2d.vec upsample_bicubic2d.vec""": lambda t: [
        (t(*IMAGE), [13, 17], None),
        (t(*IMAGE), [13, 17], False, None),
        (t(*IMAGE), [67, 71], False, None),
    ],
    "glu": lambda t: [(t(ROWS, 2 * COLUMNS),)],
    "sym_size.int": lambda t: [(t(), 0)],
    "dropout": lambda t: [(t(), 0.5, False)],
    "full": lambda t: [([3], 0.1, {"dtype": t().dtype})],
    "zeros ones": lambda t: [([3], {"dtype": t().dtype})],
    "scalar_tensor": lambda t: [(0.1, {"dtype": t().dtype})],
    "arange": lambda t: [(3, 120, 7, {"dtype": t().dtype})],
    "full_like": lambda t: [(t(), 0.1)],
    "zeros_like ones_like": lambda t: [(t(),)],
    "new_full": lambda t: [(t(), [3], 0.1)],
    "new_zeros new_ones": lambda t: [(t(), [3])],
    "index_select": lambda t: [(t(), 1, indices(COLUMNS, 9))],
    "embedding": lambda t: [(t(), indices(ROWS, 9))],
    "gather": lambda t: [(t(), 1, indices(COLUMNS, *MATRIX))],
    "index.Tensor": lambda t: [(t(), [indices(ROWS, 9)])],
    "select_scatter": lambda t: [(t(), t(COLUMNS), 0, 1)],
    "scatter.src scatter_add": lambda t: [(t(), 1, indices(COLUMNS, *MATRIX), t())],
    "index_copy": lambda t: [(t(), 0, torch.arange(ROWS).flip(0), t())],
    "index_add": lambda t: [(t(), 0, indices(9, ROWS), t())],
    "matmul mm.default": lambda t: [(t(), t(COLUMNS, 35)), (t(1, COLUMNS), t(COLUMNS, 35))],
    "bmm.default": lambda t: [(t(*SERIES), t(2, COLUMNS, 35))],
    "baddbmm.default": lambda t: [(t(2, 19, 35), t(*SERIES), t(2, COLUMNS, 35))],
    "addmm.default": lambda t: [(t(35), t(), t(COLUMNS, 35))],
    "linear": lambda t: [(t(), t(35, COLUMNS), t(35))],
    "einsum": lambda t: [("ij,kj->ik", [t(), t()])],
    "scaled_dot_product_attention": lambda t: [(t(*IMAGE), t(*IMAGE), t(*IMAGE))],
    "layer_norm native_layer_norm": lambda t: [(t(), [COLUMNS], t(COLUMNS), t(COLUMNS), 1e-5)],
    "rms_norm": lambda t: [(t(), [COLUMNS], t(COLUMNS)), (t(), [COLUMNS], t(COLUMNS), 1e-5)],
    "group_norm": lambda t: [(t(*IMAGE), 1, t(19), t(19))],
    "native_group_norm": lambda t: [(t(*IMAGE), t(19), t(19), 2, 19, 99, 1, 1e-5)],
    "batch_norm": lambda t: [(t(*IMAGE), *[t(19) for _ in range(4)], False, 0.1, 1e-5, False)],
    "instance_norm": lambda t: [(t(*IMAGE), t(19), t(19), None, None, True, 0.1, 1e-5, False)],
    "_native_batch_norm_legit_no_training": lambda t: [
        (t(*IMAGE), *[t(19) for _ in range(4)], 0.1, 1e-5)
    ],
    "conv1d conv_transpose1d": lambda t: [(t(*SERIES), t(19, 19, 3))],
    "conv2d conv_transpose2d": lambda t: [(t(*IMAGE), t(19, 19, 3, 3))],
    "conv3d conv_transpose3d": lambda t: [(t(*VOLUME), t(19, 19, 2, 2, 2))],
    "convolution": lambda t: [
        (t(*IMAGE), t(5, 19, 3, 3), t(5), [1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    ],
}
ARGUMENTS = {name: given for names, given in _ARGUMENTS.items() for name in names.split()}
#: ExecuTorch's own ops have no eager kernels here.
OPS = [name for name in _ROWS if not name.startswith(("tosa.", "dim_order_ops."))]


@cache
def _pool(dtype, with_edges):
    random = np.random.default_rng(0)
    noise = torch.tensor(random.normal(0, 3 if dtype.is_float else 40, 1 << 13))
    plain = (noise if dtype.is_float else noise.long()).to(TORCH_DTYPES[dtype])
    if not with_edges:
        return plain
    edges = to_tensor(edge_values(dtype), dtype)
    # The zeros, NaN and the infinities must meet each other often.
    common = torch.cat([edges[:3], edges[-4:]])
    return torch.cat([plain[: len(edges)], edges, common.repeat(len(edges) // 7)])


def calls(name, dtype, source, *, with_edges=False, thin=()):
    """The node and value sets of each call in `dtype` that runs, on values of `source`.

    The sizes in `thin` become 1.
    """
    generator, pool = torch.Generator().manual_seed(0), _pool(source, with_edges)
    drawn = []

    def t(*shape):
        shape = [1 if size in thin else size for size in shape or MATRIX]
        picks = torch.randint(len(pool), shape, generator=generator)
        drawn.append(pool[picks].to(TORCH_DTYPES[dtype]))
        return drawn[-1]

    if name in ARGUMENTS:
        forms = ARGUMENTS[name](t)
    else:
        first, *others = [t() for _ in _ROWS[name].slots]
        forms = [(first, *others), *[(first, other) for other in (3, 0.1, t(1)) if others]]
    for form in forms:
        args, kwargs = (form[:-1], form[-1]) if isinstance(form[-1], dict) else (form, {})
        packet, _, overload = name.partition(".")
        try:
            overload = overload or torch._C._jit_resolve_packet(f"aten::{packet}", *args, **kwargs)
            target = getattr(getattr(torch.ops.aten, packet), overload)
            result = target(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError, ValueError):
            continue
        graph = _read(target, args, kwargs, result)
        given = {
            value: ValueSet.of(source)
            for value in graph.inputs
            if any(val(value.source) is tensor for tensor in drawn)
        }
        yield graph.nodes[-1], analyse([graph], given, lambda _: True)


def _read(target, args, kwargs, result):
    """The graph of one call. Each `val` in it is a real tensor."""
    graph = fx.Graph()

    def holding(node, tensor):
        node.meta["val"] = tensor
        return node

    args = tree_map_only(torch.Tensor, lambda x: holding(graph.placeholder("x"), x), args)
    call = holding(graph.call_function(target, args, kwargs), result)
    if isinstance(result, tuple | list):
        items = enumerate(result[:1] if "norm" in str(target) else result)
        call = [holding(graph.call_function(getitem, (call, at)), item) for at, item in items]
    graph.output(call)
    promote(graph, DIALECT.targets["cast"])
    return Reader().read(SimpleNamespace(graph=graph))
