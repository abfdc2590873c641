"""Lowers `tosa.cast` to `linalg.generic` over `arith`, with the specification's values.

Every result is rounded once, to nearest even. Floats saturate on their way to integers, integers
wrap, and anything but zero is true.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from egraph.formats.tosa.edits import Edit
from egraph.formats.tosa.portable import portably_edited
from egraph.formats.tosa.syntax import Document, Operation, walk
from egraph.formats.tosa.tensor_types import ELEMENTS, Type, TypeReader
from egraph.ir import DType

_FRACTION_BITS = {DType.F32: 23, DType.F64: 52}
#: The floats that have no infinity or NaN to overflow to.
_SATURATION = {DType.F4E2M1: 6.0, DType.F6E2M3: 7.5, DType.F6E3M2: 28.0}
_F32_DIGITS = 24
#: Rounding to odd must leave two more digits than bf16 has, for a second rounding to be right.
_ODD_DIGITS = 10


class Scalar(NamedTuple):
    name: str
    type: str


def casts(document: Document) -> list[Operation]:
    return [operation for operation in walk(document.operations) if operation.name == "tosa.cast"]


def lower_casts(document: Document) -> Iterator[str]:
    """The document's text, in pieces. All but the casts is copied, in portable syntax."""
    text, types, stem = document.text, TypeReader(document), "%cast"
    edits: list[Edit] = []
    while stem in text:
        stem += f"_{len(stem)}"
    for index, operation in enumerate(casts(document)):
        operands, results = types.signature(operation)
        ranks = {None if x.shape is None else len(x.shape) for x in (*operands, *results)}
        is_simple = len(operands) == len(results) == len(ranks) == 1 and None not in ranks
        if not is_simple or any(x.dtype not in ELEMENTS for x in (*operands, *results)):
            raise document.error(
                operation.start,
                "only a cast between bool, integer or float tensors of one known rank can be "
                "lowered. Give the types, or lower this cast with another tool first.",
            )
        unsigned = document.attributes(*operation.attributes).get("input_unsigned", (0, 0))
        is_unsigned = "true" in document.text_at(unsigned)
        lines = _loop(operation, operands[0], results[0], _Body(f"{stem}{index}"), is_unsigned)
        indent = text[operation.lead : operation.start].rpartition("\n")[2]
        edits.append(((operation.start, operation.end), [f"\n{indent}".join(lines)]))
    return portably_edited(document, edits)


def _loop(
    operation: Operation, source: Type, target: Type, body: _Body, is_unsigned: bool
) -> Iterator[str]:
    operand, stem, shape = operation.operands[0], body.stem, target.shape or ()
    sizes = {axis: f"{stem}_size{axis}" for axis, size in enumerate(shape) if size is None}
    for axis, size in sizes.items():
        yield f"{stem}_axis{axis} = arith.constant {axis} : index"
        yield f"{size} = tensor.dim {operand}, {stem}_axis{axis} : {source.text}"
    yield f"{stem}_empty = tensor.empty({', '.join(sizes.values())}) : {target.text}"
    axes = ", ".join(f"d{axis}" for axis in range(len(shape)))
    identity, loops = f"affine_map<({axes}) -> ({axes})>", ", ".join(['"parallel"'] * len(shape))
    yield (
        f"{operation.results[0] if operation.results else stem} = linalg.generic "
        f"{{indexing_maps = [{identity}, {identity}], iterator_types = [{loops}]}} "
        f"ins({operand} : {source.text}) outs({stem}_empty : {target.text}) {{"
    )
    yield f"^bb0({stem}_in: {source.element}, {stem}_out: {target.element}):"
    result = body.cast(
        Scalar(f"{stem}_in", source.element), source.dtype, target.dtype, is_unsigned
    )
    yield from (f"  {line}" for line in body.lines)
    yield f"  linalg.yield {result.name} : {result.type}"
    yield f"}} -> {target.text}{operation.location}"


def _signless(dtype: DType) -> str:
    return ELEMENTS[dtype].removeprefix("u")


