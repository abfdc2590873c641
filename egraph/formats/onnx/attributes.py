"""Reads a node's catalogue attributes, and the kind that its own attributes give it."""

import numpy as np

from egraph.formats.onnx.protos import CODES, dtype_of_code
from egraph.formats.onnx.reading import Reading
from egraph.formats.onnx.table import DTYPE_ATTRIBUTES
from egraph.ir import DType
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.dtypes import ONNX_CAST, ONNX_SATURATING_CAST

FP8 = (DType.F8E4M3FN, DType.F8E5M2, DType.F8E4M3FNUZ, DType.F8E5M2FNUZ)

_LARGEST_F32 = float(np.finfo(np.float32).max)
_LARGEST_INDICES = (2**31 - 1, 2**63 - 1)
# A maximum is a selection. It is not modular, as a sum and a product are.
_SCATTER_KINDS = {
    "none": "scatter",
    "add": "scatter_add",
    "mul": "scatter_add",
    "max": "reduce_max",
    "min": "reduce_min",
}


def read_attributes(node: Reading) -> None:
    match node.name:
        case _ if node.kind == "cast":
            _cast(node)
        case _ if node.kind.startswith("reduce_"):
            _reduce(node)
        case _ if node.kind in QDQ_KINDS:
            _quantization(node)
        case name if node.kind == "random" and name in DTYPE_ATTRIBUTES:
            node.lift("dtype")
        case "Transpose":
            _transpose(node)
        case "Slice":
            _slice(node)
        case "Pad":
            _pad(node)
        case "Dropout":
            _dropout(node)
        case "Reshape":
            shape = node.integers("shape", 1)
            if shape is not None and (0 not in shape or node.get("allowzero")):
                node.lift("allowzero", 1, shape=shape)
        case "Concat" | "Split" | "Gather":
            node.lift_axis(0)
        case "Tile" if (repeats := node.integers("repeats", 1)) is not None:
            node.lift(1, repeats=repeats)
        case "ScatterElements" | "ScatterND":
            reduction = node.get("reduction", b"none").decode()
            node.kind = _SCATTER_KINDS.get(reduction, "float_kernel")
            node.not_plain_if(reduction not in ("none", "add"))
        case "Resize" | "Upsample" if node.get("mode", b"nearest") == b"nearest":
            # This one extrapolates.
            if node.get("coordinate_transformation_mode") != b"tf_crop_and_resize":
                node.kind = "rearrange"
        case "ArgMax" | "ArgMin":
            node.lift_axis(0)
            node.lift("keepdims", keepdims=bool(node.get("keepdims", 1)))
            node.not_plain_if(node.get("select_last_index"))
        # Before opset 13 they span every axis from `axis` on.
        case "Softmax" | "LogSoftmax" if node.version >= 13:
            node.lift_axis(-1)
        case "CumSum" | "CumProd":
            if axes := node.axes(node.integers("axis", 1)):
                node.lift(1, axis=axes[0])
            node.not_plain_if(node.get("exclusive") or node.get("reverse"))
        case "Clip" if node.version < 11:
            low, high = node.get("min", -_LARGEST_F32), node.get("max", _LARGEST_F32)
            node.lift(low=node.rounded(low), high=node.rounded(high))
        case "ConstantOfShape":
            # `value` stays in the fingerprint, which tells -0 from 0.
            tensor = node.get("value")
            node.lift(fill=0.0 if tensor is None else node.weights.load(tensor).item())
        case "Gemm":
            first, second = bool(node.get("transA")), bool(node.get("transB"))
            node.lift("transA", "transB", transpose_a=first, transpose_b=second)
            node.not_plain_if(node.get("alpha", 1) != 1 or node.get("beta", 1) != 1)
        case "GroupNormalization" if node.get("stash_type") == CODES[DType.BF16]:
            node.lift("stash_type", accumulator=DType.BF16)
        case "Max" | "Min":
            node.not_plain_if(len(node.operands) != 2)
        case "Sum" if len(node.operands) != 2:
            node.kind = "float_function"
        case "Mod":
            node.kind = "fmod" if node.get("fmod") else "mod"
            node.lift("fmod")
        case "BitShift":
            right = "arithmetic_shift_right" if node.data.dtype.is_signed else "shift_right"
            node.kind = "shift_left" if node.get("direction") == b"LEFT" else right
            node.lift("direction")
            # Opset 28 defines shifts by the width and beyond, which the kinds leave undefined.
            node.not_plain_if(node.version >= 28)
        case "IsInf":
            node.not_plain_if(0 in (node.get("detect_negative"), node.get("detect_positive")))
        case "Gelu":
            approximation = node.get("approximate", b"none")
            node.not_plain_if(approximation != b"none")
            node.form = "tanh_gelu" if approximation == b"tanh" else ""
        case "Shape" if node.get("start") or node.get("end") is not None:
            node.lift(nonstandard=True)
            if node.rank is not None:
                node.lift(axes=tuple(range(node.rank)[node.get("start") : node.get("end")]))


