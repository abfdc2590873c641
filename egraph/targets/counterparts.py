"""The op that does a kind's work in each dialect, so that its rows judge other formats' ops too."""

from egraph.ir import Op, Role, Signature
from egraph.targets.rows import data_dtypes

_ONNX = """
    abs:Abs add:Add argmax:ArgMax argmin:ArgMin avg_pool:AveragePool bitwise_and:BitwiseAnd
    bitwise_not:BitwiseNot bitwise_or:BitwiseOr bitwise_xor:BitwiseXor cast:Cast ceil:Ceil
    clamp:Clip concat:Concat conv:Conv cos:Cos cosh:Cosh cumsum:CumSum div:Div equal:Equal erf:Erf
    exp:Exp expand:Expand floor:Floor fmod:Mod gather:Gather gather_elements:GatherElements
    gather_nd:GatherND gelu:Gelu gemm:Gemm greater:Greater greater_equal:GreaterOrEqual
    identity:Identity is_inf:IsInf is_nan:IsNaN leaky_relu:LeakyRelu less:Less
    less_equal:LessOrEqual log:Log log_softmax:LogSoftmax logical_and:And logical_not:Not
    logical_or:Or logical_xor:Xor matmul:MatMul max_pool:MaxPool maximum:Max minimum:Min mod:Mod
    mul:Mul neg:Neg nonzero:NonZero normalize:LayerNormalization not_equal:Equal pad:Pad pow:Pow
    prelu:PRelu range:Range reciprocal:Reciprocal reduce_max:ReduceMax reduce_mean:ReduceMean
    reduce_min:ReduceMin reduce_prod:ReduceProd reduce_sum:ReduceSum relu:Relu reshape:Reshape
    resize:Resize reverse:Slice round:Round rsqrt:Sqrt scatter:ScatterElements
    scatter_add:ScatterElements select:Where sigmoid:Sigmoid sign:Sign sin:Sin sinh:Sinh slice:Slice
    softmax:Softmax split:Split sqrt:Sqrt sub:Sub tanh:Tanh tile:Tile top_k:TopK
    transpose:Transpose triangle:Trilu
"""
_TOSA = """
    abs add argmax argmin:argmax arithmetic_shift_right:arithmetic_right_shift avg_pool:avg_pool2d
    bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil clamp concat conv:conv2d cos
    div:intdiv div:reciprocal equal erf exp expand:tile floor gather gather_elements:gather
    gather_nd:gather gemm:matmul greater greater_equal identity less:greater
    less_equal:greater_equal log logical_and logical_not logical_or logical_xor matmul
    max_pool:max_pool2d maximum minimum mul neg:negate not_equal:equal pad pow reciprocal reduce_all
    reduce_any reduce_max reduce_min reduce_prod:reduce_product reduce_sum relu:clamp reshape resize
    reverse rsqrt scatter select shift_left:logical_left_shift shift_right:logical_right_shift
    sigmoid sin slice split:slice sqrt:pow sub tanh tile transpose
"""
PAIRS = [
    (kind, dialect, name or kind)
    for dialect, table in (("onnx", _ONNX), ("tosa", _TOSA))
    for kind, _, name in (entry.partition(":") for entry in table.split())
]


def counterparts(op: Op) -> list[str]:
    """The ops of other dialects that stand for `op`, named as in a row."""
    return [
        f"{dialect}.{name}"
        for kind, dialect, name in PAIRS
        if kind == op.kind.name and dialect != op.dialect
    ]


def data_signature(op: Op, signature: Signature) -> Signature:
    """The data dtypes of `signature` alone, where a counterpart of `op` has them."""
    if op.kind.role is Role.CAST:
        return Signature(signature.operands[:1], signature.results[:1])
    data = next(iter(data_dtypes(op, signature)), None)
    operands = (None, data) if op.kind.name == "select" else (data,)
    # Truth values and indices have a dtype that each format fixes in its own way.
    results = () if op.kind.role is Role.COMPARISON else signature.results[:1]
    return Signature(operands, results)
