"""Edits the main graph's initializers in a serialized model, without copying the rest.

Protobuf copies a model's weights several times over to parse or serialize it, which takes ten
times the time and the memory. docs/onnx.md has the figures.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

Buffer = bytes | memoryview

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _DELIMITED = 0, 2
_NODE_TAG = 1 << 3 | _DELIMITED
_FIXED_BYTES = {1: 8, 5: 4}


class Stream(NamedTuple):
    """Bytes that are counted now and produced later."""

    length: int
    chunks: Iterable[Buffer]

    @staticmethod
    def of(data: Buffer) -> "Stream":
        return Stream(len(data), [data])


#: Gives what takes the place of a field's content, or None to leave it.
Edit = Callable[[memoryview], Stream | None]


def edit_initializers(model: Buffer, edit: Edit) -> Stream:
    """Raises `ValueError` if `model` is not protobuf."""
    return _edit_fields(memoryview(model), _GRAPH, lambda g: _edit_fields(g, _INITIALIZER, edit))


def edit_raw_data(tensor: Buffer, edit: Edit) -> Stream:
    return _edit_fields(memoryview(tensor), _RAW_DATA, edit)


def field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(content)) + content


def _edit_fields(message: memoryview, number: int, edit: Edit) -> Stream:
    pieces: list[Stream] = []
    copied, position, end = 0, 0, len(message)
    while position < end:
        tag = message[position]
        # Most fields are nodes, whose tag and length take three bytes at most.
        if tag == _NODE_TAG and position + 2 < end:
            low, high = message[position + 1], message[position + 2]
            if low & high < 0x80:
                position += 2 + low if low < 0x80 else 3 + (low & 0x7F | high << 7)
                continue
        tag, position = _read_varint(message, position)
        if tag & 7 == _DELIMITED:
            length, start = _read_varint(message, position)
            if tag >> 3 == number and (content := edit(message[start : start + length])):
                prefix = Stream.of(_varint(content.length))
                pieces += [Stream.of(message[copied:position]), prefix, content]
                copied = start + length
            position = start + length
        elif tag & 7 == _VARINT:
            _, position = _read_varint(message, position)
        elif tag & 7 in _FIXED_BYTES:
            position += _FIXED_BYTES[tag & 7]
        else:
            raise ValueError("unknown wire type")
        if not tag:
            raise ValueError("a field has no number")
    if position > end:
        raise ValueError("a field is cut short")
    pieces.append(Stream.of(message[copied:]))
    return Stream(sum(p.length for p in pieces), chain(*(p.chunks for p in pieces)))


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """Returns the number and the position after it."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position + shift // 7 + 1
        shift += 7
    raise ValueError("a number is cut short")


def _varint(number: int) -> bytes:
    shifts = range(0, number.bit_length() or 1, 7)
    return bytes((number >> shift) & 0x7F | 0x80 * (shift != shifts[-1]) for shift in shifts)
