"""The elements of constants: read from the text when asked for, and written exactly."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from egraph.formats.tosa.scanner import GAP, STRING, Span
from egraph.formats.tosa.syntax import Document, Operation
from egraph.formats.tosa.tensor_types import Type
from egraph.ir import DType
from egraph.ir.dtypes import TOSA_CAST
from egraph.ir.graph import Array
from egraph.numerics.casts import convert, numpy_dtype

#: Group 1 is the name of a resource.
RESOURCE = re.compile(rf"dense_resource\s*+<\s*+([\w$.-]++|{STRING})\s*+>")

_DENSE = re.compile(rf"dense{GAP}(?=<)")
_COMMENT = re.compile(r"//.*")
_SEPARATORS = str.maketrans("[],", "   ")
_TRUTH = {"true": 1, "false": 0}
#: A resource starts with its alignment, as four bytes.
_ALIGNMENT_DIGITS = 8
_LONGEST_LIST = 16


@dataclass(eq=False)
class Literal:
    """A constant of the file. Calling it decodes its elements."""

    document: Document
    operation: Operation
    type: Type
    dtype: DType
    shape: tuple[int, ...]
    #: Hex digits, or else the text of a number or of nested lists.
    span: Span
    is_hex: bool

    def __call__(self) -> Array:
        text = self.document.text_at(self.span)
        try:
            if self.is_hex:
                flat = _from_bytes(bytes.fromhex(text), self.dtype, math.prod(self.shape))
            else:
                flat = parse_numbers(_COMMENT.sub("", text).translate(_SEPARATORS), self.dtype)
            if flat.size == 1 and "[" not in text:
                return np.broadcast_to(flat.reshape(()), self.shape)
            return flat.reshape(self.shape)
        except (ValueError, OverflowError) as error:
            raise self._mismatch() from error

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        return tuple(self().ravel().tolist())

    @staticmethod
    def of(document: Document, operation: Operation, start: int, type: Type) -> Literal | None:
        """The literal at `start`, unless its elements are left out or cannot be decoded."""
        text = document.text
        dtype = DType.I64 if operation.name == "tosa.const_shape" else type.dtype
        if resource := RESOURCE.match(text, start):
            name = resource[1].strip('"')
            if name == "__elided__":
                return None
            if name not in document.blobs:
                raise document.error(
                    start, f"the resource {name!r} is missing. Export the model with its weights."
                )
            (start, end), is_hex = document.blobs[name], True
            start += _ALIGNMENT_DIGITS
        elif dense := _DENSE.match(text, start):
            start, end = document.gap_end(dense.end() + 1), document.group_end(dense.end()) - 1
            if is_hex := text.startswith('"0x', start):
                end = document.string_end(start)
        else:
            return None
        shape = tuple([size for size in type.shape or () if isinstance(size, int)])
        if not dtype.is_numeric or shape != type.shape:
            return None
        span = (start + len('"0x'), end - 1) if is_hex else (start, end)
        literal = Literal(document, operation, type, dtype, shape, span, is_hex)
        if is_hex and (span[1] - span[0]) / 2 not in _byte_counts(dtype, math.prod(shape)):
            raise literal._mismatch()
        return literal

    def _mismatch(self) -> Exception:
        return self.document.error(
            self.operation.start,
            f"the elements of this constant do not make a {self.type.text}. Export it again.",
        )


def _byte_counts(dtype: DType, count: int) -> Sequence[int]:
    """One element stands for all. LLVM 22 packs eight truth values in a byte, and 24 does not."""
    width = -(-dtype.bits // 8)
    return width, width * count, -(-count // 8) if dtype is DType.BOOL else width


def _from_bytes(data: bytes, dtype: DType, count: int) -> Array:
    octets = np.frombuffer(data, np.uint8)
    if dtype is DType.BOOL:
        is_packed = len(data) != count and len(data) == -(-count // 8)
        truths = np.unpackbits(octets, count=count, bitorder="little") if is_packed else octets
        return truths.astype(np.bool_)
    if dtype is DType.I48:
        return np.pad(octets.reshape(-1, 6), ((0, 0), (2, 0))).view(np.int64).ravel() >> 16
    return (octets & 0xF if dtype.bits == 4 else octets).view(numpy_dtype(dtype))


def parse_numbers(text: str, dtype: DType) -> Array:
    """The numbers between the spaces of `text`. Raises ValueError or OverflowError."""
    words = text.split()
    if not dtype.is_float:
        integers = [
            _TRUTH[word] if word in _TRUTH else int(word, 16 if "x" in word else 10)
            for word in words
        ]
        # A signless integer may be written as signed or as unsigned.
        bits = np.array([number % (1 << 64) for number in integers], np.uint64)
        return convert(bits, DType.U64, dtype, TOSA_CAST)
    decimals = np.array([0.0 if "x" in word else float(word) for word in words], np.float64)
    floats = np.array(convert(decimals, DType.F64, dtype, TOSA_CAST))
    if "x" in text:
        patterns = floats.view(f"u{floats.itemsize}")
        for index, word in enumerate(words):
            if "x" in word:
                patterns[index] = int(word, 16)
    return floats


def format_numbers(array: Array, dtype: DType) -> list[str]:
    flat = array.ravel()
    if dtype is DType.BOOL:
        return ["true" if truth else "false" for truth in flat.tolist()]
    if not dtype.is_float:
        return [str(number) for number in flat.tolist()]
    return [
        np.format_float_scientific(number, trim="0") if math.isfinite(number) else f"0x{bits:X}"
        for number, bits in zip(flat.tolist(), flat.view(f"u{flat.itemsize}").tolist(), strict=True)
    ]


def takes_hex(dtype: DType, shape: Sequence[int]) -> bool:
    """Whether a constant is large, and all versions of MLIR agree on its bytes."""
    return math.prod(shape) > _LONGEST_LIST and dtype not in (DType.BOOL, DType.I48)


def format_dense(array: Array, dtype: DType) -> str:
    if not array.size:
        return "dense<>"
    patterns = array.view(f"u{array.itemsize}")
    if (patterns == patterns.flat[0]).all():
        return f"dense<{format_numbers(array.flat[:1], dtype)[0]}>"
    if takes_hex(dtype, array.shape):
        return f'dense<"0x{array.tobytes().hex()}">'
    items = format_numbers(array, dtype)
    for size in reversed(array.shape):
        items = [f"[{', '.join(items[i : i + size])}]" for i in range(0, len(items), size)]
    return f"dense<{items[0]}>"
