"""The output as edits to the text of the input, and to its list of resources."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from egraph.formats.tosa.emit import Names
from egraph.formats.tosa.literals import RESOURCE
from egraph.formats.tosa.scanner import Span
from egraph.formats.tosa.syntax import Document
from egraph.ir.graph import Array

#: Text, a stretch of the input, or text that is made only as it is written. Weights are the last
#: two, so that they are in memory one at a time.
Piece = str | slice | Callable[[], str]
Edit = tuple[Span, Sequence[Piece]]

#: Copies this small stay in the cache, and reuse their memory.
_CHUNK = 1 << 16


def splice(
    start: int, end: int, edits: Iterable[Edit], copy: Callable[[int, int], Piece] = slice
) -> Iterator[Piece]:
    """The input between two positions, with `edits` made."""
    for span, replacement in sorted(edits, key=lambda edit: edit[0]):
        yield from (copy(start, span[0]), *replacement)
        start = span[1]
    yield copy(start, end)


def edited(text: str, edits: Iterable[Edit], span: Span | None = None) -> Iterator[str]:
    """The output for the whole text or a span of it, a little at a time."""
    for piece in splice(*(span or (0, len(text))), edits):
        if isinstance(piece, slice):
            for at in range(piece.start, piece.stop, _CHUNK):
                yield text[at : min(at + _CHUNK, piece.stop)]
        else:
            yield piece() if callable(piece) else piece


class Resources:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._names = Names(document.blobs, "")
        self._new: dict[str, Sequence[Piece]] = {}

    def add(self, hint: str, width: int, load: Callable[[], Array]) -> str:
        """The name of a new resource, whose elements have `width` bytes each."""
        name, alignment = self._names.fresh(hint), width.to_bytes(4, "little")
        self._new[name] = (f'"0x{alignment.hex()}', lambda: load().tobytes().hex(), '"')
        return name

    def edit(self, listed: Span, edits: Sequence[Edit]) -> Edit:
        """List the new resources, and those that are still in use after `edits`."""
        text, found = self._document.text, []
        for piece in splice(0, len(text), [*edits, (listed, ())]):
            if isinstance(piece, str):
                found += RESOURCE.findall(piece)
            # `find` crosses a constant's hex digits far faster than the pattern does.
            elif isinstance(piece, slice) and text.find("resource", piece.start, piece.stop) >= 0:
                found += RESOURCE.findall(text, piece.start, piece.stop)
        used, blobs = {name.strip('"') for name in found}, self._document.blobs.items()
        kept = {name: [slice(*at)] for name, at in blobs if name in used and at[0] > listed[0]}
        pieces: list[Piece] = []
        for name, blob in (*kept.items(), *self._new.items()):
            key = name if name.replace(".", "_").isidentifier() else f'"{name}"'
            pieces += (",\n      ", f"{key}: ", *blob)
        return listed, pieces[1:]
