"""The Ethos-U targets against Vela, on each op of TOSA's integer profile in each of its dtypes."""

import re
import subprocess
from itertools import product

import pytest

from egraph.targets import load
from egraph.targets.legality import survey
from tests.formats.tosa.mlir_tools import read
from tests.formats.tosa.models import function, rescale
from tests.formats.tosa.test_binary import needs_tools

DTYPES = ["i1", "i4", "i8", "i16", "i32", "i48"]
STEPS = "stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>"
CONV = f"acc_type = R, dilation = array<i64: 1, 1>, {STEPS}"
POOL = f"kernel = array<i64: 2, 2>, {STEPS}"
FILTER = "1,4,4,1:T 1,1,1,1:W=3 1:R=1 1:T=0 1:W=0 -> 1,4,4,1:R"
RESIZE = "1,4,4,8:T (2,1,2,1) (0,0) (0,0) -> 1,7,7,8:"

#: A slot is `shape:dtype`, with `=element` if it is constant, or else a `(shape)`. Capitals vary.
#: No op is idle, or Vela would drop it.
TEMPLATES = [
    ("abs bitwise_not clz identity logical_not", "8:T -> 8:T", ""),
    (
        "add bitwise_and bitwise_or bitwise_xor intdiv logical_and logical_left_shift logical_or "
        "logical_right_shift logical_xor maximum minimum sub",
        "8:T 8:T -> 8:T",
        "",
    ),
    ("arithmetic_right_shift", "8:T 8:T -> 8:T", "{round = false}"),
    ("equal greater greater_equal", "8:T 8:T -> 8:i1", ""),
    ("select", "8:i1 8:T 8:T -> 8:T", ""),
    ("mul", "8:T 8:T 1:i8=0 -> 8:R", ""),
    ("negate", "8:T 1:T=0 1:T=0 -> 8:T", ""),
    ("clamp", "8:T -> 8:T", "{min_val = 0 : T, max_val = 1 : T}"),
    ("table", "8:i8 256:i8=1 -> 8:i8", ""),
    ("table", "8:i16 513:i16=1 -> 8:i32", ""),
    ("cast", "8:T -> 8:R", ""),
    ("rescale", "8:T 1:i32=1073741824 1:i8=31 1:T=0 1:R=0 -> 8:R", rescale()),
    (
        "reduce_all reduce_any reduce_max reduce_min reduce_sum",
        "8,8:T -> 8,1:T",
        "{axis = 1 : i32}",
    ),
    ("argmax", "8,8:T -> 8:i32", "{axis = 1 : i32}"),
    ("reverse", "8,8:T -> 8,8:T", "{axis = 0 : i32}"),
    ("concat", "8:T 8:T -> 16:T", "{axis = 0 : i32}"),
    ("transpose", "4,8:T -> 8,4:T", "{perms = array<i32: 1, 0>}"),
    ("reshape", "2,4:T (8) -> 8:T", ""),
    ("tile", "8:T (2) -> 16:T", ""),
    ("slice", "8:T (1) (4) -> 4:T", ""),
    ("pad", "8:T (1,1) 1:T=0 -> 10:T", ""),
    ("gather", "1,8,4:T 1,2:i32 -> 1,2,4:T", ""),
    ("scatter", "1,8,4:T 1,2:i32 1,2,4:T -> 1,8,4:T", ""),
    ("resize", f"{RESIZE}T", "{mode = NEAREST_NEIGHBOR}"),
    ("resize", f"{RESIZE}i32".replace("T", "i8"), "{mode = BILINEAR}"),
    ("resize", f"{RESIZE}i48".replace("T", "i16"), "{mode = BILINEAR}"),
    ("matmul", "1,8,8:T 1,8,8:T 1:T=0 1:T=0 -> 1,8,8:R", ""),
    ("max_pool2d", "1,4,4,8:T -> 1,3,3,8:T", f"{{{POOL}}}"),
    ("avg_pool2d", "1,4,4,8:T 1:T=0 1:T=0 -> 1,3,3,8:T", f"{{acc_type = i32, {POOL}}}"),
    ("conv2d depthwise_conv2d", FILTER, f"{{{CONV}}}"),
    (
        "conv3d",
        FILTER.replace("1,4,4", "1,1,4,4").replace("1,1,1,1", "1,1,1,1,1"),
        f"{{{CONV}}}".replace("1, 1", "1, 1, 1").replace("0, 0, 0, 0", "0, 0, 0, 0, 0, 0"),
    ),
    ("transpose_conv2d", FILTER, f"{{acc_type = R, {STEPS.replace('pad', 'out_pad')}}}"),
]


def model(op, slots, attributes):
    *operands, _, result = slots.split()
    arguments, lines = [], []
    for at, slot in enumerate(operands):
        shape, dtype, element, *_ = *re.split("[:=]", slot), None, None
        if element:
            lines.append(f"%a{at} = const {element} -> {dtype}[{shape}]")
        elif dtype:
            arguments.append(f"%a{at}: {dtype}[{shape}]")
        else:
            lines.append(f"%a{at} = shape {shape.strip('()')}")
    shape, dtype = result.split(":")
    names = ", ".join(f"%a{at}" for at in range(len(operands)))
    lines.append(f"%y = {op} {names} {attributes} -> {dtype}[{shape}]")
    if dtype != "i48":
        return function(", ".join(arguments), *lines, "%y")
    # As in any real model. The U55 has 48 bits only inside a step.
    short = rescale().replace("scale32 = true", "scale32 = false")
    lines += ["%m = const 16384 -> i16[1]", "%s = const 30 -> i8[1]"]
    lines += ["%zi = const 0 -> i48[1]", "%zo = const 0 -> i16[1]"]
    lines.append(f"%r = rescale %y, %m, %s, %zi, %zo {short} -> i16[{shape}]")
    return function(", ".join(arguments), *lines, "%r")


def legal_tosa(chosen):
    """Each case that the profile allows, by name. No model has an input of 4 or 48 bits."""
    profile = load("TOSA-1.0+INT+int16+int4")
    for ops, slots, attributes in TEMPLATES:
        letters = [letter for letter in "TWR" if f":{letter}" in slots]
        for op, dtypes in product(ops.split(), product(DTYPES, repeat=len(letters))):
            if (chosen and op not in chosen) or dtypes[:1] in (("i4",), ("i48",)):
                continue
            form = f"{slots}|{attributes}"
            for letter, dtype in zip(letters, dtypes, strict=True):
                form = re.sub(rf"\b{letter}\b", dtype, form)
            text = model(op, *form.split("|"))
            if survey(read(text).graphs, profile).ok:
                yield f"{op} {form}", text


@needs_tools
@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize(
    ("ops", "count"),
    [(["reduce_max", "matmul"], 5), pytest.param([], 141, marks=pytest.mark.slow)],
    ids=["a few", "all"],
)
def test_an_op_is_legal_just_if_vela_compiles_it(tmp_path, npu, ops, count):
    target, path = load(npu.rpartition("-")[0]), tmp_path / "model.tosa"
    options = "--accelerator-config", npu, "--output-format", "raw", "--output-dir", tmp_path
    agrees = {}
    for name, text in legal_tosa(ops):
        (program := read(text)).save(program.graphs, path)
        compiles = subprocess.run(["vela", path, *options], capture_output=True).returncode == 0
        agrees[name] = survey(program.graphs, target).ok == compiles
    assert [name for name in agrees if not agrees[name]] == []
    assert len(agrees) == count
