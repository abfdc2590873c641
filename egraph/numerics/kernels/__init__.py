"""NumPy kernels for the kinds of op whose meaning the catalogue fixes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from egraph.ir import Node, Role
from egraph.ir.graph import Array
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.kernels import layout, numeric


def run(node: Node, operands: Sequence[Array | None], *, settled: bool) -> list[Array] | None:
    """The results of `node`, or None if only its format can tell what they are."""
    if node.attributes.get("nonstandard") or not all(
        value.dtype.is_numeric for value in (*node.operands[:1], *node.results) if value
    ):
        return None
    kind = node.op.kind
    if kind.role is Role.CAST:
        results = _cast(node, operands, settled)
    elif kind.name == "shape" and "axes" not in node.attributes and operands[0] is not None:
        results = [np.array(operands[0].shape, numpy_dtype(node.result.dtype))]
    elif kind.name in layout.KERNELS:
        results = layout.run(node, operands)
    elif kind.name in numeric.KERNELS:
        results = numeric.run(node, operands)
    else:
        return None
    # NumPy gives a scalar where a tensor of rank 0 is meant.
    return None if results is None else [np.asarray(result) for result in results]


def _cast(node: Node, operands: Sequence[Array | None], settled: bool) -> list[Array] | None:
    source, array = node.operands[0], operands[0]
    if source is None or array is None or "mode" not in node.attributes:
        return None
    mode = node.attributes["mode"]
    return [convert(array, source.dtype, node.result.dtype, mode, settled=settled)]
