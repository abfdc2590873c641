"""The text of ops, in the syntax of their file and with attributes that follow their node."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from egraph.formats.tosa.literals import format_numbers
from egraph.formats.tosa.meaning import TO_THE_END
from egraph.formats.tosa.new_ops import CustomOp
from egraph.formats.tosa.tensor_types import ELEMENTS, Type
from egraph.ir import DType, Node
from egraph.ir.dtypes import TOSA_CAST
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.values import ValueSet

_NOT_IN_NAMES = re.compile(r"[^\w$.]", re.ASCII)
_NOT_IN_STRINGS = re.compile(rb'[^ -~]|["\\]')


class Style(Enum):
    """The syntax of a file's TOSA ops. Every version of MLIR reads the generic form."""

    GENERIC = auto()
    #: Custom syntax, with no attribute to tell the version by.
    CUSTOM = auto()
    #: `{axis = 1 : i32}`, as in LLVM 22.
    DICTIONARY = auto()
    #: `axis(1)`, as in LLVM 24.
    KEYWORDS = auto()


class Names:
    """Makes names that nothing else has."""

    def __init__(self, taken: Iterable[str], prefix: str) -> None:
        self._taken = set(taken)
        self._prefix = prefix
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        stem = _NOT_IN_NAMES.sub("_", hint)
        name = stem = self._prefix + (stem if stem[:1].isalpha() else f"v{stem}")
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def new_head(
    style: Style, name: str, operands: Sequence[str], attributes: Mapping[str, str]
) -> str:
    """A new op up to its colon. The values of `attributes` are in the style's syntax."""
    listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    if (
        style is Style.GENERIC
        or (attributes and style is Style.CUSTOM)
        or (name == "const" and style is Style.DICTIONARY)
        or (style is Style.KEYWORDS and not attributes.keys() <= {"values", "perms", "axis"})
    ):
        return f'"tosa.{name}"({", ".join(operands)}){listed and f" <{{{listed}}}>"} '
    head = f"tosa.{name} {', '.join(operands)}".rstrip()
    if style is Style.KEYWORDS:
        return " ".join([head, *(f"{key}({value})" for key, value in attributes.items()), ""])
    return f"{head}{listed and f' {{{listed}}}'} "


def new_attributes(node: Node, style: Style) -> dict[str, str]:
    """The MLIR attributes that a new op cannot do without."""
    op = node.op
    if isinstance(op, CustomOp):
        domain, _, name = op.kernel.rpartition(".")
        settings = json.dumps(dict(node.attributes.get("settings", ())))
        texts = {"domain_name": domain, "implementation_attrs": settings, "operator_name": name}
        return {key: _string(text) for key, text in texts.items()}
    if op.name == "arithmetic_right_shift":
        return {"round": "false"}
    keys = {"transpose": ["perms"], "clamp": ["max_val", "min_val"], "slice": []}
    values = {
        key: attribute(key, node, style is Style.KEYWORDS) for key in keys.get(op.name, ["axis"])
    }
    return {key: value for key, value in values.items() if value}


def _string(text: str) -> str:
    escaped = _NOT_IN_STRINGS.sub(lambda byte: b"\\%02X" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'


def signature(operands: Sequence[Type], results: Sequence[Type]) -> str:
    listed = ", ".join([type.text for type in results])
    inputs = ", ".join([type.text for type in operands])
    return f"({inputs}) -> {listed if len(results) == 1 else f'({listed})'}"


def attribute(key: str, node: Node, is_keyword: bool) -> str | None:
    """The value of the MLIR attribute `key`, unless the catalogue has no name for it."""
    attributes, dtype = node.attributes, node.result.dtype
    if key == "perms":
        axes = ", ".join(map(str, attributes["perm"]))
        return f"[{axes}]" if is_keyword else f"array<i32{': ' if axes else ''}{axes}>"
    if key == "stride":
        steps = ", ".join(map(str, attributes[key]))
        return f"[{steps}]" if is_keyword else f"array<i64: {steps}>"
    if key == "axis" and ("axis" in attributes or "axes" in attributes):
        (axis,) = attributes.get("axes") or (attributes["axis"],)
        return str(axis) if is_keyword else f"{axis} : i32"
    if key == "acc_type" and (accumulator := attributes["accumulator"]) in ELEMENTS:
        is_too_narrow = dtype.is_numeric and accumulator.bits < dtype.bits
        return ELEMENTS[dtype if is_too_narrow else accumulator]
    if key in ("min_val", "max_val") and dtype.is_numeric:
        name, unbounded = ("low", -math.inf) if key == "min_val" else ("high", math.inf)
        return f"{_bound(attributes.get(name, unbounded), dtype)} : {ELEMENTS[dtype]}"
    return None


def _bound(number: float, dtype: DType) -> str:
    """The nearest bound that `dtype` has.

    A clamp runs in a dtype only if that holds its operand and result. A bound that the dtype lacks
    is then never reached, and no monotonic rounding makes it so; wrapping or overflow would.
    """
    whole = ValueSet.of(dtype)
    if not dtype.is_float:
        return str(round(min(max(number, whole.low), whole.high)))
    rounded = convert(np.array([number], np.float64), DType.F64, dtype, TOSA_CAST)
    if not math.isfinite(rounded[0]) and float(rounded[0]) != number:
        rounded = np.array([math.copysign(whole.high, number)]).astype(numpy_dtype(dtype))
    return format_numbers(rounded, dtype)[0]


def shape_operand(word: str, node: Node) -> tuple[int, ...] | None:
    """The shape operand that the table calls `word`, unless the catalogue has no name for it."""
    attributes: Mapping[str, Sequence[int]] = node.attributes
    if word in ("shape", "repeats"):
        return tuple(attributes[word])
    if word == "padding" and "pads" in attributes:
        return tuple([amount for pair in node.attributes["pads"] for amount in pair])
    if word not in ("start", "size") or "starts" not in attributes:
        return None
    bounds = zip(attributes["starts"], attributes["ends"], strict=True)
    cuts = dict(zip(attributes["axes"], bounds, strict=True))
    shape = node.result.shape or (None,) * len(cuts)
    spans = [cuts.get(axis, (0, TO_THE_END)) for axis in range(len(shape))]
    if word == "start":
        return tuple([start for start, _ in spans])
    return tuple(
        size if isinstance(size, int) else -1 if end == TO_THE_END else end - start
        for size, (start, end) in zip(shape, spans, strict=True)
    )
