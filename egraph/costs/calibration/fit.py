"""The prices that best explain some timings."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from egraph.costs.models import ENode
from egraph.costs.table import PRICES, quantities

_DIGITS = 3


def fit_prices(
    nodes: Sequence[ENode], times: Sequence[float], names: Sequence[str]
) -> dict[str, float]:
    """`per_op`, and those of `names` that improve the fit. All are above 0.

    The error is relative, so that small ops count as much as large ones. With so few prices, the
    best fit without a negative one is found by trying each subset.
    """
    counts = list(map(quantities, nodes))
    shares = {name: np.array([each[name] for each in counts]) / times for name in PRICES}
    fits = []
    for count in range(min(len(names), len(nodes) - 1) + 1):
        for chosen in (("per_op", *others) for others in combinations(names, count)):
            matrix = np.column_stack([shares[name] for name in chosen])
            prices = np.linalg.lstsq(matrix, np.ones(len(nodes)))[0]
            if (prices > 0).all():
                error = np.square(matrix @ prices - 1).sum()
                fits.append((error, dict(zip(chosen, map(rounded, prices), strict=True))))
    return min(fits, key=lambda fit: fit[0])[1]


def rounded(price: float) -> float:
    """Without the digits that are only noise."""
    return float(f"{price:.{_DIGITS}g}")
