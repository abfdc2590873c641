"""MLIR's own tools, as oracles: `mlir-opt-22` validates, and `mlir-runner-22` runs."""

import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np

from egraph.formats.tosa.functions import functions
from egraph.formats.tosa.program import TosaProgram
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.tensor_types import ELEMENTS, tensor_type
from egraph.ir import DType
from egraph.numerics.casts import numpy_dtype

_ETHOS = {
    "ethos-u55": "tosa-1.0+int+int16+int4",
    "ethos-u85": "tosa-1.0+int+int16+int4+controlflow",
}
_LOWERING = (
    "builtin.module(func.func(tosa-to-scf,tosa-optional-decompositions,tosa-to-linalg-named,"
    "tosa-to-linalg,tosa-to-arith{include-apply-rescale=true},tosa-to-tensor),"
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops},"
    "func.func(convert-linalg-to-loops),convert-scf-to-cf,expand-strided-metadata,lower-affine,"
    "func.func(math-expand-ops{ops=roundeven},convert-math-to-llvm),convert-math-to-libm,"
    # APFloat takes what LLVM leaves: the floats of eight bits and fewer.
    "convert-arith-to-llvm,convert-arith-to-apfloat,convert-to-llvm,reconcile-unrealized-casts)"
)
_LIBRARIES = ("runner_utils", "c_runner_utils", "apfloat_wrappers")
_PRINTED = re.compile(r"sizes = \[(.*?)\].*?data =([-\d\s,\[\]]*)", re.DOTALL)


def read(text):
    """The program that `text` holds."""
    return TosaProgram(Document(text, "model.mlir"))


def opt(text, *flags):
    """What `mlir-opt` prints. Fails with its message if it refuses the text."""
    return _call(["mlir-opt-22", *flags], text)


def validate(text, target):
    """Fails unless MLIR's strict validation accepts `text` for, say, `TOSA-1.0+INT+FP+bf16`."""
    version, *features = _ETHOS.get(target.lower(), target.lower()).split("+")
    profiles = [f"pro_{name}" for name in features if name in ("int", "fp")]
    extensions = [name for name in features if name not in ("int", "fp")]
    options = f"profiles={','.join(profiles)}"
    options += f" extensions={','.join(extensions)}" if extensions else ""
    options += " specification_version=1.1.draft" if version == "tosa-1.1" else ""
    opt(text, f"--tosa-attach-target={options}", "--tosa-validate=strict-op-spec-alignment")


def as_llvm22(text):
    """Rewrite the attributes of LLVM 24 that the bundled models have, so that 22 reads them."""
    text = re.sub(
        r"tosa\.const +values\((.*)\) : \(\)", r'"tosa.const"() <{values = \1}> : ()', text
    )
    text = re.sub(r" values\((.*)\) : \(\)", r" {values = \1} : ()", text)
    text = re.sub(r" axis\((\d+)\)", r" {axis = \1 : i32}", text)
    return re.sub(r" perms\(\[(.*?)\]\)", r" {perms = array<i32: \1>}", text)


def run(text, inputs):
    """The outputs of the main function on `inputs`, bit for bit. Illegal TOSA runs too.

    MLIR's own casts are wrong for unsigned integers, and from wide types to bf16.
    """
    main = read(text).graphs[0]
    lines, arguments = [], []
    for index, (value, array) in enumerate(zip(main.inputs, inputs, strict=True)):
        lines += _argument(f"%a{index}", value, np.asarray(array, numpy_dtype(value.dtype)))
        arguments.append(f"%a{index}")
    operands, results = (", ".join(map(_type, side)) for side in (main.inputs, main.outputs))
    lines.append(
        f"%r:{len(main.outputs)} = func.call @{main.name}({', '.join(arguments)})"
        f" : ({operands}) -> ({results})"
    )
    for index, value in enumerate(main.outputs):
        lines += _printing(f"%p{index}", f"%r#{index}", value)
    entry = "\n".join(
        ["func.func private @printMemrefI64(tensor<*xi64>)", "func.func @entry() {", *lines]
    )
    end = functions(Document(text, "model.mlir"))[0].operation.end
    lowered = opt(f"{text[:end]}\n{entry}\nreturn\n}}{text[end:]}", f"--pass-pipeline={_LOWERING}")
    folder = Path(shutil.which("mlir-runner-22")).resolve().parents[1] / "lib"
    libraries = ",".join(str(next(folder.glob(f"libmlir_{name}.so*"))) for name in _LIBRARIES)
    flags = ["-e", "entry", "-entry-point-result=void", f"-shared-libs={libraries}"]
    printed = _PRINTED.findall(_call(["mlir-runner-22", *flags], lowered))
    return [
        _parsed(*found, value.dtype) for found, value in zip(printed, main.outputs, strict=True)
    ]


