"""Writing new constants, and the resources that hold the large ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from egraph.formats.tosa.emit import Names, Style, new_head
from egraph.formats.tosa.literals import RESOURCE, format_blob, format_dense, takes_hex
from egraph.formats.tosa.syntax import Document
from egraph.formats.tosa.tensor_types import Type, tensor_type
from egraph.ir import DType
from egraph.ir.graph import Array

#: Text, a stretch of the input, or text that is made only as it is written. Weights are the last
#: two, so that they are in memory one at a time.
Piece = str | slice | Callable[[], str]


class ConstantWriter:
    def __init__(self, document: Document, style: Style) -> None:
        self.document = document
        self.style = style
        self._names = Names(document.blobs, "")
        self._blobs: dict[str, Callable[[], Array]] = {}

    def definition(self, name: str, type: Type, load: Callable[[], Array]) -> Piece:
        """The op that defines a constant tensor or shape."""
        shape = [size for size in type.shape or () if isinstance(size, int)]
        is_shape = type.dtype is DType.OPAQUE
        stored = tensor_type(type.shape, "index").text if is_shape else type.text

        def op_text(elements: str) -> str:
            values = {"values": f"{elements} : {stored}"}
            head = new_head(self.style, "const_shape" if is_shape else "const", (), values)
            return f"{name} = {head}: () -> {type.text}"

        if self.document.blobs and not is_shape and takes_hex(type.dtype, shape):
            resource = self._names.fresh(f"castopt_{name[1:]}")
            self._blobs[resource] = load
            return op_text(f"dense_resource<{resource}>")
        dtype = DType.I64 if is_shape else type.dtype
        return lambda: op_text(format_dense(load().reshape(shape), dtype))

    def with_resources(self, pieces: Sequence[Piece], end: int) -> Iterator[str]:
        """`pieces`, then the input from `end` on with the resources that are still in use."""
        document, blob_list = self.document, self.document.blob_list
        for piece in pieces:
            if isinstance(piece, slice):
                yield from document.chunks(piece.start, piece.stop)
            else:
                yield piece() if callable(piece) else piece
        if blob_list and blob_list[0] >= end:
            yield from document.chunks(end, blob_list[0])
            used = self._resources_in([*pieces, slice(end, blob_list[0])])
            for index, (name, blob) in enumerate(self._entries(used)):
                key = name if name.replace(".", "_").isidentifier() else f'"{name}"'
                yield f",\n      {key}: " if index else f"{key}: "
                yield from blob
            end = blob_list[1]
        yield from document.chunks(end, len(document.text))

    def _resources_in(self, pieces: Sequence[Piece]) -> set[str]:
        names: list[str] = []
        text = self.document.text
        for piece in pieces:
            # `find` crosses a constant's hex digits far faster than the pattern does.
            if (
                isinstance(piece, slice)
                and text.find("dense_resource", piece.start, piece.stop) >= 0
            ):
                names += RESOURCE.findall(text, piece.start, piece.stop)
            elif isinstance(piece, str):
                names += RESOURCE.findall(piece)
        return {name.strip('"') for name in names}

    def _entries(self, used: set[str]) -> Iterator[tuple[str, Iterable[str]]]:
        for name, span in self.document.blobs.items():
            if name in used:
                yield name, self.document.chunks(*span)
        for name, load in self._blobs.items():
            yield name, format_blob(load())
