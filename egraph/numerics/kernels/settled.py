"""Which results every correct runtime agrees on, to the bit. Only those may be folded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from egraph.ir import Node, NotEvaluableError, Role, Trait
from egraph.ir.graph import Array

#: Runtimes differ on which of two equal elements, or of two writes to one place, wins.
_OPEN_TIES = {"top_k", "max_pool", "scatter"}
#: Runtimes differ on how these order NaN and -0.
_ORDERING = {"maximum", "minimum", "clamp", "relu", "sign"}
_ORDERING |= {"reduce_max", "reduce_min", "argmax", "argmin"}


def require_settled(node: Node, operands: Sequence[Array | None]) -> None:
    """Raise `NotEvaluableError` if runtimes may differ on `node`. A cast judges its own values."""
    if doubt := _doubt_of_op(node) or _doubt_of_operands(node, operands):
        raise NotEvaluableError(f"runtimes can differ on {node.op}: {doubt}.")


def _doubt_of_op(node: Node) -> str | None:
    kind = node.op.kind
    dtypes = [value.dtype for value in (*node.operands, *node.results) if value]
    if kind.role in (Role.RANDOM, Role.OPAQUE):
        return "it is no known function of its operands"
    if kind.name in _OPEN_TIES:
        return "ties are left open"
    if node.op.name in ("Resize", "Upsample"):
        return "the element that it picks depends on how a coordinate is rounded"
    if kind.role in (Role.LAYOUT, Role.SHAPE):
        return None
    if node.attributes.get("nonstandard"):
        return "it departs from the plain meaning of its kind"
    if kind.role is Role.CAST:
        is_known = "mode" in node.attributes and all(dtype.is_numeric for dtype in dtypes)
        return None if is_known else "its rounding is not known"
    if kind.role in (Role.SELECTION, Role.COMPARISON):
        return None
    if any(dtype.is_float for dtype in dtypes):
        # A sum of three rounds twice, in an order of the runtime's choice.
        sums_many = kind.name == "add" and len(node.operands) > 2
        is_fixed = Trait.CORRECTLY_ROUNDED in kind.traits and not sums_many
        return None if is_fixed else "no format fixes its bits"
    is_fixed = kind.role is Role.FIXED or Trait.INTEGRAL in kind.traits
    return None if is_fixed else "no format fixes its result on integers"


def _doubt_of_operands(node: Node, operands: Sequence[Array | None]) -> str | None:
    name = node.op.kind.name
    for value, array in zip(node.operands, operands, strict=True):
        if value is None or array is None:
            continue
        dtype = value.dtype
        if name in _ORDERING and not array.size:
            return "an operand is empty"
        if name in _ORDERING and dtype.is_float:
            bounds = [node.attributes.get(bound) for bound in ("low", "high")]
            elements = array.astype(np.float64)
            x = np.append(elements, [bound for bound in bounds if bound is not None])
            if (np.isnan(x) | (x == 0) & np.signbit(x)).any():
                return "an operand holds NaN or -0"
            # In ONNX a bound that is left out stands for the largest finite value.
            if name == "clamp" and np.isinf(elements).any():
                return "an operand holds an infinity"
        negates = name in ("abs", "neg") and dtype.is_integer and dtype.is_signed
        if negates and (array.astype(np.int64) == -(2 ** (dtype.bits - 1))).any():
            return f"the least {dtype} has no opposite"
    return None
