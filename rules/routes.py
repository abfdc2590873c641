"""Routes: a cast that a target lacks goes by way of another dtype, if no value can change."""

from collections.abc import Iterator

from egraph.ir import DType

from .chains import is_direct
from .expressions import computed
from .language import CONTEXT, Rule, among, equality, rearranging
from .ops import Context
from .terms import Conversion, Tensor


@rearranging
def routes(x: Tensor, mid: Conversion, out: Conversion) -> Iterator[Rule]:
    yield equality(
        "route-cast",
        x.cast(out),
        x.cast(mid).cast(out),
        among(mid, _detours(CONTEXT, x.dtype, out)),
        is_direct(CONTEXT, x.elements, mid, out),
    )


@computed
def _detours(context: Context, source: DType, out: Conversion) -> list[Conversion]:
    return list(map(Conversion, context.detours(source, out.dtype)))
