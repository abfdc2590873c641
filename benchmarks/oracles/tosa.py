"""MLIR's own tools: is a module valid TOSA, what does it move, and what does it compute?"""

import json
import math
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from . import Array, Judgement, first_line

MLIR_OPT, MLIR_RUNNER = "mlir-opt-22", "mlir-runner-22"
#: The runner executes plain loops, and would take minutes on a full-size model.
LARGEST_FILE_TO_RUN = 5_000_000

_VALIDATE = [
    "--tosa-attach-target=profiles=pro_fp,pro_int extensions=bf16",
    "--tosa-validate=strict-op-spec-alignment",
]
_ELIDE = ["--mlir-elide-elementsattrs-if-larger=0", "--mlir-elide-resource-strings-if-larger=0"]
_LOWER = (
    "--pass-pipeline=builtin.module(func.func(tosa-optional-decompositions,tosa-to-linalg-named,"
    "tosa-to-linalg,tosa-to-arith{include-apply-rescale=true},tosa-to-tensor),"
    "one-shot-bufferize{bufferize-function-boundaries},func.func(convert-linalg-to-loops),"
    "convert-scf-to-cf,expand-strided-metadata,lower-affine,"
    "func.func(math-expand-ops{ops=roundeven},convert-math-to-llvm),convert-math-to-libm,"
    "convert-to-llvm,reconcile-unrealized-casts)"
)
_OP = re.compile(r'^\s*(%\w+)(?::\d+)? = "tosa\.(\w+)"\(([^)]*)\).* : (\(.*)$', re.MULTILINE)
_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)([^>]+)>")
_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def inline_weights(text: str) -> str:
    """Spell each `dense_resource` constant as a `dense` one."""
    module, _, resources = text.partition("{-#")
    # A blob starts with four bytes that give its alignment.
    blobs = dict(re.findall(r'([\w.]+)"?: "0x\w{8}(\w*)"', resources))

    def inlined(match: re.Match[str]) -> str:
        blob, tensor = blobs[match[1]], match[2]
        shape, element = _parse(tensor)
        if element == "i1":
            flags = np.frombuffer(bytes.fromhex(blob), np.bool_).reshape(shape)
            return f"dense<{json.dumps(flags.tolist())}> : {tensor}"
        return f'dense<"0x{blob}"> : {tensor}'

    return re.sub(r'dense_resource<"?([\w.]+)"?> : (tensor<[^>]*>)', inlined, module)


def judge(path: Path, inputs: Mapping[str, Array]) -> Judgement:
    """Runs the module only if it is small and has `inputs`."""
    generic = _run(MLIR_OPT, str(path), "--mlir-print-op-generic", *_ELIDE)
    if generic.returncode:
        return Judgement(legal=False, reason=first_line(generic.stderr))
    validation = _run(MLIR_OPT, str(path), *_VALIDATE, *_ELIDE)
    constants: set[str] = set()
    kernels, moved = Counter[str](), Counter[str]()
    for result, op, operands, types in _OP.findall(generic.stdout):
        is_constant = constants.issuperset(re.findall(r"%\w+", operands))
        if is_constant:
            constants.add(result)
        else:
            constants.discard(result)  # Each function numbers its values anew.
            kernels[op] += 1
        if op in ("cast", "transpose"):
            size = sum(_bytes(match[0]) for match in _TENSOR.finditer(types))
            moved["constant" if is_constant else op] += size
    runs = inputs and path.stat().st_size <= LARGEST_FILE_TO_RUN
    return Judgement(
        legal=not validation.returncode,
        reason=first_line(validation.stderr).rpartition("error: ")[2],
        casts=kernels["cast"],
        cast_bytes=moved["cast"],
        transposes=kernels["transpose"],
        transpose_bytes=moved["transpose"],
        constant_bytes=moved["constant"],
        kernels=dict(kernels),
        output=_execute(path, list(inputs.values())) if runs else None,
    )


def _execute(path: Path, inputs: list[Array]) -> Array | None:
    """The output of a `@main` that returns one float tensor, or None if MLIR cannot run it."""
    module = _run(MLIR_OPT, str(path)).stdout
    main = re.search(r"func\.func @main\((.*)\) -> (tensor<[^>]*>) (attributes .*)?\{", module)
    if not main:
        return None
    operands, result = [match[0] for match in _TENSOR.finditer(main[1])], main[2]
    shape, element = _parse(result)
    if element not in _FLOATS or len(operands) != len(inputs):
        return None
    # The runner prints floats with six digits, and integers in full.
    wide, bits = (result.replace(f"{element}>", f"{name}>") for name in ("f32", "i32"))
    names = [f"%x{position}" for position in range(len(inputs))]
    lines = [
        "func.func private @printMemrefI32(tensor<*xi32>)",
        "func.func @entry() {",
        *map(_constant, names, inputs, operands),
        f"%y = call @main({', '.join(names)}) : ({', '.join(operands)}) -> {result}",
        f"%wide = tosa.cast %y : ({result}) -> {wide}",
        f"%empty = tensor.empty() : {bits}",
        f"%bits = linalg.map {{ arith.bitcast }} ins(%wide : {wide}) outs(%empty : {bits})",
        f"%any = tensor.cast %bits : {bits} to tensor<*xi32>",
        "call @printMemrefI32(%any) : (tensor<*xi32>) -> ()",
        "return }",
    ]
    program = module[: main.start()] + "\n".join([*lines, module[main.start() :]])
    lowered = _run(MLIR_OPT, _LOWER, text=program)
    if lowered.returncode:
        return None
    folder = Path(shutil.which(MLIR_RUNNER) or MLIR_RUNNER).resolve().parents[1] / "lib"
    libraries = [
        f"-shared-libs={min(folder.glob(f'libmlir{c}_runner_utils.*'))}" for c in ("", "_c")
    ]
    command = [MLIR_RUNNER, "-e", "entry", "-entry-point-result=void", *libraries]
    printed = _run(*command, text=lowered.stdout)
    if printed.returncode:
        return None
    numbers = re.findall(r"-?\d+", printed.stdout.partition("data =")[2])
    return np.array(numbers, np.int32).view(np.float32).reshape(shape).astype(np.float64)


def _constant(name: str, array: Array, tensor: str) -> str:
    element = _parse(tensor)[1]
    data = array.astype(_FLOATS.get(element) or element.replace("i", "int")).tobytes()
    return f'{name} = arith.constant dense<"0x{data.hex()}"> : {tensor}'


def _parse(tensor: str) -> tuple[list[int], str]:
    """The shape, with 1 for a dynamic size, and the element type."""
    match = _TENSOR.match(tensor)
    assert match
    return [int(size) for size in match[1].replace("?", "1").split("x")[:-1]], match[2]


def _bytes(tensor: str) -> int:
    shape, element = _parse(tensor)
    return math.prod(shape) * math.ceil(int(re.findall(r"\d+", element)[0]) / 8)


def _run(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=False)
