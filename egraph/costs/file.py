"""Cost tables: TOML in, and TOML out. `docs/cost-models.md` describes the format."""

import sys
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from egraph.costs.table import HELD_PRICE, PRICES, CostRow, CostTable
from egraph.files import PathLike, replacing
from egraph.targets import toml_tables
from egraph.targets.rows import OpNames, dtype_label
from egraph.targets.toml_tables import Names, Table

VERSION = 1

_MOST = sys.float_info.max
_PRICE = Annotated[float, Meta(ge=0, le=_MOST, description="a finite number that is 0 or more")]
_NOT_FREE = "above 0, or an op could be repeated for free. Give a finite number"
_PER_OP = Annotated[float, Meta(gt=0, le=_MOST, description=_NOT_FREE)]
_PRICES = dict.fromkeys(PRICES, _PRICE) | {"per_op": _PER_OP}
_DTYPES = Annotated[tuple[str, ...], Names(dtype_label)]
_COUNT = Annotated[int, Meta(ge=0, description="a whole number that is 0 or more")]
_AXES = "a list of negative numbers, in which the last axis is -1"
_CONDITIONS = {
    "ops": OpNames,
    "dtypes": _DTYPES,
    "to": _DTYPES,
    "min_bytes": _COUNT,
    "axes": Annotated[tuple[Annotated[int, Meta(lt=0)], ...], Meta(description=_AXES)],
    "min_nhwc": Annotated[tuple[_COUNT, _COUNT, _COUNT, _COUNT], Meta(description="four sizes")],
    "min_stride": _COUNT,
}
_ROW_KEYS = _CONDITIONS | _PRICES
_KEYS = {"description": str, "unit": str, **_PRICES, HELD_PRICE: _PRICE}


def read(path: Path) -> CostTable:
    top, prices, rows = toml_tables.read(path, "cost table", VERSION, _KEYS)
    description, unit = prices.pop("description", ""), prices.pop("unit", "")
    if "per_op" not in prices:
        raise top.error(
            "", "give the cost of running an op at all above the first row, as in `per_op = 1`."
        )
    return CostTable(prices, tuple(map(_row, rows)), description, unit)


def write(table: CostTable, path: PathLike) -> None:
    """Write a file that `read` gives back as `table`, whole or not at all."""
    top = {"version": VERSION, "description": table.description, "unit": table.unit, **table.prices}
    rows = (
        {key: getattr(row, key) or None for key in _CONDITIONS} | dict(row.prices)
        for row in table.rows
    )
    with replacing(path) as file:
        file.write(f"{toml_tables.dumps(top, rows)}\n".encode())


def _row(table: Table) -> CostRow:
    values = table.parse(_ROW_KEYS, f" A row takes {', '.join(_ROW_KEYS)}.")
    prices = {key: values.pop(key) for key in PRICES if key in values}
    if not prices:
        raise table.error("", f"a row needs at least one of {', '.join(PRICES)}.")
    return CostRow(prices, **values)
