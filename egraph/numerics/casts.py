"""What a cast gives, for every pair of dtypes and every mode."""

from fractions import Fraction
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from egraph.ir import CastMode, DType, NotEvaluableError
from egraph.ir.graph import Array
from egraph.numerics.arrays import in_row_order
from egraph.numerics.float_formats import Special
from egraph.numerics.grid import Number, Rounding, exponent_of, snap
from egraph.numerics.values import ValueSet

_NUMPY_TYPES: dict[DType, Any] = {
    DType.BOOL: np.bool_,
    DType.I2: ml_dtypes.int2,
    DType.U2: ml_dtypes.uint2,
    DType.I4: ml_dtypes.int4,
    DType.U4: ml_dtypes.uint4,
    DType.I8: np.int8,
    DType.U8: np.uint8,
    DType.I16: np.int16,
    DType.U16: np.uint16,
    DType.I32: np.int32,
    DType.U32: np.uint32,
    DType.I48: np.int64,
    DType.I64: np.int64,
    DType.U64: np.uint64,
    DType.F4E2M1: ml_dtypes.float4_e2m1fn,
    DType.F6E2M3: ml_dtypes.float6_e2m3fn,
    DType.F6E3M2: ml_dtypes.float6_e3m2fn,
    DType.F8E4M3FN: ml_dtypes.float8_e4m3fn,
    DType.F8E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
    DType.F8E5M2: ml_dtypes.float8_e5m2,
    DType.F8E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
    DType.F8E8M0: ml_dtypes.float8_e8m0fnu,
    DType.F16: np.float16,
    DType.BF16: ml_dtypes.bfloat16,
    DType.F32: np.float32,
    DType.F64: np.float64,
    DType.C64: np.complex64,
    DType.C128: np.complex128,
    DType.STRING: np.object_,
    DType.OPAQUE: np.object_,
}


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """How arrays hold this dtype. NumPy has no i48, which is held in an int64."""
    result: np.dtype[Any] = np.dtype(_NUMPY_TYPES[dtype])
    return result


def saturates(target: DType, mode: CastMode) -> bool:
    """Whether what is too large for a float dtype becomes its largest value."""
    return target is DType.F4E2M1 or (mode.saturates_fp8 and target.bits == 8)


@cache
def agreed_operands(source: DType, target: DType, mode: CastMode) -> ValueSet:
    """The operands whose result is defined and, double rounding aside, the same everywhere."""
    operands = ValueSet.of(source)
    if target.is_float:
        return _agreed_for_float(source, target, mode)
    if not source.is_float:
        return operands
    if target is DType.BOOL:
        # ONNX Runtime takes an fp8 -0 for true.
        is_disputed = source.bits == 8 and mode.may_round_twice
        return operands.excluding(Special.NEGATIVE_ZERO) if is_disputed else operands
    if target.bits == 4 and not mode.rounds_to_integer:
        # ONNX Runtime rounds to four bits where onnx.reference truncates.
        operands &= ValueSet.of(DType.I64).including(Special.ALL)
    if mode.clamps_to_integer:
        return operands.excluding(Special.NAN)
    return operands.within(*_rounding_into(target, mode))


def _agreed_for_float(source: DType, target: DType, mode: CastMode) -> ValueSet:
    operands, whole = ValueSet.of(source), ValueSet.of(target)
    if target is DType.F4E2M1:
        # NaN gives 6 in the ONNX specification, and a zero in onnx.reference.
        return operands.excluding(Special.NAN)
    if target.bits != 8 or not mode.may_round_twice:
        return operands
    is_fnuz = Special.NEGATIVE_ZERO not in whole.specials
    if mode.saturates_fp8 and is_fnuz:
        # An infinity gives NaN up to opset 23, and the largest value after.
        limit = ValueSet.of(DType.F32).high
        return operands.within(-limit, limit).including(operands.specials & Special.NAN)
    if mode.saturates_fp8:
        # ONNX Runtime skips a cast that changes no dtype, where onnx.reference saturates.
        return operands.excluding(Special.INFINITIES) if source is target else operands
    if is_fnuz:
        return operands
    # Recent PyTorch saturates f8e4m3fn, and ONNX Runtime misreads the first overflows of both.
    tie = np.float32(whole.high + 2.0 ** (exponent_of(whole.high) - whole.digits))
    limit = float(np.nextafter(tie, np.float32(0)))
    return operands.within(-limit, limit).including(operands.specials & whole.specials)