class _Body:
    """The scalar ops that cast one element."""

    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.lines: list[str] = []

    def cast(self, x: Scalar, source: DType, target: DType, is_unsigned: bool) -> Scalar:
        if source is target:
            return x
        # `arith` has signless integers only.
        x = self._convert("unrealized_conversion_cast", x, _signless(source), "builtin")
        if source.is_integer or source is DType.BOOL:
            x = self._from_integer(x, source, target, source.is_signed and not is_unsigned)
        else:
            wide = DType.F64 if source is DType.F64 else DType.F32
            x = self._from_float(self._convert("extf", x, wide.label), wide, target)
        return self._convert("unrealized_conversion_cast", x, ELEMENTS[target], "builtin")

    def _from_float(self, x: Scalar, source: DType, target: DType) -> Scalar:
        if target is DType.BOOL:
            return self._compare("cmpf une", x, 0.0)
        if target.is_integer:
            return self._saturated(self._rounded(x, source), target)
        if source is DType.F64 and target.bits < 32:
            x = self._float_to_odd(x)
        if target is DType.BF16:
            return self._to_bf16(x)
        if limit := _SATURATION.get(target):
            x = self._binary("maximumf", self._binary("minimumf", x, limit), -limit)
        return self._convert("extf" if target is DType.F64 else "truncf", x, ELEMENTS[target])

    def _from_integer(self, x: Scalar, source: DType, target: DType, is_signed: bool) -> Scalar:
        sign = "si" if is_signed else "ui"
        if target is DType.BOOL:
            return self._compare("cmpi ne", x, 0)
        if target.is_integer:
            grows = source is DType.BOOL or source.bits < target.bits
            return self._convert(f"ext{sign}" if grows else "trunci", x, _signless(target))
        # Only bf16 reaches the integers that f32 rounds.
        if target is DType.BF16 and source.bits > _F32_DIGITS:
            x = self._integer_to_odd(x, source.bits, is_signed)
        x = self._convert(f"{sign}tofp", x, "f64" if target is DType.F64 else "f32")
        return self._convert("truncf", x, ELEMENTS[target])

    def _rounded(self, x: Scalar, dtype: DType) -> Scalar:
        """Adding the least float that has no fraction bits rounds to an even integer."""
        whole = 2.0 ** _FRACTION_BITS[dtype]
        is_negative = self._compare("cmpf olt", x, 0.0)
        offset = self._select(is_negative, self._constant(-whole, x.type), whole)
        near = self._binary("subf", self._binary("addf", x, offset), offset)
        is_small = self._binary(
            "andi", self._compare("cmpf ogt", x, -whole), self._compare("cmpf olt", x, whole)
        )
        return self._select(is_small, near, x)

    def _saturated(self, x: Scalar, target: DType) -> Scalar:
        """Compares with the high limit plus one, which is a float though the limit may not be."""
        low = -(1 << target.bits - 1) if target.is_signed else 0
        beyond = low + (1 << target.bits)
        fits = self._compare("cmpf olt", x, float(beyond))
        inside = self._binary("andi", fits, self._compare("cmpf oge", x, float(low)))
        safe = self._select(inside, x, float(low))
        integer = self._convert("fptosi" if low else "fptoui", safe, _signless(target))
        return self._select(fits, integer, beyond - 1)

    def _to_bf16(self, x: Scalar) -> Scalar:
        """Round an f32's bits: `truncf` flushes subnormals to zero on CPUs with AVX512-BF16."""
        bits = self._convert("bitcast", x, "i32")
        high = self._binary("shrui", bits, 16)
        under_half = self._binary("addi", self._binary("andi", high, 1), 0x7FFF)
        rounded = self._binary("shrui", self._binary("addi", bits, under_half), 16)
        quiet = self._binary("ori", high, 0x40)
        result = self._select(self._compare("cmpf uno", x, x), quiet, rounded)
        return self._convert("bitcast", self._convert("trunci", result, "i16"), "bf16")

    def _float_to_odd(self, x: Scalar) -> Scalar:
        """Truncate an f64 to f32 and set the last bit if that is inexact, to break false ties."""
        near = self._convert("truncf", x, "f32")
        back = self._convert("extf", near, "f64")
        is_negative = self._compare("cmpf olt", x, 0.0)
        overshot = self._select(
            is_negative, self._compare("cmpf olt", back, x), self._compare("cmpf ogt", back, x)
        )
        is_inexact = self._compare("cmpf one", back, x)
        bits = self._convert("bitcast", near, "i32")
        bits = self._binary("subi", bits, self._convert("extui", overshot, "i32"))
        bits = self._binary("ori", bits, self._convert("extui", is_inexact, "i32"))
        return self._convert("bitcast", bits, "f32")

    def _integer_to_odd(self, x: Scalar, bits: int, is_signed: bool) -> Scalar:
        """Fold the low bits that f32 may have no room for into the one above them."""
        size = self._binary("xori", x, self._binary("shrsi", x, bits - 1)) if is_signed else x
        mask = self._constant(0, x.type)
        for digits in range(_F32_DIGITS, bits, _F32_DIGITS - _ODD_DIGITS):
            is_shorter = self._compare("cmpi ult", size, 1 << digits)
            mask = self._select(is_shorter, mask, (1 << digits - _ODD_DIGITS) - 1)
        carried = self._binary("addi", self._binary("andi", x, mask), mask)
        return self._binary("andi", self._binary("ori", x, carried), self._binary("xori", mask, -1))

    def _emit(self, text: str, type: str) -> Scalar:
        name = f"{self.stem}_{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Scalar(name, type)

    def _constant(self, number: Scalar | float, type: str) -> Scalar:
        if isinstance(number, Scalar):
            return number
        literal = f"{number:.1f}" if isinstance(number, float) else number
        return self._emit(f"arith.constant {literal} : {type}", type)

    def _binary(self, op: str, x: Scalar, y: Scalar | float) -> Scalar:
        y = self._constant(y, x.type)
        return self._emit(f"arith.{op} {x.name}, {y.name} : {x.type}", x.type)

    def _compare(self, op: str, x: Scalar, y: Scalar | float) -> Scalar:
        return self._binary(f"{op},", x, y)._replace(type="i1")

    def _select(self, condition: Scalar, x: Scalar, y: Scalar | float) -> Scalar:
        return self._binary(f"select {condition.name},", x, y)

    def _convert(self, op: str, x: Scalar, type: str, dialect: str = "arith") -> Scalar:
        if x.type == type:
            return x
        return self._emit(f"{dialect}.{op} {x.name} : {x.type} to {type}", type)
