"""Finding the cost model that a name or a file stands for."""

from egraph.errors import InputError, did_you_mean
from egraph.files import PathLike
from extract.costs import COST_MODELS, CostModel

CostSpec = PathLike | CostModel


def cost_model(cost: CostSpec) -> CostModel:
    if callable(cost):
        return cost
    name = str(cost).strip().lower()
    if name not in COST_MODELS:
        raise InputError(
            f"unknown cost model {str(cost)!r}.{did_you_mean(name, COST_MODELS)} "
            f"Give one of {', '.join(COST_MODELS)}."
        )
    return COST_MODELS[name]
