"""Model files, and the weights files beside them."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from egraph.errors import InputError
from egraph.files import PathLike, replacing
from egraph.formats.onnx.protos import tensors
from egraph.formats.onnx.weights import (
    LARGE_BYTES,
    Span,
    Weights,
    byte_count,
    is_external,
    point_at,
)

#: Protobuf's limit.
MAX_FILE_BYTES = 2**31 - 1
#: Leaves room for the graph.
MAX_EMBEDDED_BYTES = MAX_FILE_BYTES - 2**27

# Runtimes map a tensor into memory if it starts on a page.
_PAGE_BYTES = 4096
_VECTOR_BYTES = 64


def load(path: Path) -> tuple[ModelProto, Weights]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: no ONNX file can pass 2 GB. Export it with external data.")
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise InputError(
            f"{path}: this is not an ONNX model, or it is cut short or nested too deep. "
            "Copy or export it again."
        ) from error
    weights = Weights(
        str(path), Path(os.path.normpath(path.absolute().parent)), path.resolve().parent
    )
    for tensor in filter(is_external, tensors(model)):
        weights.find(tensor)
    return model, weights


def embed_held(model: ModelProto, weights: Weights, first: int = 0) -> None:
    """Put the bytes that are held, from index `first` on, into the model."""
    if len(weights.held) > first:
        for tensor in tensors(model):
            if weights.held_index(tensor) >= first:
                weights.embed(tensor)


def save(model: ModelProto, weights: Weights, path: PathLike) -> None:
    """Write `model`, which is used up.

    The weights file is named after its content. So it is complete before the model that names it
    appears, and never takes the place of one that an older model, or another model, still needs.
    """
    everything = list(tensors(model))
    moved = [tensor for tensor in everything if is_external(tensor)]
    if sum(map(byte_count, everything)) > MAX_EMBEDDED_BYTES:
        moved = [t for t in everything if is_external(t) or _is_large_and_raw(t)]
    elif not weights.has_files and all(weights.held_index(tensor) >= 0 for tensor in moved):
        while moved:
            weights.embed(moved.pop())
    created = None
    try:
        with replacing(path) as file:
            created = _save_weights(moved, weights, Path(path).parent) if moved else None
            file.write(model.SerializeToString())
    except InputError:
        if created:
            created.unlink()
        raise


def _is_large_and_raw(tensor: TensorProto) -> bool:
    return byte_count(tensor) >= LARGE_BYTES and tensor.HasField("raw_data")


def _save_weights(moved: Sequence[TensorProto], weights: Weights, folder: Path) -> Path | None:
    """Returns the file, unless it was there before."""
    draft = folder / f".castopt-{secrets.token_hex(6)}.tmp"
    try:
        with draft.open("xb") as file:
            digest, extents = _stream(moved, weights, file)
            file.flush()
            os.fsync(file.fileno())
        final = folder / f"weights-{digest[:16]}.data"
        is_new = not final.exists()
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
    for tensor, (offset, length) in zip(moved, extents, strict=True):
        tensor.ClearField("raw_data")
        point_at(tensor, final.name, offset, length)
    return final if is_new else None


def _stream(
    moved: Sequence[TensorProto], weights: Weights, file: BinaryIO
) -> tuple[str, list[tuple[int, int]]]:
    """Returns a digest of what was written, and each tensor's offset and length."""
    digest = hashlib.sha256()
    extents = []
    # Tied weights share their bytes.
    copied: dict[object, tuple[int, int]] = {}
    for index, tensor in enumerate(moved):
        place = weights.find(tensor) if is_external(tensor) else None
        key = place if isinstance(place, Span) else index
        if key not in copied:
            alignment = _PAGE_BYTES if byte_count(tensor) >= 16 * _PAGE_BYTES else _VECTOR_BYTES
            padding = bytes(-file.tell() % alignment)
            digest.update(padding)
            file.write(padding)
            start = file.tell()
            for chunk in [tensor.raw_data] if place is None else weights.chunks(place):
                digest.update(chunk)
                file.write(chunk)
            copied[key] = (start, file.tell() - start)
        extents.append(copied[key])
    return digest.hexdigest(), extents
