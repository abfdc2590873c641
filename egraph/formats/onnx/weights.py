"""The elements of tensors: in the model, in files beside it, or held until they are written."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np
from onnx import TensorProto, numpy_helper

from egraph.errors import InputError
from egraph.formats.onnx.protos import CODES, dtype_of_code
from egraph.formats.onnx.wire import Buffer
from egraph.ir import DType, Value
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype

#: The location of a tensor whose bytes are in `Weights.held`, at the index that its offset gives.
HELD = "#held"
#: Smaller tensors stay in the model, where shape inference can read them.
LARGE_BYTES = 1024
#: From this size on, a tensor is worth a page of padding, and worth keeping from protobuf.
BULK_BYTES = 1 << 16

#: Stays in the processor's cache between its reading and its writing.
_CHUNK_BYTES = 1 << 20


class Held(Protocol):
    def tobytes(self) -> bytes: ...


class Span(NamedTuple):
    path: Path
    offset: int
    length: int
    #: What `stamp_of` must still give for the file, if anything.
    stamp: tuple[int, ...] = ()


def stamp_of(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def byte_count(tensor: TensorProto) -> int:
    return (math.prod(tensor.dims) * dtype_of_code(tensor.data_type).bits + 7) // 8


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL or is_held(tensor)


def is_held(tensor: TensorProto) -> bool:
    entries = tensor.external_data
    return len(entries) == 3 and entries[0].value == HELD


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def set_raw_data(tensor: TensorProto, raw_data: Buffer) -> None:
    tensor.raw_data = bytes(raw_data)
    tensor.ClearField("external_data")
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.ClearField("data_location")


def _elements(constant: Value) -> Array:
    assert constant.load
    elements = np.asarray(constant.load(), numpy_dtype(constant.dtype))
    return elements.reshape(constant.static_shape or elements.shape)


class _Deferred(NamedTuple):
    constant: Value

    def tobytes(self) -> bytes:
        elements, is_packed = _elements(self.constant), self.constant.dtype.bits % 8
        return numpy_helper.from_array(elements).raw_data if is_packed else elements.tobytes()


class Weights:
    def __init__(self, label: str, folder: Path, linked_folder: Path | None = None) -> None:
        self.label = label
        #: What locations are relative to.
        self.folder = folder.resolve()
        #: Where links may also lead: the folder of the file that the model's own path links to.
        self._linked_folder = linked_folder or self.folder
        self.held: list[Span | Held] = []
        #: The size of each weights file that a tensor has been found in.
        self.files: dict[Path, int] = {}
        self._paths: dict[str, Path] = {}

    def fork(self) -> Weights:
        """The same weights, to which one writer can add its own."""
        fork = copy(self)
        fork.held = [*self.held]
        return fork

    def copy_held(self) -> None:
        """Read what is held in the model's own file, which may then change."""
        self.held = [memoryview(self._read(p)) if isinstance(p, Span) else p for p in self.held]

    def hold(self, tensor: TensorProto, elements: Span | Held, length: int) -> None:
        point_at(tensor, HELD, len(self.held), length)
        self.held.append(elements)

    def tensor_of(self, constant: Value, *, may_hold: bool) -> TensorProto:
        """A new constant. If it is held, it is not computed until it is written."""
        tensor = TensorProto(data_type=CODES[constant.dtype], dims=constant.static_shape)
        length = byte_count(tensor)
        if length < LARGE_BYTES or not may_hold or constant.dtype is DType.STRING:
            return numpy_helper.from_array(_elements(constant))
        self.hold(tensor, _Deferred(constant), length)
        return tensor

    def find(self, tensor: TensorProto) -> Span | Held:
        """Where an external tensor's bytes are. Refuses those that are not all there."""
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, needed = entries.get("location", ""), byte_count(tensor)
        numbers: Sequence[str] = (entries.get("offset") or "0", entries.get("length") or "0")
        if not all(number.isdecimal() for number in numbers):
            raise self._damaged(tensor, "has an offset or a length that is not a whole number")
        offset, length = int(numbers[0]), int(numbers[1]) or needed
        if length < needed and dtype_of_code(tensor.data_type) is not DType.OPAQUE:
            raise self._damaged(tensor, f"has {length} bytes, and its shape needs {needed}")
        if location == HELD and offset < len(self.held):
            return self.held[offset]
        if location not in self._paths:
            self._paths[location] = self._open(location)
        path = self._paths[location]
        if offset + length > self.files[path]:
            raise self._cut_short(path)
        return Span(path, offset, length)

    def chunks(self, place: Span | Held) -> Iterator[Buffer]:
        if not isinstance(place, Span):
            whole = memoryview(self._read(place))
            yield from (whole[at : at + _CHUNK_BYTES] for at in range(0, len(whole), _CHUNK_BYTES))
            return
        for start in range(0, place.length, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, place.length - start)
            yield self._read(place._replace(offset=place.offset + start, length=length))

    def load(self, tensor: TensorProto) -> Array:
        dtype = dtype_of_code(tensor.data_type)
        try:
            if is_external(tensor) and dtype.bits % 8:
                self.embed(tensor := deepcopy(tensor))
            if dtype.bits % 8 or not (is_external(tensor) or tensor.HasField("raw_data")):
                return numpy_helper.to_array(tensor)
            raw = self._read(self.find(tensor)) if is_external(tensor) else tensor.raw_data
            elements = np.frombuffer(raw, numpy_dtype(dtype)).reshape(tensor.dims[:])
            return elements if elements.flags.aligned else elements.copy()
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise self._damaged(tensor, "has data that does not fit its shape") from error

    def embed(self, tensor: TensorProto) -> None:
        """Move an external tensor's bytes into it."""
        set_raw_data(tensor, self._read(self.find(tensor)))

    def _read(self, place: Span | Held) -> Buffer:
        if not isinstance(place, Span):
            return place if isinstance(place, memoryview) else place.tobytes()
        try:
            with place.path.open("rb") as file:
                file.seek(place.offset)
                data = file.read(place.length)
                if place.stamp and place.stamp != stamp_of(file):
                    raise InputError(f"{self.label}: it has changed since it was read. Try again.")
        except OSError as error:
            raise self._unreadable(place.path, error) from error
        if len(data) < place.length:
            raise self._cut_short(place.path)
        return data

    def _open(self, location: str) -> Path:
        named = self.folder / location.replace("\0", "")
        path = Path(os.path.realpath(named))
        homes = (self.folder, self._linked_folder)
        stays_inside = Path(os.path.normpath(named)).is_relative_to(self.folder)
        if not stays_inside or not any(path.is_relative_to(home) for home in homes):
            raise InputError(
                f"{self.label}: the weights at {location!r} are outside the model's folder. "
                "Copy them into it, and save the model with a relative location."
            )
        try:
            if not stat.S_ISREG((status := path.stat()).st_mode):
                raise OSError(0, "Not a regular file")
        except OSError as error:
            raise self._unreadable(named, error) from error
        self.files[path] = status.st_size
        return path

    def _unreadable(self, path: Path, error: OSError) -> InputError:
        return InputError(
            f"{self.label}: cannot read its weights, {path}: {error.strerror}. "
            "Put the file that was saved with the model there."
        )

    def _cut_short(self, path: Path) -> InputError:
        return InputError(
            f"{self.label}: its weights file {path} is cut short. Copy or download it again."
        )

    def _damaged(self, tensor: TensorProto, fault: str) -> InputError:
        return InputError(f"{self.label}: tensor {tensor.name!r} {fault}. Export the model again.")
