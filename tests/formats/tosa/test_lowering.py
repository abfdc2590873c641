"""Lowered casts under mlir-runner, against exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from egraph.cli.commands import app
from egraph.errors import InputError
from egraph.formats.tosa.lowering import lower_casts
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.tensor_types import ELEMENTS
from egraph.ir import NUMERIC, DType
from egraph.numerics.casts import numpy_dtype
from tests.formats.tosa.mlir_tools import opt, run

WITH_INFINITY = (DType.F8E5M2, DType.F16, DType.BF16, DType.F32, DType.F64)


def lowered(text):
    return "".join(lower_casts(Document(text, "model.mlir")))


def limits(dtype):
    low = -(2 ** (dtype.bits - 1)) if dtype.is_signed else 0
    return low, low + 2**dtype.bits - 1


def nearest_float(number, dtype):
    if number == 0:
        return 0.0 if "fnuz" in dtype.label else float(number)
    if math.isnan(number):
        return math.nan
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    size = math.inf
    if math.isfinite(number):
        exact = abs(Fraction(number))
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
        size = round(exact / step) * step
    if size > float(info.max):
        size = {DType.F4E2M1: 6}.get(dtype, math.inf if dtype in WITH_INFINITY else math.nan)
    return 0.0 if size == 0 and "fnuz" in dtype.label else math.copysign(size, number)


def specified(number, target):
    """The result that the specification gives, or None where it gives none."""
    if target is DType.BOOL:
        return number != 0
    if number != number and (target.is_integer or target is DType.F4E2M1):
        return None
    if target.is_float:
        return nearest_float(number, target)
    low, high = limits(target)
    if isinstance(number, float):
        return round(min(max(number, low), high))
    return (number - low) % 2**target.bits + low


def edge_values(dtype):
    """Limits, and the ties of every float dtype with their neighbours."""
    if dtype.bits <= 8:
        count = 2 if dtype is DType.BOOL else 2**dtype.bits
        return np.arange(count, dtype=np.uint8).view(numpy_dtype(dtype))
    powers = (
        3,
        4,
        7,
        8,
        11,
        15,
        16,
        23,
        24,
        25,
        30,
        31,
        32,
        37,
        38,
        47,
        48,
        51,
        52,
        53,
        62,
        63,
        64,
    )
    marks = [0, 1, 300, 448, 464, 57344, 61440, 65504, 65520, 16842753, *(2**n for n in powers)]
    marks += [
        2**n + k * 2 ** (n - d) for n in powers for d in (8, 11, 24) if d <= n for k in (1, 3)
    ]
    if dtype.is_integer:
        low, high = limits(dtype)
        near = {sign * mark + step for mark in marks for sign in (1, -1) for step in (-1, 0, 1)}
        return np.array(sorted(x for x in near if low <= x <= high), numpy_dtype(dtype))
    marks += [
        0.5,
        1.5,
        2.5,
        2.7,
        127.5,
        255.5,
        2**23 - 0.5,
        2**31 - 0.5,
        2**52 - 0.5,
        1.0625,
        1.125,
    ]
    marks += [2.0**n for n in (-10, -17, -25, -126, -133, -134, -150, 127, 128)]
    marks += [2.0**128 - 2.0**119, 1e300, math.inf, math.nan]
    with np.errstate(all="ignore"):
        centres = np.array(marks, np.float64).astype(numpy_dtype(dtype))
        sides = [np.nextafter(centres, np.full_like(centres, end)) for end in (0, np.inf)]
    sizes = np.concatenate([centres, *sides])
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("source", NUMERIC, ids=str)
def test_every_pair_gives_the_value_of_the_specification(source):
    operand = f"tensor<?x{ELEMENTS[source]}>"
    results = [f"tensor<?x{ELEMENTS[target]}>" for target in NUMERIC]
    casts = [f"%{i} = tosa.cast %x : ({operand}) -> {type}" for i, type in enumerate(results)]
    names, types = ", ".join(f"%{i}" for i in range(len(results))), ", ".join(results)
    text = "\n".join(
        [f"func.func @main(%x: {operand}) -> ({types}) {{", *casts, f"return {names} : {types} }}"]
    )
    values = edge_values(source)
    output = lowered(text)
    assert "tosa." not in output
    for target, got in zip(NUMERIC, run(output, [values]), strict=True):
        for number, result in zip(values.tolist(), got.tolist(), strict=True):
            expected = specified(number, target)
            assert expected is None or repr(result) == repr(expected), (number, target)


def test_locations_ranks_and_regions_are_kept():
    text = """
    func.func @main(%cast0_empty: tensor<2x?xf16>, %c: tensor<i1>)
        -> (tensor<2x3xbf16>, tensor<f32>) {
      %0 = "tosa.cast"(%cast0_empty) : (tensor<2x?xf16>) -> tensor<2x3xbf16> loc("layer.py":7:1)
      %1 = tosa.cond_if %c : tensor<i1> -> tensor<f32> {
        %2 = tosa.cast %c : (tensor<i1>) -> tensor<f32>
        tosa.yield %2 : tensor<f32>
      } else {
        %2 = tosa.cast %c : (tensor<i1>) -> tensor<f32>
        tosa.yield %2 : tensor<f32>
      }
      return %0, %1 : tensor<2x3xbf16>, tensor<f32>
    }"""
    output = lowered(text)
    assert "tosa.cast" not in output
    assert '-> tensor<2x3xbf16> loc("layer.py":7:1)' in output
    x = np.arange(6, dtype=np.float16).reshape(2, 3)
    wide, truth = run(opt(output, "--canonicalize"), [x, True])
    assert (wide.tolist(), truth.tolist()) == (x.tolist(), 1.0)


def test_an_operand_marked_unsigned_is_not_sign_extended():
    text = """func.func @main(%x: tensor<2xi8>) -> tensor<2xf32> {
      %0 = tosa.cast %x input_unsigned(true) : (tensor<2xi8>) -> tensor<2xf32>
      return %0 : tensor<2xf32> }"""
    assert run(lowered(text), [[-1, 5]])[0].tolist() == [255, 5]


@pytest.mark.parametrize("type", ["tensor<*xi8>", "tensor<2x!quant.uniform<i8:f32, 0.5>>"])
def test_a_cast_that_has_no_loop_is_refused(type):
    text = f"func.func @f(%x: {type}) {{\n%0 = tosa.cast %x : ({type}) -> tensor<2xf32>\nreturn }}"
    with pytest.raises(InputError, match=r"model\.mlir, line 2: only a cast between"):
        lowered(text)


def test_the_command_may_overwrite_its_input(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text("""func.func @main(%x: tensor<3xf32>) -> tensor<3xi8> {
      %0 = tosa.cast %x : (tensor<3xf32>) -> tensor<3xi8>
      return %0 : tensor<3xi8> }""")
    result = CliRunner().invoke(app, ["lower-casts", str(path), "-o", str(path)])
    assert (result.exit_code, result.stdout) == (0, f"Lowered 1 cast into {path}.\n")
    assert "linalg.generic" in path.read_text()
    assert run(path.read_text(), [[2.5, -2.7, 300]])[0].tolist() == [2, -3, 127]
