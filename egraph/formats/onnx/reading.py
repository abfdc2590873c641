"""What `attributes.py` can learn of a node, and record about it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from egraph.formats.onnx.protos import attributes_of
from egraph.formats.onnx.structure import MOST_SETTINGS
from egraph.formats.onnx.table import Row
from egraph.formats.onnx.weights import Weights
from egraph.ir import Node, Value
from egraph.numerics.casts import numpy_dtype


class Reading:
    """A node on its way into the catalogue's terms."""

    form = ""

    def __init__(self, node: Node, proto: NodeProto, row: Row, weights: Weights) -> None:
        self.name, self.version, self.kind = node.op.name, node.op.version, row.kind
        self.attributes: dict[str, Any] = {} if row.is_plain else {"nonstandard": True}
        self.operands = list(node.operands)
        self.results = node.results
        self.weights = weights
        #: The ONNX attributes that the catalogue's do not account for.
        self.entries = attributes_of(proto)

    @property
    def data(self) -> Value:
        data = self.operands[0]
        assert data
        return data

    @property
    def rank(self) -> int | None:
        return None if self.data.shape is None else len(self.data.shape)

    def get(self, name: str, default: Any = None) -> Any:
        entry = self.entries.get(name)
        return default if entry is None else helper.get_attribute_value(entry)

    def operand(self, position: int) -> Value | None:
        return self.operands[position] if position < len(self.operands) else None

    def integers(self, name: str, position: int, default: Any = None) -> tuple[int, ...] | None:
        """What is an attribute in old opsets and an operand in new ones. None if it is dynamic."""
        value = self.operand(position)
        if value is None:
            given = self.get(name, default)
            return None if given is None else tuple(given)
        shape = value.static_shape
        if not value.load or shape is None or len(shape) > 1 or sum(shape) > MOST_SETTINGS:
            return None
        return tuple(map(int, value.load().ravel().tolist()))

    def axes(self, axes: Sequence[int] | None) -> tuple[int, ...] | None:
        """Counted from the front, or None if that takes a rank that is not known."""
        rank = self.rank
        if axes is None:
            return None
        if rank is None:
            return tuple(axes) if all(axis >= 0 for axis in axes) else None
        in_range = all(-rank <= axis < rank for axis in axes)
        return tuple([axis % rank for axis in axes]) if in_range else None

    def lift(self, *places: str | int, **attributes: Any) -> None:
        """Set catalogue attributes, in the place of these ONNX attributes and operand positions."""
        self.attributes.update(attributes)
        for place in places:
            if isinstance(place, str):
                self.entries.pop(place, None)
            elif place < len(self.operands):
                self.operands[place] = None

    def lift_axis(self, default: int) -> None:
        if axes := self.axes([self.get("axis", default)]):
            self.lift("axis", axis=axes[0])

    def not_plain_if(self, condition: object) -> None:
        if condition:
            self.attributes["nonstandard"] = True

    def rounded(self, number: float) -> float:
        """A float attribute as the data's dtype holds it."""
        with np.errstate(over="ignore"):
            return float(np.float32(number).astype(numpy_dtype(self.data.dtype)))
