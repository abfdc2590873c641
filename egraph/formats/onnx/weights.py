"""The elements of tensors: in the model, in files beside it, or held until they are written."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from egraph.errors import InputError
from egraph.formats.onnx.protos import CODES, dtype_of_code
from egraph.ir import DType

if TYPE_CHECKING:
    from egraph.ir.graph import Array

#: The location of a tensor whose bytes are in `Weights.held`, at the index that its offset gives.
HELD = "#held"
#: Smaller tensors stay in the model, where shape inference can read them.
LARGE_BYTES = 1024

_CHUNK_BYTES = 1 << 22


class Held(Protocol):
    def tobytes(self) -> bytes: ...


class Span(NamedTuple):
    path: Path
    offset: int
    length: int


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(CODES[dtype])


def byte_count(tensor: TensorProto) -> int:
    return (math.prod(tensor.dims) * dtype_of_code(tensor.data_type).bits + 7) // 8


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


@dataclass(slots=True)
class Weights:
    label: str
    #: What locations are relative to.
    folder: Path
    #: Where links in `folder` may also lead: the folder of the file that the model's path links to.
    linked_folder: Path | None = None
    held: list[Held] = field(default_factory=list)
    _files: dict[str, tuple[Path, int]] = field(default_factory=dict)

    def fork(self) -> Weights:
        """The same weights, to which one writer can add its own."""
        return Weights(self.label, self.folder, self.linked_folder, [*self.held], self._files)

    def hold(self, tensor: TensorProto, elements: Held) -> None:
        point_at(tensor, HELD, len(self.held), byte_count(tensor))
        self.held.append(elements)

    @property
    def has_files(self) -> bool:
        return bool(self._files)

    def held_index(self, tensor: TensorProto) -> int:
        """Where in `held` the tensor's bytes are, or -1."""
        entries = tensor.external_data
        return int(entries[1].value) if len(entries) > 1 and entries[0].value == HELD else -1

    def find(self, tensor: TensorProto) -> Span | Held:
        """Where an external tensor's bytes are. Refuses those that are not all there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, needed = entries.get("location", ""), byte_count(tensor)
        numbers: Sequence[str] = (entries.get("offset") or "0", entries.get("length") or "0")
        if not all(number.isdecimal() for number in numbers):
            raise self._damaged(tensor, "has an offset or a length that is not a whole number")
        offset, length = int(numbers[0]), int(numbers[1]) or needed
        if location == HELD and offset < len(self.held):
            return self.held[offset]
        if length < needed and dtype_of_code(tensor.data_type) is not DType.OPAQUE:
            raise self._damaged(tensor, f"has {length} bytes, and its shape needs {needed}")
        if location not in self._files:
            self._files[location] = self._open(location)
        path, size = self._files[location]
        if offset + length > size:
            raise self._cut_short(path)
        return Span(path, offset, length)

    def chunks(self, place: Span | Held) -> Iterator[bytes]:
        if not isinstance(place, Span):
            yield place.tobytes()
            return
        for start in range(0, place.length, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, place.length - start)
            yield self._read(Span(place.path, place.offset + start, length))

    def load(self, tensor: TensorProto) -> Array:
        dtype = dtype_of_code(tensor.data_type)
        try:
            if not is_external(tensor) and not tensor.HasField("raw_data"):
                return numpy_helper.to_array(tensor)
            raw = self._bytes(tensor) if is_external(tensor) else tensor.raw_data
            if dtype.bits % 8:
                packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
                return numpy_helper.to_array(packed)
            return np.frombuffer(raw, numpy_dtype(dtype)).reshape(tensor.dims[:])
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise self._damaged(tensor, "has data that does not fit its shape") from error

    def embed(self, tensor: TensorProto) -> None:
        """Move an external tensor's bytes into it."""
        tensor.raw_data = self._bytes(tensor)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _bytes(self, tensor: TensorProto) -> bytes:
        place = self.find(tensor)
        return self._read(place) if isinstance(place, Span) else place.tobytes()

    def _read(self, span: Span) -> bytes:
        try:
            with span.path.open("rb") as file:
                file.seek(span.offset)
                data = file.read(span.length)
        except OSError as error:
            raise self._unreadable(span.path, error) from error
        if len(data) < span.length:
            raise self._cut_short(span.path)
        return data

    def _open(self, location: str) -> tuple[Path, int]:
        named = self.folder / location.replace("\0", "")
        path = Path(os.path.realpath(named))
        homes = (self.folder.resolve(), self.linked_folder or self.folder.resolve())
        stays_inside = Path(os.path.normpath(named)).is_relative_to(self.folder)
        if not stays_inside or not any(path.is_relative_to(home) for home in homes):
            raise InputError(
                f"{self.label}: the weights at {location!r} are outside the model's folder. "
                "Copy them into it, and save the model with a relative location."
            )
        try:
            size = path.stat().st_size
        except OSError as error:
            raise self._unreadable(named, error) from error
        if not path.is_file():
            raise self._unreadable(named, OSError(0, "Not a regular file"))
        return path, size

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
