"""A cost model that is data: prices for each op, byte, element and flop."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from operator import ge

from egraph.costs.models import LOAD_TIME_SHARE, ENode

PRICES = ("per_op", "per_byte", "per_element", "per_flop", "per_pixel", "per_image")
#: For the memory that an op takes which runs at load. Only the table has it, and no row.
HELD_PRICE = "per_byte_held"


def quantities(node: ENode) -> dict[str, int]:
    """What each of the `PRICES` is multiplied by."""
    images, height, width, _ = nhwc(node)
    counts = 1, node.bytes, node.elements, node.flops, images * height * width, images
    return dict(zip(PRICES, counts, strict=True))


def nhwc(node: ENode) -> tuple[int, ...]:
    """The result, or what a transpose or a reduction reads, as four sizes. N is all before H."""
    shape = (1, 1, 1, *_arrangement(node)[0])
    return (prod(shape[:-3]), *shape[-3:])


def axes_of(node: ENode) -> tuple[int, ...]:
    """A transpose's permutation, or the axes that an op works along. The last axis is -1."""
    return _arrangement(node)[1]


def _arrangement(node: ENode) -> tuple[tuple[int, ...], tuple[int, ...]]:
    attributes = node.attributes
    is_read = node.kind.startswith(("transpose", "reduce_", "arg"))
    shape = next((each.shape for each in (node.operands if is_read else node.results)), ())
    if node.kind == "transpose" and len(order := attributes.get("perm", ())) == len(shape):
        # So that one row serves every rank, axes of size 1 are dropped or added until 3 are left.
        ones = [axis for axis, size in enumerate(shape) if size == 1][: max(len(shape) - 3, 0)]
        kept = [axis for axis in range(len(shape)) if axis not in ones]
        moved = [kept.index(axis) - len(kept) for axis in order if axis in kept]
        return tuple(shape[axis] for axis in kept), (*range(-3, -len(kept)), *moved)
    along = (attributes["axis"],) if "axis" in attributes else attributes.get("axes", ())
    return shape, tuple(axis - len(shape) for axis in along)


@dataclass(frozen=True)
class CostRow:
    """Prices for the nodes that meet every condition. A condition that is empty holds for all."""

    prices: Mapping[str, float]
    #: Kinds (`add`), and ops with their dialect in front (`onnx.Add`).
    ops: tuple[str, ...] = ()
    #: For `ENode.data_dtype`.
    dtypes: tuple[str, ...] = ()
    #: For the dtype of the first result.
    to: tuple[str, ...] = ()
    min_bytes: int = 0
    #: For `axes_of`, and for `nhwc`.
    axes: tuple[int, ...] = ()
    min_nhwc: tuple[int, ...] = ()
    #: For the largest stride of a convolution or a pool.
    min_stride: int = 0

    def matches(self, node: ENode) -> bool:
        return (
            (not self.dtypes or node.data_dtype in self.dtypes)
            and (not self.to or node.dtype in self.to)
            and node.bytes >= self.min_bytes
            and (not self.ops or any(_names(name, node) for name in self.ops))
            and (not self.axes or axes_of(node) == self.axes)
            and (not self.min_nhwc or all(map(ge, nhwc(node), self.min_nhwc)))
            and (not self.min_stride or _stride(node) >= self.min_stride)
        )


@dataclass(frozen=True, repr=False)
class CostTable:
    """Each price of a node is that of the last matching row that gives it, or else the table's."""

    #: Holds `per_op`. Any other that is left out is 0.
    prices: Mapping[str, float]
    rows: tuple[CostRow, ...] = ()
    description: str = ""
    #: What the prices are in, if that has a name.
    unit: str = ""

    @property
    def reads_attributes(self) -> bool:
        return any(row.axes or row.min_nhwc or row.min_stride for row in self.rows)

    def __call__(self, node: ENode) -> float:
        if node.is_constant:
            held = self.prices.get(HELD_PRICE, 0.0) * node.bytes_held
            return self.prices["per_op"] * LOAD_TIME_SHARE + held
        prices = dict(self.prices)
        for row in self.rows:
            if row.matches(node):
                prices.update(row.prices)
        return sum(prices.get(name, 0.0) * count for name, count in quantities(node).items())

    def __repr__(self) -> str:
        return f"<CostTable of {len(self.rows)} rows>"


def _stride(node: ENode) -> int:
    return int(max(node.attributes.get("stride") or node.attributes.get("strides") or (1,)))


def _names(name: str, node: ENode) -> bool:
    # No two dialects name an op alike: `Add`, `add`, `add.Tensor`.
    return name == node.kind or name.partition(".")[2] == node.op
