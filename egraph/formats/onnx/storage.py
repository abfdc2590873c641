"""Loads and saves model files, without passing their weights through protobuf."""

from functools import partial
from mmap import ACCESS_COPY, mmap
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto

from egraph.errors import InputError
from egraph.files import PathLike, replacing, write_chunks
from egraph.formats.onnx import wire
from egraph.formats.onnx.protos import tensors
from egraph.formats.onnx.weights import (
    BULK_BYTES,
    HELD,
    LARGE_BYTES,
    Span,
    Weights,
    byte_count,
    is_external,
    is_held,
    set_raw_data,
    stamp_of,
)
from egraph.formats.onnx.weights_file import save_weights
from egraph.formats.onnx.wire import Stream

#: Protobuf's limit.
MAX_FILE_BYTES = 2**31 - 1
#: Leaves room for the graph.
MAX_EMBEDDED_BYTES = MAX_FILE_BYTES - 2**27

_HELD_MARK = HELD.encode()


def load(path: Path) -> tuple[ModelProto, Weights]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: no ONNX file can pass 2 GB. Export it with external data.")
    weights = Weights(str(path), path.parent, path.resolve().parent)
    try:
        with path.open("rb") as file:
            content = memoryview(mmap(file.fileno(), 0, access=ACCESS_COPY))
            whole = Span(path.resolve(), 0, len(content), stamp_of(file))
        light = wire.edit_initializers(content, partial(_set_aside, weights, whole, content))
        model = ModelProto.FromString(b"".join(light.chunks))
    except (DecodeError, ValueError) as error:
        raise InputError(
            f"{path}: this is not an ONNX model, or it is cut short or nested too deep. "
            "Copy or export it again."
        ) from error
    for tensor in filter(is_external, tensors(model)):
        weights.find(tensor)
    return model, weights


def _set_aside(
    weights: Weights, whole: Span, content: memoryview, serialized: memoryview
) -> Stream | None:
    """A large tensor without its bytes, whose place in the file `weights` then holds."""
    if len(serialized) < BULK_BYTES:
        return None
    found: list[memoryview] = []

    def take(raw_data: memoryview) -> Stream:
        found.append(raw_data)
        return Stream.of(b"")

    tensor = TensorProto.FromString(b"".join(wire.edit_raw_data(serialized, take).chunks))
    if not found or is_external(tensor):
        return None
    start, place = (np.frombuffer(view, np.uint8).ctypes.data for view in (content, found[-1]))
    length = len(found[-1])
    weights.hold(tensor, whole._replace(offset=place - start, length=length), length)
    return Stream.of(tensor.SerializeToString())


def _put_back(weights: Weights, serialized: memoryview) -> Stream | None:
    data = bytes(serialized)
    if _HELD_MARK not in data or not is_held(tensor := TensorProto.FromString(data)):
        return None
    length = int(tensor.external_data[2].value)
    raw_data = Stream(length, weights.chunks(weights.find(tensor)))
    set_raw_data(tensor, b"")
    return wire.edit_raw_data(tensor.SerializeToString(), lambda _: raw_data)


def save(model: ModelProto, weights: Weights, path: PathLike) -> list[Path]:
    """Write `model`, which is used up, and return the files of its weights.

    The weights file is named after its content. So it is complete before the model that names it
    appears, and never takes the place of one that an older model, or another model, still needs.
    """
    if Path(path).resolve() in weights.files:
        raise InputError(f"{path}: this file holds the model's weights. Choose another name.")
    everything = list(tensors(model))
    moved = [tensor for tensor in everything if is_external(tensor)]
    if sum(map(byte_count, everything)) > MAX_EMBEDDED_BYTES:
        numeric = (t for t in everything if t.data_type != TensorProto.STRING)
        moved = [t for t in numeric if is_external(t) or byte_count(t) >= LARGE_BYTES]
    elif not weights.files and all(map(is_held, moved)):
        moved = []
        for tensor in filter(is_held, everything[len(model.graph.initializer) :]):
            weights.embed(tensor)
    # Weights are looked for beside the name that a model is opened by, so a link needs a copy.
    folders = {
        folder.resolve(): folder for folder in (Path(path).resolve().parent, Path(path).parent)
    }
    files: dict[Path, bool] = {}
    try:
        with replacing(path) as file:
            if moved:
                save_weights(moved, weights, [*folders.values()], files)
            whole = Stream.of(light := model.SerializeToString())
            if _HELD_MARK in light:
                whole = wire.edit_initializers(light, partial(_put_back, weights))
            write_chunks(file, whole.chunks)
    except InputError:
        for weights_file in filter(files.get, files):
            weights_file.unlink()
        raise
    return [*files]
