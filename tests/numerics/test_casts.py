import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from egraph.ir import NUMERIC, DType, NotEvaluableError
from egraph.ir.dtypes import ONNX_CAST, ONNX_SATURATING_CAST, TORCH_CAST, TOSA_CAST
from egraph.numerics.casts import agreed_operands, convert, numpy_dtype
from tests.numerics.brute_force import MODES, READINGS, as_f64, elements, outcome, pool, same

INF, NAN = math.inf, math.nan
each_source = pytest.mark.parametrize("source", NUMERIC, ids=str)


@cache
def exact_float(number, target, saturating):
    """The specifications' cast of a positive number, in rational arithmetic."""
    info = ml_dtypes.finfo(numpy_dtype(target))
    if number < INF:
        exponent = number.bit_length() if isinstance(number, int) else math.frexp(number)[1]
        step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
        number = round(Fraction(number) / step) * step
    if number <= float(info.max):
        return float(number)
    if saturating:
        return float(info.max)
    return INF if target.bits > 8 or target is DType.F8E5M2 else NAN


def exact_cast(number, source, target, mode):
    """None where the result is undefined."""
    if target is DType.BOOL:
        return number != 0
    if target.is_float:
        if number != number:
            return NAN
        saturating = target.bits == 4 or (mode.saturates_fp8 and target.bits == 8)
        result = math.copysign(exact_float(abs(number), target, saturating), number)
        return result + 0.0 if "fnuz" in target.label else result
    count = 2**target.bits
    low = -count // 2 if target.is_signed else 0
    if not source.is_float:
        return (number - low) % count + low
    if math.isfinite(number):
        number = round(number) if mode.rounds_to_integer else math.trunc(number)
    if mode.clamps_to_integer and number == number:
        return min(max(number, low), low + count - 1)
    return number if low <= number < low + count else None


def check_against_rationals(source, array):
    numbers = array.tolist()
    for target in NUMERIC:
        for mode in MODES if target is not source else ():
            once = replace(mode, may_round_twice=False)
            expected = [exact_cast(number, source, target, mode) for number in numbers]
            defined = np.array([result is not None for result in expected])
            if target is DType.F4E2M1:
                defined &= ~np.isnan(as_f64(array))
            results = convert(array[defined], source, target, once)
            assert results.dtype == numpy_dtype(target)
            expected = [result for result, keep in zip(expected, defined, strict=True) if keep]
            assert same(results, np.array(expected, results.dtype)).all(), (target, mode)
            for element in array[~defined][:: 1 + len(array) // 30] if target.is_integer else ():
                with pytest.raises(NotEvaluableError, match="undefined"):
                    convert(np.asarray(element), source, target, mode)


@each_source
def test_convert_matches_rational_arithmetic(source):
    check_against_rationals(source, pool(source))


@pytest.mark.slow
@pytest.mark.parametrize("source", [dtype for dtype in NUMERIC if dtype.bits > 8], ids=str)
def test_convert_matches_rational_arithmetic_on_every_16_bit_value(source):
    check_against_rationals(source, pool(source, 16))
    exact_float.cache_clear()


def onnx_model(source, target, mode, opset):
    """A cast between two casts that make its operand and result plain arrays."""

    def code(dtype):
        return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))

    saturate = {"saturate": int(mode.saturates_fp8)} if target.label.startswith("f8") else {}
    keep = {"saturate": 0} if source.label.startswith("f8") else {}
    nodes = [
        helper.make_node("Cast", ["x"], ["operand"], to=code(source), **keep),
        helper.make_node("Cast", ["operand"], ["result"], to=code(target), **saturate),
        helper.make_node("Cast", ["result"], ["y"], to=code(plain(target))),
    ]
    x = helper.make_tensor_value_info("x", code(plain(source)), [None])
    y = helper.make_tensor_value_info("y", code(plain(target)), [None])
    graph = helper.make_graph(nodes, "cast", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)


def plain(dtype):
    if dtype.is_float:
        return DType.F32 if dtype.bits < 32 else dtype
    return DType.I8 if dtype.bits == 4 else dtype


def run_reference(model, x):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x": x})[0]