def _cast(node: Reading) -> None:
    target = node.results[0].dtype if node.results[0] else DType.OPAQUE
    saturates = target in FP8 and node.get("saturate", 1)
    # Until opset 24, saturating an infinity to a type without one was specified to give NaN.
    is_disputed = saturates and target in FP8[2:] and node.version < 24
    if is_disputed or not (node.data.dtype.is_numeric and target.is_numeric):
        node.kind = "fixed_kernel"
    else:
        # `round_mode` applies only to f8e8m0, but exporters write its default on every cast.
        mode = ONNX_SATURATING_CAST if saturates else ONNX_CAST
        node.lift("to", "saturate", "round_mode", mode=mode)
        del node.operands[1:]


def _transpose(node: Reading) -> None:
    perm = node.get("perm") or (None if node.rank is None else range(node.rank)[::-1])
    if perm is not None and sorted(perm) == list(range(node.rank or len(perm))):
        node.lift("perm", perm=tuple(perm))
    else:
        node.kind = "rearrange"


def _slice(node: Reading) -> None:
    starts, ends = node.integers("starts", 1), node.integers("ends", 2)
    count = None if starts is None else len(starts)
    axes = node.axes(node.integers("axes", 3, None if count is None else range(count)))
    if axes is None:
        return
    node.lift("axes", 3, axes=axes)
    steps = node.integers("steps", 4, [1] * len(axes))
    if starts is None or ends is None or steps is None:
        return
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = node.data.shape[axis] if node.data.shape else None
        # Going backwards, ONNX and its runtime clamp these bounds otherwise than Python does.
        may_clamp = start < -(size if isinstance(size, int) else 1) or end in _LARGEST_INDICES
        if step == 0 or (step < 0 and may_clamp):
            return
    node.lift("starts", "ends", 1, 2, 4, starts=starts, ends=ends, steps=steps)


def _pad(node: Reading) -> None:
    mode = node.get("mode", b"constant").decode()
    if mode != "constant":
        node.lift(mode=mode)
    elif node.get("value") is not None:
        node.lift(fill=node.rounded(node.get("value")))
    node.lift("mode")
    amounts = node.integers("pads", 1)
    if amounts is None or min(amounts, default=0) < 0:
        return
    count = len(amounts) // 2
    rank = node.rank if node.operand(3) else count
    axes = node.axes(node.integers("axes", 3, range(count)))
    if axes is not None and rank is not None:
        pairs = dict(zip(axes, zip(amounts[:count], amounts[count:], strict=True), strict=True))
        node.lift("pads", 1, 3, pads=tuple(pairs.get(axis, (0, 0)) for axis in range(rank)))


def _dropout(node: Reading) -> None:
    if node.integers("training_mode", 2, [0]) != (0,):
        return
    if any(node.results[1:]):
        node.kind = "float_kernel"
    else:
        node.kind = "identity" if len(node.operands) == len(node.results) == 1 else "rearrange"


def _reduce(node: Reading) -> None:
    if node.kind in ("reduce_max", "reduce_min") and 0 in (node.data.shape or ()):
        # The extreme of nothing is a limit of the dtype.
        node.kind = "fixed_kernel"
        return
    node.lift("keepdims", keepdims=bool(node.get("keepdims", 1)))
    axes = node.integers("axes", 1, ())
    if axes == ():
        is_unknown = node.rank is None or node.get("noop_with_empty_axes")
        axes = None if is_unknown else tuple(range(node.rank or 0))
    if (axes := node.axes(axes)) is not None:
        node.lift("axes", "noop_with_empty_axes", 1, axes=tuple(sorted(set(axes))))


def _quantization(node: Reading) -> None:
    scale = node.operand(1)
    shape = scale.shape if scale else None
    block, precision = node.get("block_size"), node.get("precision")
    if block and (axes := node.axes([node.get("axis", 1)])):
        node.lift(blocks=(axes[0], block))
    elif shape is not None and len(shape) == 1 and shape != (1,) and not block:
        node.lift_axis(1)
    is_plain = "axis" in node.attributes or (shape in ((), (1,)) and not block)
    node.not_plain_if(not is_plain or not node.get("saturate", 1) or precision)
    if scale and precision and precision != CODES[scale.dtype]:
        node.lift(precision=dtype_of_code(precision))
