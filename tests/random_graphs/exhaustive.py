"""Every way to give each op of a small graph a dtype of its own, with casts in between."""

from functools import cache
from itertools import product

import ml_dtypes
import numpy as np
from onnx import ModelProto, helper

from tests.oracle import is_float
from tests.random_graphs.builder import CODES, DTYPES, format_admits
from tests.random_graphs.cases import dtypes_of

#: Exact in any dtype that holds their operands.
COPYING = ("Transpose", "Max", "Min", "Relu")
#: A narrow float runs in f32 and is rounded. An integer runs wider and is wrapped.
ROUNDING = ("Add", "Sub", "Mul", "Sqrt")
SEARCHED = ("f16", "bf16", "f32", "f64", "i8", "u8", "i16", "i32")


@cache
def holds(wide, narrow):
    if DTYPES[narrow].itemsize > 2:
        return wide in (narrow, "f64")
    bits = np.arange(256 ** DTYPES[narrow].itemsize).astype(f"u{DTYPES[narrow].itemsize}")
    with np.errstate(all="ignore"):
        numbers = bits.view(DTYPES[narrow]).astype(np.float64)
        return np.array_equal(numbers.astype(DTYPES[wide]).astype(np.float64), numbers, True)


def exact_dtypes(op_type, dtype, opset):
    if op_type in COPYING:
        others = [wide for wide in SEARCHED if holds(wide, dtype)]
    elif is_float(DTYPES[dtype]):
        others = ["f32"] if ml_dtypes.finfo(DTYPES[dtype]).bits < 32 else []
    else:
        others = [wide for wide in SEARCHED if wide[0] in "iu" and holds(wide, dtype)]
    return [d for d in dict.fromkeys([dtype, *others]) if format_admits(op_type, opset, d)]


def legal_variants(model, gaps):
    dtypes, opset = dtypes_of(model), model.opset_import[0].version
    options = [
        [None]
        if node.op_type == "Cast"
        else [
            dtype
            for dtype in exact_dtypes(node.op_type, dtypes[node.output[0]], opset)
            if (node.op_type, dtype) not in gaps.kernels
        ]
        for node in model.graph.node
    ]
    variants = (_retyped(model, dtypes, choice) for choice in product(*options))
    return [variant for variant in variants if not gaps.hit_by(variant)]


def _retyped(model, dtypes, choice):
    nodes = []
    # For each value, the tensors that hold exactly its numbers, by dtype. Casts read the first.
    holders = {info.name: {dtypes[info.name]: info.name} for info in model.graph.input}

    def cast(source, name, dtype):
        result = name if dtype == dtypes[name] else f"{name}_{dtype}"
        nodes.append(helper.make_node("Cast", [source], [result], to=CODES[dtype]))
        return result

    def read(name, dtype):
        if dtype not in holders[name]:
            holders[name][dtype] = cast(next(iter(holders[name].values())), name, dtype)
        return holders[name][dtype]

    for node, dtype in zip(model.graph.node, choice, strict=True):
        (name,) = node.output
        own = dtypes[name]
        operands = [read(operand, dtype or dtypes[operand]) for operand in node.input]
        result = name if dtype in (None, own) else f"{name}_wide"
        nodes.append(helper.make_node(node.op_type, operands, [result]))
        nodes[-1].attribute.extend(node.attribute)
        if result != name and node.op_type in ROUNDING:
            holders[name] = {own: cast(result, name, own)}
        else:
            holders[name] = {dtype or own: result}
    for info in model.graph.output:
        read(info.name, dtypes[info.name])

    variant = ModelProto()
    variant.CopyFrom(model)
    variant.graph.ClearField("node")
    variant.graph.node.extend(nodes)
    return variant