def run_runtime(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("run", "lacks"),
    [(run_reference, {DType.I48}), (run_runtime, {DType.I48, DType.F4E2M1})],
    ids=["onnx.reference", "onnxruntime"],
)
def test_settled_results_are_those_of_other_implementations(run, lacks):
    dtypes = [dtype for dtype in NUMERIC if dtype not in lacks]
    for source, target in ((source, target) for source in dtypes for target in dtypes):
        # Before 0.7, ml_dtypes gives the reference no cast between i4 and u4.
        if run is run_reference and {source, target} == {DType.I4, DType.U4}:
            continue
        for mode in MODES[: 1 + target.label.startswith("f8")]:
            array = pool(source, 16)
            once, twice = (outcome(array, source, target, mode, way)[0] for way in READINGS)
            agreed = elements(source, 16).within(agreed_operands(source, target, mode))
            array = array[agreed & same(once, twice)]
            ours = convert(array, source, target, mode, settled=True)
            with np.errstate(invalid="ignore"):
                x, ours = (
                    array.astype(numpy_dtype(plain(source))),
                    convert(ours, target, plain(target), mode),
                )
            theirs = run(onnx_model(source, target, mode, 23), x)
            assert same(ours, theirs).all(), (source, target, mode, x[~same(ours, theirs)][:5])


def cast(number, chain, mode, **options):
    source, target = map(DType.parse, chain.split(">"))
    return convert(np.array(number, numpy_dtype(source)), source, target, mode, **options).item()


@pytest.mark.parametrize(
    ("chain", "mode", "number", "result"),
    [
        ("f32>i32", ONNX_CAST, -2.7, -2),
        ("f32>i32", TOSA_CAST, -2.7, -3),
        ("f32>i32", TOSA_CAST, 2.5, 2),
        ("f32>i8", TOSA_CAST, 300, 127),
        ("f64>i64", TOSA_CAST, INF, 2**63 - 1),
        ("f32>u8", ONNX_CAST, -0.7, 0),
        ("i32>i8", TOSA_CAST, 300, 44),
        ("i64>i48", TOSA_CAST, 2**47, -(2**47)),
        ("u8>i4", ONNX_CAST, 200, -8),
        ("bool>i8", TOSA_CAST, True, 1),
        ("f32>bool", ONNX_CAST, NAN, True),
        ("f32>f8e4m3fn", ONNX_SATURATING_CAST, 1000, 448.0),
        ("f32>f8e4m3fn", TOSA_CAST, 1000, NAN),
        ("f32>f8e5m2", ONNX_SATURATING_CAST, INF, 57344.0),
        ("i32>bf16", TOSA_CAST, 16842753, 16908288.0),
        ("u64>bf16", TOSA_CAST, 2**63 + 2**55 + 1, 2.0**63 + 2.0**56),
    ],
)
def test_settled_cases(chain, mode, number, result):
    assert repr(cast(number, chain, mode, settled=True)) == repr(result)


@pytest.mark.parametrize(
    ("chain", "mode", "number", "result"),
    [
        ("i32>bf16", TORCH_CAST, 16842753, 16777216.0),
        ("f64>f16", ONNX_CAST, 1 + 2.0**-11 + 2.0**-40, 1.0),
        ("f32>f8e4m3fnuz", ONNX_SATURATING_CAST, INF, 240.0),
        ("f32>f8e4m3fn", TORCH_CAST, 480, NAN),
        ("f32>f8e5m2", ONNX_CAST, 61440, INF),
        ("f64>f8e5m2", ONNX_CAST, 61439.99999, INF),
        ("f8e5m2>f8e5m2", ONNX_SATURATING_CAST, INF, INF),
        ("f32>i4", ONNX_CAST, 2.7, 2),
        ("f8e5m2>bool", ONNX_CAST, -0.0, False),
    ],
)
def test_disputed_cases_have_a_result_that_is_not_settled(chain, mode, number, result):
    assert repr(cast(number, chain, mode)) == repr(result)
    with pytest.raises(NotEvaluableError):
        cast(number, chain, mode, settled=True)


def test_convert_keeps_the_shape_and_spares_its_operand():
    array = np.arange(6.0).reshape(2, 3).T + 0.1
    array.flags.writeable = False
    assert convert(array, DType.F64, DType.I4, TOSA_CAST).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert convert(array[:0], DType.F64, DType.BF16, TOSA_CAST, settled=True).shape == (0, 2)


def test_other_dtypes_are_only_passed_through():
    words = np.array(["1"], numpy_dtype(DType.STRING))
    assert convert(words, DType.STRING, DType.STRING, ONNX_CAST) is words
    with pytest.raises(NotEvaluableError, match="string to f32"):
        convert(words, DType.STRING, DType.F32, ONNX_CAST)
