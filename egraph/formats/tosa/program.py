"""A TOSA model in MLIR text."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egraph.files import PathLike, replacing, write_chunks
from egraph.formats.tosa import new_ops
from egraph.formats.tosa.evaluation import evaluate
from egraph.formats.tosa.reader import Reader, unlink
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.writer import write
from egraph.ir import Graph, Node, Op, Program, Value
from egraph.ir.dtypes import TOSA_CAST

if TYPE_CHECKING:
    from egraph.ir.graph import Array


class TosaProgram(Program):
    cast_mode = TOSA_CAST
    outputs_may_forward = True

    def __init__(self, document: Document) -> None:
        self._reader = Reader(document)
        self.document = document
        self.label = document.label
        self.graphs = self._reader.graphs
        weakref.finalize(self, unlink, self.graphs).atexit = False

    def op(self, kind: str) -> Op | None:
        return new_ops.new_op(kind)

    def op_for(
        self, kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
    ) -> Op | None:
        return new_ops.op_for(kind, operands, result, attributes)

    def custom_op(self, name: str) -> Op | None:
        return new_ops.custom_op(name)

    def build(self, graphs: Sequence[Graph]) -> str:
        return "".join(write(self._reader, graphs))

    def save(self, graphs: Sequence[Graph], path: PathLike) -> None:
        with replacing(path) as file:
            write_chunks(file, map(str.encode, write(self._reader, graphs)))

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        return evaluate(node, operands, self)


def read(model: Path) -> Program:
    return TosaProgram(Document.open(model))
