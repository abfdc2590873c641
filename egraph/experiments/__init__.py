"""Many optimizations at once, as tables."""

from egraph.experiments.kernels import missing_kernels
from egraph.experiments.sweeps import sweep
from egraph.experiments.table import Table

__all__ = ["Table", "missing_kernels", "sweep"]
