"""A TOSA model in MLIR text."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from pathlib import Path

from egraph.files import PathLike, replacing, write_chunks
from egraph.formats.tosa.evaluation import evaluate
from egraph.formats.tosa.new_ops import custom_op, new_op, op_for
from egraph.formats.tosa.reader import Reader, unlink
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.writer import write
from egraph.ir import Graph, Node, Program
from egraph.ir.dtypes import TOSA_CAST
from egraph.ir.graph import Array


class TosaProgram(Program):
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
        weakref.finalize(self, unlink, self.graphs).atexit = False

    def build(self, graphs: Sequence[Graph]) -> str:
        return "".join(write(self._reader, graphs))

    def save(self, graphs: Sequence[Graph], path: PathLike) -> None:
        with replacing(path) as file:
            write_chunks(file, map(str.encode, write(self._reader, graphs)))

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        return evaluate(node, operands, self)


def read(model: Path) -> Program:
    return TosaProgram(Document.open(model))
