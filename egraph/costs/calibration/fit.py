"""The prices that best explain some timings."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from egraph.costs.models import ENode
from egraph.costs.table import quantities

_DIGITS = 3


def fit_prices(
    nodes: Sequence[ENode], times: Sequence[float], names: Sequence[str]
) -> dict[str, float]:
    """`per_op`, and those of `names` that improve the fit. All are above 0.

    The error is relative, so that small ops count as much as large ones. With so few prices, the
    best fit without a negative one is found by trying each subset.
    """
    shares = {
        name: np.array([quantities(node)[name] for node in nodes]) / times
        for name in ("per_op", *names)
    }
    fits = []
    for count in range(min(len(names), len(nodes) - 1) + 1):
        for chosen in combinations(names, count):
            matrix = np.column_stack([shares[name] for name in ("per_op", *chosen)])
            prices = np.linalg.lstsq(matrix, np.ones(len(nodes)))[0]
            if (prices > 0).all():
                error = float(np.square(matrix @ prices - 1).sum())
                fits.append((error, dict(zip(("per_op", *chosen), prices, strict=True))))
    _, best = min(fits, key=lambda fit: fit[0])
    return {name: rounded(price) for name, price in best.items()}


def rounded(price: float) -> float:
    """Without the digits that are only noise."""
    return float(f"{price:.{_DIGITS}g}")
