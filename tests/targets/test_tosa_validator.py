"""The TOSA 1.0 targets against MLIR's validator."""

import re
import subprocess
from bisect import bisect_right
from itertools import accumulate

import pytest

from egraph import formats
from egraph.targets import load
from egraph.targets.legality import survey
from tests.targets.tosa_cases import cases

MLIR_NAMES = {"INT": "pro_int", "FP": "pro_fp"}


def write(path, chosen):
    """Write a module, and return the line on which each case starts."""
    functions = [f"func.func @f{at}{case.text}\n" for at, case in enumerate(chosen)]
    path.write_text("".join(functions))
    return list(accumulate((function.count("\n") for function in functions), initial=1))


def rejected(path, starts, *options):
    command = ["mlir-opt-22", path, "--mlir-print-op-on-diagnostic=false", *options]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    lines = re.findall(r"\.mlir:(\d+):\d+: error", errors)
    return {bisect_right(starts, int(line)) - 1 for line in lines}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """The cases that are well-formed MLIR, their file and lines, and their graphs."""
    path = tmp_path_factory.mktemp("tosa") / "cases.mlir"
    everything = list(cases())
    ill_formed = rejected(path, write(path, everything))
    chosen = [case for at, case in enumerate(everything) if at not in ill_formed]
    starts = write(path, chosen)
    assert not rejected(path, starts)
    return chosen, path, starts, formats.read(path).graphs


def differences(module, features):
    """The cases on which castopt and MLIR disagree, each with whether castopt takes it."""
    chosen, path, starts, graphs = module
    words = features.split("+")
    profiles = ",".join(MLIR_NAMES[word] for word in words if word in MLIR_NAMES)
    extensions = ",".join(word for word in words if word not in MLIR_NAMES)
    invalid = rejected(
        path,
        starts,
        f"--tosa-attach-target=profiles={profiles}"
        + f" extensions={extensions}" * bool(extensions),
        "--tosa-validate=strict-op-spec-alignment",
    )
    assert 0 < len(invalid) < len(chosen)
    target = load(f"TOSA-1.0+{features}")
    found = {}
    for at, (case, graph) in enumerate(zip(chosen, graphs, strict=True)):
        legality = survey([graph], target)
        assert not legality.unchecked, case
        if legality.ok == (at in invalid):
            found[" ".join([case.op, *case.dtypes])] = legality.ok
    return found


EVERYTHING = "INT+FP+int16+int4+bf16+fp8e4m3+fp8e5m2+fft"
ONE_EXTENSION = ["INT+int16", "INT+int4", "FP+bf16", "FP+fp8e4m3", "FP+fp8e5m2", "FP+fft"]


@pytest.mark.parametrize(
    "features",
    [
        *("INT", "FP", EVERYTHING),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("INT+FP", *ONE_EXTENSION)),
    ],
)
def test_every_op_and_dtype_gets_the_verdict_of_the_validator(module, features):
    assert differences(module, features) == {}


def test_the_cases_cover_every_tensor_op_of_tosa_1_0(module):
    allowed = {op for row in load(f"TOSA-1.0+{EVERYTHING}").rows if row.allows for op in row.names}
    assert allowed - {f"tosa.{case.op}" for case in module[0]} == {
        "tosa.const_shape",
        "tosa.custom",
    }
