"""Cost tables: TOML in, and TOML out. `docs/cost-models.md` describes the format."""

import sys
from pathlib import Path
from typing import Any

from egraph.costs.table import HELD_PRICE, PRICES, CostRow, CostTable
from egraph.files import PathLike, replacing
from egraph.targets import toml_tables
from egraph.targets.names import row_name
from egraph.targets.toml_tables import Table

VERSION = 1

_KEYS = ("version", "description", *PRICES, HELD_PRICE, "row")
_ROW_KEYS = ("ops", "dtypes", "to", "min_bytes", *PRICES)


def read(path: Path) -> CostTable:
    top, rows = toml_tables.read(path, "cost table", VERSION, _KEYS)
    prices = _prices(top)
    if "per_op" not in prices:
        raise top.error(
            "", "give the cost of running an op at all above the first row, as in `per_op = 1`."
        )
    description = top.get("description", str, "a string") or ""
    return CostTable(prices, tuple(map(_row, rows)), description)


def write(table: CostTable, path: PathLike) -> None:
    """Write a file that `read` gives back as `table`, whole or not at all."""
    top = {"version": VERSION, "description": table.description or None, **table.prices}
    text = toml_tables.dumps(top, map(_row_fields, table.rows))
    with replacing(path) as file:
        file.write(f"{text}\n".encode())


def _prices(table: Table) -> dict[str, float]:
    prices = {}
    for key, price in table.items.items():
        name = key.lower()
        if name not in (*PRICES, HELD_PRICE):
            continue
        if type(price) not in (int, float) or not 0 <= price <= sys.float_info.max:
            raise table.error(key, f"{name!r} must be a finite number that is 0 or more.")
        if name == "per_op" and not price:
            raise table.error(key, "'per_op' must be above 0, or an op could be repeated for free.")
        prices[name] = float(price)
    return prices


def _row(table: Table) -> CostRow:
    table.refuse_other_keys(_ROW_KEYS, f" A row takes {', '.join(_ROW_KEYS)}.")
    prices = _prices(table)
    if not prices:
        raise table.error("", f"a row needs at least one of {', '.join(PRICES)}.")
    min_bytes = table.get("min_bytes", int, "a whole number, as in 1_000_000") or 0
    if min_bytes < 0:
        raise table.error("min_bytes", "'min_bytes' must be 0 or more.")
    dtypes, to = (tuple(table.dtypes(key).split()) for key in ("dtypes", "to"))
    return CostRow(prices, table.names("ops", row_name), dtypes, to, min_bytes)


def _row_fields(row: CostRow) -> dict[str, Any]:
    lists = {"ops": row.ops, "dtypes": row.dtypes, "to": row.to}
    conditions = {key: list(items) or None for key, items in lists.items()}
    return {**conditions, "min_bytes": row.min_bytes or None, **row.prices}
