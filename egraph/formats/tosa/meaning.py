"""What one use of a TOSA op means, in the catalogue's terms."""

import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from egraph.formats.tosa.literals import parse_numbers
from egraph.formats.tosa.ops import ROWS, pinned_op, typed_op
from egraph.formats.tosa.shapes import check_shapes
from egraph.formats.tosa.tensor_types import DTYPES, Type
from egraph.ir import KINDS, DType, Node, Role, Signature
from egraph.ir.dtypes import TOSA_CAST

#: The end of a slice that takes the rest of an axis, which TOSA writes as a size of -1.
TO_THE_END = sys.maxsize

#: How a convolution or a pool moves over its operand.
WINDOW = ("stride", "dilation", "pad")
#: The MLIR attributes that the catalogue has a name for.
CATALOGUED = ("axis", "perms", "min_val", "max_val", "acc_type", *WINDOW)

_INTEGER = re.compile(r"(?<![\w.])-?[0-9]+")
_DEFAULTS = ("PROPAGATE", "false")

Numbers = tuple[Any, ...]


def integers(text: str) -> tuple[int, ...]:
    """The numbers in `1 : i32`, `array<i64: 1, 2>` or `[1, 2]`."""
    return tuple(map(int, _INTEGER.findall(text)))


def keyword(text: str) -> str:
    """`IGNORE`, whether it is written so or as `#tosa.nan_mode<IGNORE>`."""
    return text.rpartition("<")[2].strip('>" \t\n')


def interpret(
    name: str,
    texts: Mapping[str, str],
    constants: Sequence[Numbers | None],
    operands: Sequence[Type],
    results: Sequence[Type],
) -> Node:
    """A node without values, whose fingerprint lists the options that are not at their defaults.

    `constants` has the elements of each operand that moves into the attributes. Raises ValueError
    with the reason if the op is malformed.
    """
    row = ROWS[name]
    moved = {
        row.operand(position).attribute: numbers
        for position, numbers in enumerate(constants)
        if numbers is not None
    }
    try:
        attributes = _catalogued(name, texts, moved, operands[0])
    except KeyError as error:
        raise ValueError(f"lacks its {error.args[0]}") from error
    except (ValueError, OverflowError) as error:
        raise ValueError("has a malformed attribute") from error
    options = {
        key: text
        for key, text in sorted(texts.items())
        if key not in CATALOGUED and keyword(text) not in _DEFAULTS
    }
    kind = _kind(name, options, moved, operands[0], results[0])
    data = [x.shape for x, numbers in zip(operands, constants, strict=True) if numbers is None]
    check_shapes(kind, attributes, data, results[0].shape)

    has_offset = False
    for word in (slot.attribute for slot in row.operands):
        if word.endswith("_zp") or (name, word) == ("mul", "shift"):
            if word in moved and not any(moved[word]):
                # Zeros are the plain meaning, and new nodes have them too.
                del attributes[word]
            else:
                has_offset = True
    saturates = name == "negate" and operands[0].dtype.is_integer and operands[0].dtype.bits < 32
    depends_on_width = has_offset or saturates or (name == "cast" and "input_unsigned" in options)

    op = pinned_op(name, kind)
    fingerprint: Hashable = tuple(options.items()) or None
    tensors = [None if row.operand(i).attribute else type for i, type in enumerate(operands)]
    if not _is_understood(kind, [*filter(None, tensors), *results]):
        op = pinned_op(name, "fixed_kernel")
        fingerprint = (fingerprint, tuple(type.text for type in results))
    elif name == "rescale":
        if "per_channel" in options:
            attributes["axis"] = len(operands[0].shape or (None,)) - 1
        if "input_unsigned" in options or "output_unsigned" in options:
            attributes["nonstandard"] = True
    elif depends_on_width:
        attributes["nonstandard"] = True
    else:
        if "nan_mode" in options or "round" in options:
            attributes["nonstandard"] = True
        dtypes = tuple(type.dtype if type else None for type in tensors)
        op = typed_op(name, kind, Signature(dtypes, tuple(type.dtype for type in results)))
    return Node(op, (), (), attributes, fingerprint)


def _catalogued(
    name: str, texts: Mapping[str, str], moved: Mapping[str, Numbers], first: Type
) -> dict[str, Any]:
    attributes: dict[str, Any] = dict(moved)
    attributes |= {key: integers(texts[key]) for key in WINDOW if key in texts}
    if "acc_type" in texts:
        attributes["accumulator"] = DTYPES.get(texts["acc_type"], DType.OPAQUE)
    if name == "cast":
        attributes["mode"] = TOSA_CAST
    elif name == "transpose":
        attributes["perm"] = integers(texts["perms"])
    elif name in ("concat", "argmax"):
        (attributes["axis"],) = integers(texts["axis"])
    elif name == "reverse" or name.startswith("reduce_"):
        (axis,) = integers(texts["axis"])
        attributes["axes"] = (axis,)
    elif name == "clamp" and first.dtype.is_numeric:
        for bound, key in (("low", "min_val"), ("high", "max_val")):
            number, _, element = texts[key].partition(":")
            dtype = DTYPES.get(element.strip(), first.dtype)
            (attributes[bound],) = parse_numbers(number, dtype).tolist()
    elif "padding" in moved and min(moved["padding"], default=0) >= 0:
        padding = attributes.pop("padding")
        attributes["pads"] = tuple(zip(padding[::2], padding[1::2], strict=True))
    elif "start" in moved and "size" in moved and min(moved["start"], default=0) >= 0:
        starts, sizes = attributes.pop("start"), attributes.pop("size")
        ends = (TO_THE_END if n < 0 else at + n for at, n in zip(starts, sizes, strict=True))
        attributes |= {"starts": starts, "ends": tuple(ends), "steps": (1,) * len(starts)}
        attributes["axes"] = tuple(range(len(starts)))
    if name == "argmax" or name.startswith("reduce_"):
        attributes["keepdims"] = name != "argmax"
    return attributes


def _kind(
    name: str, options: Mapping[str, str], moved: Mapping[str, Numbers], first: Type, result: Type
) -> str:
    if name == "cast" and "input_unsigned" in options:
        return "fixed_function"
    if name == "resize" and keyword(options.get("mode", "")) == "NEAREST_NEIGHBOR":
        return "rearrange" if first.dtype is result.dtype else "resize"
    if name == "rescale" and "per_channel" not in options:
        # A conversion can move ahead of a slice, so it must be defined on what that discards.
        is_total = min(moved.get("shift") or (0,)) >= min(first.dtype.bits + 1, 32)
        return "rescale" if is_total else "fixed_function" if first.shape else "fixed_kernel"
    is_complete = all(slot.attribute in moved for slot in ROWS[name].operands if slot.attribute)
    if name in ("table", "mul", "negate") and not is_complete:
        # An operand that does not broadcast keeps these from being elementwise.
        return "fixed_kernel"
    return ROWS[name].kind


def _is_understood(kind: str, types: Sequence[Type]) -> bool:
    """Quantized and block-scaled elements are opaque. Only an op that moves elements of a single
    quantization about can be rewritten, since its results' types follow from its operands'."""
    if all(type.dtype is not DType.OPAQUE for type in types):
        return True
    return KINDS[kind].role is Role.LAYOUT and all(
        type.element == types[0].element and type.survives_layout for type in types
    )
