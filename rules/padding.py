"""A conversion with one scale commutes with a pad, if it converts the fill too."""

from collections.abc import Iterator

import numpy as np

from egraph.ir import NotEvaluableError
from egraph.ir.edit import converts_per_tensor
from egraph.numerics.casts import numpy_dtype

from .expressions import computed
from .language import CONTEXT, Constant, Rule, array, equality, is_kind
from .ops import Context, Op
from .quantization import converted
from .terms import Tensor, op


def padding(
    x: Tensor, f: Op, g: Op, fill: Constant, scale: Constant, zero: Constant
) -> Iterator[Rule]:
    for fills in ([], [fill]):
        for scales in ([scale], [scale, zero]):
            early = _padded_after(CONTEXT, f, g, x, *fills, *scales)
            guards = is_kind(g, "pad"), _narrows(f)
            yield equality("quantize-before-pad", f(g(x, fills), scales), early, *guards)


@computed
def _narrows(f: Op) -> bool:
    return converts_per_tensor(f.node) and f.result.dtype.bits <= f.node.reads()[0].dtype.bits


@computed
def _padded_after(context: Context, f: Op, g: Op, x: Tensor, *constants: Constant) -> Tensor | None:
    attributes, split = g.node.attributes, g.arity - 1
    fills, scales = constants[:split], constants[split:]
    if "pads" not in attributes or "mode" in attributes or not f.result.dtype.is_integer:
        return None
    fill = array(fills[0]) if fills else attributes.get("fill", 0)
    elements = np.array(fill, numpy_dtype(x.dtype)).ravel()
    # No format says which integer a NaN becomes.
    if elements.size != 1 or elements != elements:
        return None
    try:
        code = converted(context, f, elements, list(map(array, scales))).item()
    except NotEvaluableError:
        return None
    return op("pad", f(x, scales), pads=attributes["pads"], fill=code)
