"""Writes the file of a model's external weights, which is named after its content."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from onnx import TensorProto, numpy_helper
from xxhash import xxh3_64

from egraph.files import draft_in, synced, write_chunks
from egraph.formats.onnx.weights import BULK_BYTES, Span, Weights, byte_count, is_external, point_at
from egraph.formats.onnx.wire import Buffer

# Runtimes map a tensor into memory if it starts on a page.
_PAGE_BYTES = 4096
_VECTOR_BYTES = 64


def save_weights(
    moved: Sequence[TensorProto], weights: Weights, folders: Sequence[Path], files: dict[Path, bool]
) -> None:
    """Writes the same file to each folder, and notes in `files` whether it is new there."""
    for folder in folders:
        extents: list[tuple[int, int]] = []
        digest = xxh3_64()
        with draft_in(folder) as draft:
            with synced(draft) as file:
                write_chunks(file, _hashed(_laid_out(moved, weights, extents), digest.update))
            final = folder / f"weights-{digest.hexdigest()}.data"
            is_new = not final.exists()
            draft.replace(final)
            files[final] = is_new
    for tensor, (offset, length) in zip(moved, extents, strict=True):
        point_at(tensor, final.name, offset, length)
        tensor.data_location = TensorProto.EXTERNAL


def _laid_out(
    moved: Sequence[TensorProto], weights: Weights, extents: list[tuple[int, int]]
) -> Iterator[Buffer]:
    """The content of a weights file. Adds each tensor's offset and length to `extents`."""
    end = 0
    # Tied weights share their bytes.
    copied: dict[object, tuple[int, int]] = {}
    for index, tensor in enumerate(moved):
        place = weights.find(tensor) if is_external(tensor) else None
        key = place if isinstance(place, Span) else index
        if key not in copied:
            alignment = _PAGE_BYTES if byte_count(tensor) >= BULK_BYTES else _VECTOR_BYTES
            if padding := -end % alignment:
                yield bytes(padding)
            start = end = end + padding
            for chunk in [_raw_data(tensor, weights)] if place is None else weights.chunks(place):
                yield chunk
                end += len(chunk)
            copied[key] = (start, end - start)
        extents.append(copied[key])


def _raw_data(tensor: TensorProto, weights: Weights) -> bytes:
    if not tensor.HasField("raw_data"):
        tensor.CopyFrom(numpy_helper.from_array(weights.load(tensor), tensor.name))
    return tensor.raw_data


def _hashed(chunks: Iterator[Buffer], update: Callable[[Buffer], None]) -> Iterator[Buffer]:
    for chunk in chunks:
        update(chunk)
        yield chunk
