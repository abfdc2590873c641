"""Finding the cost model that a name or a file stands for."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from egraph.costs import file as cost_file
from egraph.costs.models import CostModel, casts, traffic
from egraph.costs.roofline import Roofline, roofline
from egraph.costs.table import CostTable
from egraph.errors import InputError, did_you_mean
from egraph.files import PathLike
from egraph.ir import DType
from egraph.targets import Target

CostSpec = PathLike | CostModel

BUILT_IN: dict[str, CostModel] = {"traffic": traffic, "casts": casts, "roofline": roofline}
#: Built-in tables, fitted to Vela's figures.
TABLES = ("ethos-u55", "ethos-u85")


def unit_of(model: CostModel) -> str | None:
    """None for a function, and for a table that names none."""
    if isinstance(model, CostTable):
        return model.unit or None
    if isinstance(model, Roofline):
        return "seconds"
    return "bytes" if model in (traffic, casts) else None


def cost_model(cost: CostSpec | None, target: Target | None = None) -> CostModel:
    """A built-in model by its name, in any letter case, a cost table by its path, or a callable.

    None stands for the target's own, or else for `traffic`.

    >>> cost_model("Traffic") is traffic
    True
    """
    if cost is None:
        cost = (target and target.cost) or traffic
    if isinstance(cost, Roofline):
        # An `ENode` has dtypes only as labels, which a rate under another name would miss.
        rates = {DType.parse(str(dtype)).label: rate for dtype, rate in cost.rates.items()}
        return replace(cost, rates=rates)
    if callable(cost):
        return cost
    if isinstance(cost, os.PathLike):
        return cost_file.read(Path(cost))
    text = str(cost)
    name = text.strip().lower()
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name in TABLES:
        return _table(name)
    if name.endswith(".toml") or os.path.isfile(text):  # noqa: PTH113  Path.is_file can raise.
        return cost_file.read(Path(text))
    names = [*BUILT_IN, *TABLES]
    raise InputError(
        f"unknown cost model {text!r}.{did_you_mean(name, names)} "
        f"Give one of {', '.join(names)}, or a .toml cost table."
    )


@cache
def _table(name: str) -> CostTable:
    return cost_file.read(Path(__file__).with_name("data") / f"{name}.toml")
