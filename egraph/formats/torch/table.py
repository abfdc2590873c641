"""The ATen ops that castopt understands: the kind of each, and which arguments are its operands.

A row names an op with all its overloads and its `_copy` form, or one overload. Operands are named
as in the op's schema and listed in the catalogue's order. They are data, unless `name:` marks one
whose dtype must stay or `name:I` an index that may be i32 or i64. `name=0` gives the value of one
that some overloads imply.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from torch import fx

from egraph.formats.torch.calls import op_name
from egraph.ir import KINDS, Kind, Role, Trait


class Slot(NamedTuple):
    argument: str
    variable: str
    implied: int | None


class Row(NamedTuple):
    kind: Kind
    slots: tuple[Slot, ...]
    #: Whether the op first converts all its data operands to one dtype.
    promotes: bool


# Each entry is `op`, if that is also the name of its kind, or `kind:op,op`.
_PROMOTING = {
    "self": """
        reciprocal sqrt rsqrt exp log sin cos sinh cosh tanh erf sigmoid logical_not
        float_function:exp2,expm1,log2,log10,log1p,tan,asin,acos,atan,asinh,acosh,atanh,erfc,erfinv
        reduce_sum:sum reduce_prod:prod reduce_mean:mean cumsum
        softmax:softmax,_softmax,_safe_softmax log_softmax:log_softmax,_log_softmax
    """,
    "self other": """
        add sub:sub,subtract mul:mul,multiply div:div,divide,true_divide floor_div:floor_divide
        mod:remainder fmod copysign float_function:atan2
        maximum:maximum,max.other minimum:minimum,min.other
        equal:eq not_equal:ne less:lt,less less_equal:le,less_equal
        greater:gt,greater greater_equal:ge,greater_equal
        bitwise_and:bitwise_and,__and__ bitwise_or:bitwise_or,__or__ bitwise_xor:bitwise_xor,__xor__
        logical_and logical_or logical_xor
        shift_left:bitwise_left_shift,__lshift__
        arithmetic_shift_right:bitwise_right_shift,__rshift__
    """,
    "other self": "sub:rsub",
    "self exponent": "pow",
    "self self": "mul:square",
    "self min max": "clamp:clamp,clip,clamp_min,clamp_max",
    "condition: self other": "select:where.self,where.ScalarSelf,where.ScalarOther",
    "tensors": "concat:cat,concat,concatenate rearrange:stack",
}
_OTHERS = {
    "self": """
        cast:to,type_as,_to_copy,dim_order_ops._to_dim_order_copy
        identity:clone,alias,lift_fresh,dim_order_ops._clone_dim_order
        reshape:view.default,view_copy.default,_unsafe_view,reshape,view_as,reshape_as
        reshape:flatten,unflatten,squeeze,unsqueeze
        transpose:permute,transpose,t,swapaxes,swapdims,numpy_T,mT,movedim,moveaxis
        slice:slice,select,narrow.default split:split,split_with_sizes,chunk
        reverse:flip tile:repeat,tile expand:expand,expand_as,broadcast_to
        rearrange:contiguous,detach,unbind,roll,diagonal,unfold,pixel_shuffle,pixel_unshuffle
        rearrange:repeat_interleave.self_int,reflection_pad1d,reflection_pad2d,reflection_pad3d
        rearrange:replication_pad1d,replication_pad2d,replication_pad3d
        abs neg:neg,negative relu sign floor ceil round:round.default bitwise_not
        reduce_max:amax,max.default,max.dim reduce_min:amin,min.default,min.dim argmax argmin
        reduce_all:all reduce_any:any is_nan:isnan is_inf:isinf top_k:topk triangle:triu,tril
        max_pool:max_pool1d,max_pool2d,max_pool3d,max_pool2d_with_indices,max_pool3d_with_indices
        avg_pool:avg_pool1d,avg_pool2d,avg_pool3d,adaptive_avg_pool1d,adaptive_avg_pool2d
        avg_pool:adaptive_avg_pool3d,_adaptive_avg_pool2d,_adaptive_avg_pool3d
        gelu leaky_relu float_function:silu,mish,elu,selu,celu,softplus,hardswish,hardsigmoid
        float_kernel:glu,var,std,logsumexp,linalg_vector_norm
        size:sym_size.int,sym_numel
    """,
    "input": """
        identity:dropout
        resize:upsample_nearest2d.vec,upsample_bilinear2d.vec,upsample_bicubic2d.vec
    """,
    "": """
        fill:full,zeros,ones,scalar_tensor,full_like,zeros_like,ones_like
        fill:new_full,new_zeros,new_ones
    """,
    "start=0 end step=1": "range:arange",
    "self value=0": "pad:constant_pad_nd,pad",
    "self min_val=0 max_val=6": "clamp:hardtanh,relu6",
    "mask: value self": "select:masked_fill.Scalar",
    "self index:I": "gather:index_select",
    "weight indices:I": "gather:embedding",
    "self index:": "gather_elements:gather",
    "self indices:": "gather_nd:index.Tensor",
    "self src": "rearrange:slice_scatter,select_scatter",
    "self index: src": "scatter:scatter.src scatter_add",
    "self index: source": "scatter:index_copy scatter_add:index_add",
    "self weight": "prelu:_prelu_kernel",
    "self other": "matmul",
    "self mat2": "matmul:mm.default,bmm.default",
    "input weight bias": """
        gemm:linear normalize:layer_norm,native_layer_norm,group_norm,native_group_norm,rms_norm
        conv:convolution,conv1d,conv2d,conv3d,conv_transpose1d,conv_transpose2d,conv_transpose3d
    """,
    "mat1 mat2 self": "gemm:addmm.default",
    "batch1 batch2 self": "gemm:baddbmm.default",
    "input weight bias running_mean running_var": """
        normalize:batch_norm,instance_norm,_native_batch_norm_legit_no_training
    """,
    "tensors": "fused_contraction:einsum",
    "query key value attn_mask": "fused_contraction:scaled_dot_product_attention",
    # ExecuTorch's Arm backend lowers to these ops of its own.
    "input1": """
        concat:tosa.CONCAT reshape:tosa.RESHAPE reverse:tosa.REVERSE slice:tosa.SLICE
        tile:tosa.TILE transpose:tosa.TRANSPOSE
    """,
    "input1 value": "pad:tosa.PAD",
}

#: The float arithmetic that is one IEEE 754 operation on each element, in every loop of its kernel.
_ONE_OPERATION = {"add", "sub", "mul", "div", "reciprocal", "copysign", "leaky_relu", "prelu"}


@cache
def float_kind(kind: Kind, *, is_scaled: bool) -> Kind:
    """The kind with the traits that eager mode's float kernels have, with an `alpha` or without."""
    if kind.role is not Role.ARITHMETIC or (kind.name in _ONE_OPERATION and not is_scaled):
        return kind
    # The vector loop and the scalar loop round differently, and an element's place in memory
    # decides which of them it meets.
    return replace(kind, traits=kind.traits & ~(Trait.ELEMENTWISE | Trait.CORRECTLY_ROUNDED))


def _slot(text: str) -> Slot:
    text, _, implied = text.partition("=")
    argument, colon, variable = text.partition(":")
    return Slot(argument, variable if colon else "T", int(implied) if implied else None)


_ROWS = {
    name: Row(KINDS[kind], tuple(map(_slot, operands.split())), table is _PROMOTING)
    for table in (_PROMOTING, _OTHERS)
    for operands, entries in table.items()
    for kind, _, names in (entry.partition(":") for entry in entries.split())
    for name in (names or kind).split(",")
}
#: By kind, the op that the table lists first.
FIRST_NAMES = {row.kind.name: name for name, row in reversed(_ROWS.items())}


def row_of(node: fx.Node) -> Row | None:
    # Python's own `operator.add` and the like, on sizes, have no overload in their names.
    if node.op != "call_function" or "." not in (name := op_name(node.target)):
        return None
    return row_named(name)


def row_named(name: str) -> Row | None:
    packet = name.rpartition(".")[0]
    return _ROWS.get(name) or _ROWS.get(packet) or _ROWS.get(packet.removesuffix("_copy"))
