"""Every TOSA 1.0 op in every dtype, legal or not, as one-line MLIR functions."""

import re
from itertools import product
from typing import NamedTuple

_INTEGERS = ["i1", "i4", "i8", "i16", "i32", "i48", "i64"]
_FLOATS = ["f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64"]
DTYPES = _INTEGERS + _FLOATS
_RANGES = {
    "I": ["i16", "i32", "i64"],
    "Z": ["i32", "i48", "f16", "f32"],
    "W": ["i4", "i8", "f8E4M3FN", "f8E5M2", "f16", "bf16", "f32"],
    "O": ["i8", "i32", "i48", "f16", "bf16", "f32"],
}
_STEPS = "stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>"
_POOL = f"kernel = array<i64: 1, 1>, {_STEPS}"
_CONV = f"acc_type = Z, dilation = array<i64: 1, 1>, {_STEPS}"
_CONV_SLOTS = "1x1x1x1xT 1x1x1x1xW 1xO 1:T 1:W -> 1x1x1x1xO"

# A capital is a dtype to vary. `1:T` is a constant of one zero, and `[1,2]` a constant shape.
_TEMPLATES = [
    (
        "abs bitwise_not ceil clz cos erf exp floor identity log logical_not reciprocal rsqrt "
        "sigmoid sin tanh",
        "1xT -> 1xT",
        "",
    ),
    (
        "add bitwise_and bitwise_or bitwise_xor intdiv logical_and logical_left_shift logical_or "
        "logical_right_shift logical_xor maximum minimum pow sub",
        "1xT 1xT -> 1xT",
        "",
    ),
    (
        "reduce_all reduce_any reduce_max reduce_min reduce_product reduce_sum reverse",
        "1xT -> 1xT",
        "axis = 0 : i32",
    ),
    ("arithmetic_right_shift", "1xT 1xT -> 1xT", "round = false"),
    ("equal greater greater_equal", "1xT 1xT -> 1xi1", ""),
    ("select", "1xi1 1xT 1xT -> 1xT", ""),
    ("mul", "1xT 1xT 1:i8 -> 1xR", ""),
    ("negate", "1xT 1:T 1:T -> 1xT", ""),
    ("clamp", "1xT -> 1xT", "min_val = ZERO : T, max_val = ZERO : T"),
    ("table", "1xT TABLE:T -> 1xR", ""),
    ("cast", "1xT -> 1xR", ""),
    ("argmax", "1x1xT -> 1xI", "axis = 0 : i32"),
    ("concat", "1xT 1xT -> 2xT", "axis = 0 : i32"),
    ("transpose", "1x1xT -> 1x1xT", "perms = array<i32: 1, 0>"),
    ("reshape tile", "1xT [1] -> 1xT", ""),
    ("slice", "1xT [0] [1] -> 1xT", ""),
    ("pad", "1xT [0,0] 1:T -> 1xT", ""),
    ("gather", "1x1x1xT 1x1xI -> 1x1x1xT", ""),
    ("scatter", "1x1x1xT 1x1xI 1x1x1xT -> 1x1x1xT", ""),
    ("resize", "1x1x1x1xT [1,1,1,1] [0,0] [0,0] -> 1x1x1x1xR", "mode = #tosa.resize_mode<MODE>"),
    ("matmul", "1x1x1xT 1x1x1xT 1:T 1:T -> 1x1x1xR", ""),
    ("max_pool2d", "1x1x1x1xT -> 1x1x1x1xT", _POOL),
    ("avg_pool2d", "1x1x1x1xT 1:T 1:T -> 1x1x1x1xT", f"acc_type = Z, {_POOL}"),
    ("conv2d depthwise_conv2d", _CONV_SLOTS, _CONV),
    (
        "transpose_conv2d",
        _CONV_SLOTS,
        "acc_type = Z, stride = array<i64: 1, 1>, out_pad = array<i64: 0, 0, 0, 0>",
    ),
    (
        "conv3d",
        _CONV_SLOTS.replace("1x1x1x1x", "1x1x1x1x1x"),
        _CONV.replace("1, 1", "1, 1, 1").replace("0, 0, 0, 0", "0, 0, 0, 0, 0, 0"),
    ),
    ("fft2d", "1x2x2xT 1x2x2xT -> 1x2x2xT 1x2x2xT", "inverse = false"),
    ("rfft2d", "1x2x2xT -> 1x2x2xT 1x2x2xT", ""),
    (
        "rescale",
        "1xT 1:i16 1:i8 1:T 1:R -> 1xR",
        "scale32 = false, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = false, "
        "input_unsigned = false, output_unsigned = false",
    ),
    ("const", "1:T ->", ""),
]


class Case(NamedTuple):
    op: str
    #: The dtype of each capital in the template, in order.
    dtypes: tuple[str, ...]
    #: The function, without its name.
    text: str


def cases():
    for ops, slots, attributes in _TEMPLATES:
        letters = [v for v in "TWOIR" if f"x{v}" in slots.replace(":", "x")]
        letters += ["Z"] * ("= Z" in attributes)
        for dtypes in product(*(_RANGES.get(letter, DTYPES) for letter in letters)):
            bound = dict(zip(letters, dtypes, strict=True))
            # A float with an integer weight or result does not get past MLIR's parser.
            if "W" in bound and len({dtype[0] == "i" for dtype in dtypes}) > 1:
                continue
            for op in ops.split():
                yield Case(op, dtypes, _function(op, slots, attributes, bound))


def _function(op, slots, attributes, bound):
    words = bound | {
        "ZERO": _zero(bound["T"]),
        "TABLE": "256" if bound["T"] == "i8" else "513",
        "MODE": "NEAREST_NEIGHBOR" if bound["T"] == bound.get("R") else "BILINEAR",
    }
    operands, results = (side.split() for side in _filled(slots, words).split("->"))
    arguments, lines, types = [], [], []
    for at, slot in enumerate(operands):
        if slot.startswith("["):
            rank = slot.count(",") + 1
            types.append(f"!tosa.shape<{rank}>")
            lines.append(_constant(at, "const_shape", f"{slot}> : tensor<{rank}xindex>", types[-1]))
        elif ":" in slot:
            size, dtype = slot.split(":")
            types.append(f"tensor<{size}x{dtype}>")
            lines.append(_constant(at, "const", f"{_zero(dtype)}> : {types[-1]}", types[-1]))
        else:
            types.append(f"tensor<{slot}>")
            arguments.append(f"%a{at}: {types[-1]}")
    names = [f"%r{at}" for at in range(len(results))] or ["%a0"]
    returned = ", ".join(f"tensor<{slot}>" for slot in results) or types[0]
    if results:
        used = ", ".join(f"%a{at}" for at in range(len(operands)))
        lines.append(
            f'{", ".join(names)} = "tosa.{op}"({used}) {{{_filled(attributes, words)}}} '
            f": ({', '.join(types)}) -> ({returned})"
        )
    lines.append(f"return {', '.join(names)} : {returned}")
    return f"({', '.join(arguments)}) -> ({returned}) {{\n" + "\n".join(lines) + "\n}"


def _constant(at, op, values, type_):
    return f'%a{at} = "tosa.{op}"() <{{values = dense<{values}}}> : () -> {type_}'


def _zero(dtype):
    return "0" if dtype[0] == "i" else "0.0"


def _filled(template, words):
    return re.sub(r"(?<![A-Z_])[A-Z]+(?![A-Z_])", lambda m: words.get(m[0], m[0]), template)
