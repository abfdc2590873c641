"""A TOSA model in MLIR text, which Arm's tools make from the binary forms and back."""

from __future__ import annotations

from collections.abc import Sequence
from io import IncrementalNewlineDecoder
from mmap import ACCESS_COPY, mmap
from pathlib import Path

from egraph.errors import InputError
from egraph.files import PathLike, replacing, write_chunks
from egraph.formats.tosa import binary
from egraph.formats.tosa.edits import edited
from egraph.formats.tosa.evaluation import evaluate
from egraph.formats.tosa.new_ops import custom_op, new_op, op_for
from egraph.formats.tosa.portable import portably_edited
from egraph.formats.tosa.reader import Reader
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.writer import edits_for
from egraph.ir import Graph, Node, Program
from egraph.ir.dtypes import TOSA_CAST
from egraph.ir.graph import Array

MAX_FILE_BYTES = 16 << 30


class TosaProgram(Program):
    suffix = ".mlir"
    cast_mode = TOSA_CAST
    outputs_may_forward = True
    op = staticmethod(new_op)
    op_for = staticmethod(op_for)
    custom_op = staticmethod(custom_op)

    def __init__(self, document: Document) -> None:
        self._reader = Reader(document)
        self.document = document
        self.label = document.label
        self.graphs = self._reader.graphs

    def build(self, graphs: Sequence[Graph]) -> str:
        return "".join(edited(self.document.text, edits_for(self._reader, graphs)))

    def save(self, graphs: Sequence[Graph], path: PathLike) -> None:
        with replacing(path) as file:
            if binary.is_binary(Path(path)):
                file.write(binary.encoded(self.build(graphs), Path(path)))
            else:
                text = portably_edited(self.document, edits_for(self._reader, graphs))
                write_chunks(file, map(str.encode, text))

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        return evaluate(node, operands, self)


def read(path: Path) -> Program:
    if binary.is_binary(path):
        return TosaProgram(Document(binary.decoded(path), str(path)))
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: MLIR text is limited to 16 GiB. Split the model.")
        # Unlike `read_text`, this makes only one copy of the weights.
        with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_COPY) as data:
            text = str(data, "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8, or if it is MLIR "
            "bytecode, end its name in .mlirbc."
        ) from error
    text = IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    return TosaProgram(Document(text, str(path)))
