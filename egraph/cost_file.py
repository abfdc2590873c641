"""Cost tables: TOML in, and TOML out. `docs/cost-models.md` describes the format."""

import sys
import tomllib
from pathlib import Path
from typing import Any

from egraph.errors import InputError
from egraph.files import PathLike, replacing
from egraph.targets.file import _ROW_HEADER, _spell, _Table, _text
from egraph.targets.names import row_name
from extract.cost_table import PRICES, CostRow, CostTable

VERSION = 1

_KEYS = ("version", "description", *PRICES, "row")
_ROW_KEYS = ("ops", "dtypes", "to", "min_bytes", *PRICES)


def read(path: Path) -> CostTable:
    top, rows = _tables(path)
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
    rows = [f"[[row]]\n{_spell(_row_fields(row))}" for row in table.rows]
    with replacing(path) as file:
        file.write(("\n\n".join([_spell(top), *rows]) + "\n").encode())


def _tables(path: Path) -> tuple[_Table, list[_Table]]:
    text = _text(path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error
    lines = text.split("\n")
    top = _Table(document, path, lines)
    version = top.get("version", int, f"a number, as in `version = {VERSION}`")
    if version not in (None, VERSION):
        raise top.error(
            "version", f"this castopt reads cost tables of version {VERSION}, not {version}."
        )
    top.refuse_other_keys(_KEYS, " Is this a cost table?")
    if version is None:
        raise top.error("", f"a cost table starts with `version = {VERSION}`.")
    rows = top.get("row", list, "tables headed [[row]]") or []
    if not all(isinstance(row, dict) for row in rows):
        raise top.error("row", "'row' must be tables headed [[row]].")
    starts = (at for at, line in enumerate(lines) if _ROW_HEADER.match(line))
    return top, [_Table(row, path, lines, next(starts, 0)) for row in rows]


def _prices(table: _Table) -> dict[str, float]:
    prices = {}
    for key, price in table.items.items():
        name = key.lower()
        if name not in PRICES:
            continue
        if type(price) not in (int, float) or not 0 <= price <= sys.float_info.max:
            raise table.error(key, f"{name!r} must be a finite number that is 0 or more.")
        if name == "per_op" and not price:
            raise table.error(key, "'per_op' must be above 0, or an op could be repeated for free.")
        prices[name] = float(price)
    return prices


def _row(table: _Table) -> CostRow:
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