def _rounding_into(target: DType, mode: CastMode) -> tuple[Number, Number]:
    """The least and greatest f64 that round into an integer dtype's range."""
    whole, f64 = ValueSet.of(target), ValueSet.of(DType.F64)
    hair = Fraction(2) ** f64.quantum
    # The low limit is even and the high one odd, so a tie falls inside one and outside the other.
    half = Fraction(1, 2)
    below, above = (half, half - hair) if mode.rounds_to_integer else (1 - hair, 1 - hair)
    return (
        snap(int(whole.low) - below, f64.digits, f64.quantum, Rounding.UP),
        snap(int(whole.high) + above, f64.digits, f64.quantum, Rounding.DOWN),
    )


def convert(
    array: Array, source: DType, target: DType, mode: CastMode, *, settled: bool = False
) -> Array:
    """Cast every element, as runtimes do. The result may be `array` itself.

    Raises `NotEvaluableError` if the mode leaves a result undefined and, with `settled`, if
    specifications, their versions and runtimes do not all give the same one.
    """
    if not (source.is_numeric and target.is_numeric):
        if source is target:
            return array
        raise NotEvaluableError(f"a cast from {source} to {target} is not modelled")
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        if source is target:
            result = flat
        elif target.is_float:
            result = _to_float(flat, source, target, mode, settled)
        elif target is DType.BOOL:
            result = _native(flat, source) != 0
        elif source.is_float:
            result = _float_to_integer(_native(flat, source), target, mode)
        else:
            result = _wrap(_native(flat, source), target)
    if settled:
        agreed = agreed_operands(source, target, mode)
        if agreed != ValueSet.of(source) and not ValueSet.of_array(flat, source) <= agreed:
            raise NotEvaluableError(f"runtimes disagree on this cast from {source} to {target}")
    return result.reshape(array.shape)


def _native(array: Array, dtype: DType) -> Array:
    """The same numbers, in a type that the processor has."""
    if dtype.is_float:
        return in_row_order(array, numpy_dtype(DType.F32)) if dtype.bits < 32 else array
    return array.astype(np.int8) if dtype.bits < 8 else array


def _wrap(array: Array, target: DType) -> Array:
    held = numpy_dtype(target)
    if target.bits == 8 * held.itemsize:
        return array.astype(held)
    low = int(ValueSet.of(target).low)
    return ((array.astype(np.int64) - low & (1 << target.bits) - 1) + low).astype(held)


def _float_to_integer(array: Array, target: DType, mode: CastMode) -> Array:
    whole = ValueSet.of(target)
    rounded = np.rint(array) if mode.rounds_to_integer else np.trunc(array)
    # These two are exact in f32, as the high limit itself is not.
    below, above = rounded < float(whole.low), rounded >= float(whole.high + 1)
    undefined = np.isnan(rounded) if mode.clamps_to_integer else np.isnan(rounded) | below | above
    if undefined.any():
        raise NotEvaluableError(f"a cast of {array[undefined][0]} to {target} is undefined")
    held = numpy_dtype(target)
    result: Array = rounded.astype(np.int8 if target.bits < 8 else held)
    result[below], result[above] = whole.low, whole.high
    return result.astype(held, copy=False)


def _to_float(array: Array, source: DType, target: DType, mode: CastMode, settled: bool) -> Array:
    array = _native(array, source)
    if target.bits >= 32:
        return array.astype(numpy_dtype(target), copy=False)
    if ValueSet.of(source).fits(DType.F32):
        return _narrow(array.astype(np.float32, copy=False), target, mode)
    if not mode.may_round_twice:
        return _narrow(_round_to_odd(array), target, mode)
    twice = _narrow(array.astype(np.float32), target, mode)
    if settled:
        once = _narrow(_round_to_odd(array), target, mode)
        differs = (once != twice) & ~(np.isnan(once) & np.isnan(twice))
        if differs.any():
            raise NotEvaluableError(
                f"a cast of {array[differs][0]} to {target} depends on whether it goes through f32"
            )
    return twice


def _narrow(array: Array, target: DType, mode: CastMode) -> Array:
    """Round f32 to a narrower float."""
    if saturates(target, mode):
        largest = ValueSet.of(target).high
        array = np.clip(array, -largest, largest)
    return in_row_order(array, numpy_dtype(target))


def _round_to_odd(array: Array) -> Array:
    """Truncate to f32, and set the last bit of what is inexact.

    That bit breaks false ties, so a second rounding gives what a single one would have.
    """
    if array.dtype.kind in "iu" and array.itemsize == 8:
        # The same step first, to drop the eleven bits that f64 may have no room for.
        dropped = array & 0x7FF
        odd = (array - dropped) | (dropped != 0).astype(array.dtype) << 11
        array = np.where(np.abs(array.astype(np.float64)) < 2.0**53, array, odd)
    exact = array.astype(np.float64, copy=False)
    result = exact.astype(np.float32)
    overshot, undershot = np.abs(result) > np.abs(exact), np.abs(result) < np.abs(exact)
    bits = result.view(np.uint32)
    bits -= overshot
    bits |= overshot | undershot
    return result
