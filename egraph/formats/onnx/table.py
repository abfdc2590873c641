"""The catalogue kind of each ONNX op. An op that is not listed is opaque.

A row is a claim about every use of the op; `attributes.py` picks another kind where a node's
attributes call for one. A name that ends in `~` does not have its kind's plain meaning.
"""

from typing import NamedTuple

# The kinds whose one op has their own name, as `reduce_max` has `ReduceMax`.
_NAMESAKES = """identity slice gather transpose concat tile expand relu abs neg sign floor ceil
    round reduce_max reduce_min equal less greater is_inf sub mul div sqrt reciprocal bitwise_and
    bitwise_or bitwise_xor bitwise_not pow exp log sin cos sinh cosh tanh erf sigmoid gelu
    reduce_prod softmax log_softmax gemm shape size"""

# The catalogue says all that there is to say about these kinds. A new node gets the first op.
_WRITABLE = {
    **{kind: kind.title().replace("_", "") for kind in _NAMESAKES.split()},
    "cast": "Cast CastLike",
    "reshape": "Reshape Squeeze Unsqueeze Flatten",
    "select": "Where",
    # These two add zeros, so their results are not all elements of their operands.
    "pad": "Pad CenterCropPad",
    "maximum": "Max",
    "minimum": "Min",
    "clamp": "Clip",
    "fill": "ConstantOfShape",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "is_nan": "IsNaN",
    "argmax": "ArgMax",
    "argmin": "ArgMin",
    "add": "Add Sum",
    "fmod": "Mod",
    "mod": "Mod",
    "prelu": "PRelu",
    "reduce_sum": "ReduceSum ReduceSumSquare~",
    "cumsum": "CumSum CumProd~",
    # Unlike a sum, these are not modular on integers.
    "reduce_mean": "ReduceMean ReduceL1~ ReduceL2~ ReduceLogSum~ ReduceLogSumExp~",
    "matmul": "MatMul Einsum~",
    "quantize": "QuantizeLinear",
    "dequantize": "DequantizeLinear",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "logical_not": "Not",
    "shift_right": "BitShift",
    "shift_left": "BitShift",
}

_STANDARD = {
    **_WRITABLE,
    "gather_elements": "GatherElements",
    "gather_nd": "GatherND",
    "split": "Split",
    "scatter": "Scatter ScatterElements ScatterND",
    "rearrange": "Compress DepthToSpace SpaceToDepth ReverseSequence TensorScatter OneHot",
    "max_pool": "MaxPool GlobalMaxPool",
    "top_k": "TopK Unique~",
    "triangle": "Trilu",
    "eye": "EyeLike",
    "nonzero": "NonZero",
    "leaky_relu": "LeakyRelu",
    "float_function": """Acos Acosh Asin Asinh Atan Atanh Tan Celu Elu Selu Expm1 Log1p HardSigmoid
        HardSwish Mish Swish Softplus Softsign Shrink ThresholdedRelu Mean""",
    "avg_pool": "AveragePool GlobalAveragePool LpPool~ GlobalLpPool~",
    "normalize": """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization
        LpNormalization LRN MeanVarianceNormalization RMSNormalization
        SimplifiedLayerNormalization""",
    "conv": "Conv ConvTranspose~",
    "fused_contraction": """Attention LinearAttention GRU LSTM RNN DeformConv CausalConvWithState
        GroupedMatMul QLinearMatMul""",
    "range": "Range",
    "resize": "Resize Upsample",
    "float_kernel": """AffineGrid GridSample RoiAlign MaxRoiPool MaxUnpool Col2Im Det DFT STFT
        Hardmax LogCumSumExp NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss RotaryEmbedding
        GeGLU SwiGLU BlackmanWindow HammingWindow HannWindow MelWeightMatrix""",
    "fixed_kernel": """BitCast Pack Unpack DequantizePacked ConvInteger MatMulInteger QLinearConv
        DynamicQuantizeLinear NonMaxSuppression ImageDecoder RegexFullMatch StringConcat
        StringNormalizer StringSplit TfIdfVectorizer""",
    "random": """Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike""",
}

_CONTRIB = {
    "reshape": "ExpandDims",
    "gather_nd": "GatherND",
    "rearrange": "UnfoldTensor",
    "triangle": "Trilu",
    "gelu": "Gelu",
    "float_function": "QuickGelu",
    "normalize": """SkipLayerNormalization SkipSimplifiedLayerNormalization EmbedLayerNormalization
        GroupNorm SkipGroupNorm GatedRMSNorm BranchwiseRMSNorm BiasSoftmax""",
    "fused_contraction": """Attention MultiHeadAttention GroupQueryAttention DecoderAttention
        LongformerAttention PackedAttention PackedMultiHeadAttention LinearAttention GatedDeltaNet
        AttnLSTM FusedConv NhwcConv NhwcFusedConv ConvTransposeWithDynamicPads CausalConvWithState
        FusedGemm GemmFastGelu FusedMatMul FusedMatMulActivation TransposeMatMul MatMulNBits
        MatMulBnb4 MoE QMoE CDist""",
    "quantize": "QuantizeLinear",
    "dequantize": "DequantizeLinear",
    # A fused bias must lie along the last axis, so the ops that take one are not elementwise.
    "float_kernel": """FastGelu BiasGelu BiasAdd BiasSplitGelu SwiGLU GatedAdd RotaryEmbedding
        MRotaryEmbedding GemmaRotaryEmbedding GatherBlockQuantized RelativePositionBias
        GatedRelativePositionBias LinearAttentionGate GridSample CropAndResize Inverse Rfft Irfft
        ComplexMul ComplexMulConj""",
    "fixed_kernel": """DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulIntegerToFloat QAttention
        QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv
        QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax
        QLinearWhere MurmurHash3""",
}


_CLASSICAL = {
    "float_kernel": """Binarizer Imputer LinearClassifier LinearRegressor Normalizer Scaler
        SVMClassifier SVMRegressor TreeEnsemble""",
    "rearrange": "ArrayFeatureExtractor",
}


class Row(NamedTuple):
    kind: str
    is_plain: bool = True


#: By the name that an `Op` has.
ROWS = {
    prefix + name.removesuffix("~"): Row(kind, not name.endswith("~"))
    for prefix, table in (
        ("", _STANDARD),
        ("com.microsoft.", _CONTRIB),
        ("ai.onnx.ml.", _CLASSICAL),
    )
    for kind, names in table.items()
    for name in names.split()
}

#: The op for a new node of each kind.
NEW_OPS = {kind: names.split()[0] for kind, names in _WRITABLE.items()}


class DTypeAttribute(NamedTuple):
    name: str
    #: The result whose dtype it gives.
    result: int = 0
    #: The operand whose dtype holds when the attribute is absent.
    default_operand: int | None = None


DTYPE_ATTRIBUTES = {
    name: attribute
    for names, attribute in (
        ("Cast BitCast", DTypeAttribute("to")),
        ("RandomNormal RandomUniform Multinomial", DTypeAttribute("dtype")),
        ("Bernoulli EyeLike RandomNormalLike RandomUniformLike", DTypeAttribute("dtype", 0, 0)),
        ("BlackmanWindow HammingWindow HannWindow", DTypeAttribute("output_datatype")),
        ("MelWeightMatrix", DTypeAttribute("output_datatype")),
        ("DequantizeLinear", DTypeAttribute("output_dtype", 0, 1)),
        ("QuantizeLinear", DTypeAttribute("output_dtype", 0, 2)),
        ("LayerNormalization SimplifiedLayerNormalization", DTypeAttribute("stash_type", 1)),
    )
    for name in names.split()
}
