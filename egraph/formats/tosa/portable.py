"""MLIR text that LLVM 22 and its successors all read, and so Arm's tools and IREE."""

import re
from collections.abc import Iterator, Sequence

from egraph.formats.tosa.edits import Edit, edited
from egraph.formats.tosa.literals import Literal, format_dense
from egraph.formats.tosa.syntax import Document, Operation, walk
from egraph.formats.tosa.tensor_types import TypeReader
from egraph.ir import DType

#: The attributes whose values LLVM 22's custom syntax writes as bare words.
_ENUMS = {"mode": "resize_mode", "nan_mode": "nan_mode", "rounding_mode": "rounding_mode"}
_OF_TRUTHS = re.compile(r"i1\s*>")


def portably_edited(document: Document, edits: Sequence[Edit]) -> Iterator[str]:
    """The whole output. The resources that follow the ops are passed on unread."""
    end = document.operations[-1].end
    code = edited(document.text, [edit for edit in edits if edit[0][0] < end], (0, end))
    output = Document("".join(code), document.label)
    types = TypeReader(output)
    changes = [
        edit
        for op in walk(output.operations)
        if op.has_grammar and op.name.startswith("tosa.")
        for edit in (*_in_generic_syntax(output, op), *_with_listed_truths(output, op, types))
    ]
    yield from edited(output.text, changes)
    rest = [edit for edit in edits if edit[0][0] >= end]
    yield from edited(document.text, rest, (end, len(document.text)))


def _in_generic_syntax(document: Document, op: Operation) -> Iterator[Edit]:
    """For an op with a dictionary of attributes, which later versions write as keywords."""
    spans = {} if op.is_generic else document.attributes(*op.attributes)
    if spans and not any(map(document.is_keyword, spans.values())):
        yield (op.name_start, op.attributes[0]), [f'"{op.name}"({", ".join(op.operands)})']
        for key, enum in _ENUMS.items():
            if key in spans and (word := document.text_at(spans[key]).strip()).isidentifier():
                yield spans[key], [f"#tosa.{enum}<{word}>"]


def _with_listed_truths(document: Document, op: Operation, types: TypeReader) -> Iterator[Edit]:
    """In hex, LLVM 22 packs eight truth values in a byte, and later versions do not."""
    if op.name != "tosa.const" or not (op.types and _OF_TRUTHS.search(document.text, *op.types)):
        return
    start, _ = document.attributes(*op.attributes)["values"]
    if document.text.startswith('dense<"', start):
        literal = Literal.of(document, op, start, types.signature(op)[1][0])
        if literal and literal.dtype is DType.BOOL:
            yield (start, literal.span[1] + len('">')), [format_dense(literal(), DType.BOOL)]
