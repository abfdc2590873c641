"""MLIR's types, as dtypes and shapes."""

import math
import re
from dataclasses import dataclass, field

from egraph.formats.tosa.scanner import Span
from egraph.formats.tosa.syntax import Document, Operation
from egraph.ir import DType, Shape

MAX_RANK = 32
MAX_ELEMENTS = 1 << 48

ELEMENTS = {dtype: dtype.label.replace("u", "ui") for dtype in DType if dtype.is_integer} | {
    DType.BOOL: "i1",
    DType.F4E2M1: "f4E2M1FN",
    DType.F6E2M3: "f6E2M3FN",
    DType.F6E3M2: "f6E3M2FN",
    DType.F8E4M3FN: "f8E4M3FN",
    DType.F8E4M3FNUZ: "f8E4M3FNUZ",
    DType.F8E5M2: "f8E5M2",
    DType.F8E5M2FNUZ: "f8E5M2FNUZ",
    DType.F8E8M0: "f8E8M0FNU",
    DType.F16: "f16",
    DType.BF16: "bf16",
    DType.F32: "f32",
    DType.F64: "f64",
}
DTYPES = {element: dtype for dtype, element in ELEMENTS.items()}

_TENSOR = re.compile(r"tensor\s*<\s*(\*\s*x\s*|(?:(?:[0-9]+|\?)\s*x\s*)*+)(.+)>", re.DOTALL)
_SHAPE = re.compile(r"!tosa\.shape<\s*([0-9]{1,4})\s*>")
_PER_TENSOR_QUANTIZED = re.compile(r"!quant\.uniform<[^{}]*>")
_COMMENT = re.compile(r'("[^"]*")|//.*')


@dataclass(frozen=True, slots=True)
class Type:
    dtype: DType
    shape: Shape | None
    #: The element type of a tensor with any encoding, or the whole of another type.
    element: str = field(compare=False)
    text: str = field(compare=False)

    @property
    def survives_layout(self) -> bool:
        """Whether an element means the same wherever in the tensor it lies."""
        return self.dtype is not DType.OPAQUE or bool(_PER_TENSOR_QUANTIZED.fullmatch(self.element))


def tensor_type(shape: Shape | None, element: str) -> Type:
    sizes = ["*"] if shape is None else [str(n) if isinstance(n, int) else "?" for n in shape]
    text = f"tensor<{'x'.join([*sizes, element])}>"
    return Type(DTYPES.get(element, DType.OPAQUE), shape, element, text)


def shape_type(rank: int) -> Type:
    text = f"!tosa.shape<{rank}>"
    return Type(DType.OPAQUE, (rank,), text, text)


class TypeReader:
    """Parses each distinct type in a document once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._types: dict[str, Type] = {}
        self._signatures: dict[str, tuple[list[Type], list[Type]]] = {}

    def at(self, span: Span) -> Type:
        text = self._document.text_at(span)
        if text not in self._types:
            self._types[text] = self._parse(_COMMENT.sub(r"\1", text).strip(), span[0])
        return self._types[text]

    def listed(self, start: int, end: int) -> list[Type]:
        """The types in `a, b`, or in `(a, b)`."""
        if self._document.text.startswith("(", start):
            start, end = start + 1, end - 1
        return [self.at(item) for item in self._document.items(start, end)]

    def signature(self, operation: Operation) -> tuple[list[Type], list[Type]]:
        """The operand and result types of an operation whose types are `(operands) -> results`."""
        document = self._document
        start, end = operation.types or (operation.end, operation.end)
        text = document.text[start:end]
        if text not in self._signatures:
            middle = document.type_end(start)
            results = self.listed(document.arrow_end(middle), end)
            self._signatures[text] = (self.listed(start, middle), results)
        operands, results = self._signatures[text]
        if len(operands) != len(operation.operands) or (
            operation.results and len(results) != len(operation.results)
        ):
            raise document.error(
                start, f"{operation.name} needs one type for each operand and result. Correct it."
            )
        return operands, results

    def _expanded(self, text: str) -> str:
        span = self._document.aliases.get(text)
        return self._document.text_at(span) if span else text

    def _parse(self, text: str, position: int) -> Type:
        expanded = self._expanded(text)
        if rank := _SHAPE.fullmatch(expanded):
            return shape_type(int(rank[1]))
        if not (tensor := _TENSOR.fullmatch(expanded)):
            return Type(DType.OPAQUE, None, expanded, text)
        element = self._expanded(tensor[2].strip())
        shape = None if "*" in tensor[1] else self._shape(tensor[1], position)
        return Type(DTYPES.get(element, DType.OPAQUE), shape, element, text)

    def _shape(self, text: str, position: int) -> Shape:
        sizes = [size.strip() for size in text.split("x")[:-1]]
        if len(sizes) <= MAX_RANK and all(len(size) < 20 for size in sizes):
            shape = tuple([None if size == "?" else int(size) for size in sizes])
            if math.prod([size or 1 for size in shape]) <= MAX_ELEMENTS:
                return shape
        raise self._document.error(
            position, f"a tensor is limited to {MAX_RANK} axes and 2^48 elements. Correct its type."
        )
