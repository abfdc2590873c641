"""A cost model that is data: prices for each op, byte, element and flop."""

from collections.abc import Mapping
from dataclasses import dataclass

from egraph.costs.models import LOAD_TIME_SHARE, ENode

PRICES = ("per_op", "per_byte", "per_element", "per_flop")
#: For the memory that an op takes which runs at load. Only the table has it, and no row.
HELD_PRICE = "per_byte_held"


def quantities(node: ENode) -> dict[str, int]:
    """What each of the `PRICES` is multiplied by."""
    return dict(zip(PRICES, (1, node.bytes, node.elements, node.flops), strict=True))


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

    def matches(self, node: ENode) -> bool:
        return (
            (not self.dtypes or node.data_dtype in self.dtypes)
            and (not self.to or node.dtype in self.to)
            and node.bytes >= self.min_bytes
            and (not self.ops or any(_names(name, node) for name in self.ops))
        )


@dataclass(frozen=True, repr=False)
class CostTable:
    """Each price of a node is that of the last matching row that gives it, or else the table's."""

    #: Holds `per_op`. Any other that is left out is 0.
    prices: Mapping[str, float]
    rows: tuple[CostRow, ...] = ()
    description: str = ""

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


def _names(name: str, node: ENode) -> bool:
    # No two dialects name an op alike: `Add`, `add`, `add.Tensor`.
    return name == node.kind or name.partition(".")[2] == node.op