def same_bits(first, second):
    """NaN payloads aside."""
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    patterns = f"u{first.itemsize}"
    both_nan = (first != first) & (second != second)
    return bool(((first.view(patterns) == second.view(patterns)) | both_nan).all())


def _call(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, "\n".join(line[:300] for line in done.stderr.splitlines()[:3])
    return done.stdout


def _type(value):
    return tensor_type(value.shape, ELEMENTS[value.dtype]).text


# Elements cross into and out of MLIR as bit patterns in an i64, which it prints exactly.
def _argument(name, value, array):
    bits = array.view(f"u{array.itemsize}").astype(np.uint64)
    source, target = (tensor_type(array.shape, kind) for kind in ("i64", ELEMENTS[value.dtype]))
    return [
        f'{name}_bits = arith.constant dense<"0x{bits.tobytes().hex()}"> : {source.text}',
        *_mapped(f"{name}_sized", f"{name}_bits", source, target, _stages(value.dtype)),
        f"{name} = tensor.cast {name}_sized : {target.text} to {_type(value)}",
    ]


def _printing(name, result, value):
    source, target = (tensor_type(value.shape, kind) for kind in (ELEMENTS[value.dtype], "i64"))
    return [
        *_mapped(f"{name}_bits", result, source, target, _stages(value.dtype)[::-1]),
        f"{name} = tensor.cast {name}_bits : {target.text} to tensor<*xi64>",
        f"func.call @printMemrefI64({name}) : (tensor<*xi64>) -> ()",
    ]


def _stages(dtype):
    return ["i64", "i1" if dtype is DType.BOOL else f"i{dtype.bits}", ELEMENTS[dtype]]


def _mapped(name, operand, source, target, stages):
    dynamic = [axis for axis, size in enumerate(source.shape) if size is None]
    for axis in dynamic:
        yield f"{name}_c{axis} = arith.constant {axis} : index"
        yield f"{name}_d{axis} = tensor.dim {operand}, {name}_c{axis} : {source.text}"
    sizes = ", ".join(f"{name}_d{axis}" for axis in dynamic)
    yield f"{name}_empty = tensor.empty({sizes}) : {target.text}"
    axes = ", ".join(f"d{axis}" for axis in range(len(source.shape)))
    same, loops = f"affine_map<({axes}) -> ({axes})>", ", ".join('"parallel"' for _ in source.shape)
    yield f"{name} = linalg.generic"
    yield f"{{indexing_maps = [{same}, {same}], iterator_types = [{loops}]}}"
    yield f"ins({operand} : {source.text}) outs({name}_empty : {target.text}) {{"
    yield f"^bb0(%x0: {stages[0]}, %unused: {stages[-1]}):"
    for step, (before, after) in enumerate(pairwise(stages)):
        yield f"%x{step + 1} = {_conversion(before, after)} %x{step} : {before} to {after}"
    yield f"linalg.yield %x2 : {stages[-1]} }} -> {target.text}"


def _conversion(before, after):
    if before[0] == "u" or after[0] == "u":
        return "builtin.unrealized_conversion_cast"
    if before == after or before[0] != "i" or after[0] != "i":
        return "arith.bitcast"
    return "arith.trunci" if before == "i64" else "arith.extui"


def _parsed(sizes, data, dtype):
    held = numpy_dtype(dtype)
    bits = np.array(re.findall(r"-?\d+", data), np.int64)
    array = bits << 16 >> 16 if dtype is DType.I48 else bits.astype(f"u{held.itemsize}").view(held)
    return array.reshape([int(size) for size in re.findall(r"\d+", sizes)])
