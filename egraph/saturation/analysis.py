"""The e-class analyses, as rules. An op states its own, so only casts and moves need these."""

from collections.abc import Iterator
from typing import Any

from egraph.ir import Shape
from egraph.ir.geometry import Permutation
from egraph.rules.expressions import computed
from egraph.rules.language import CONTEXT, Rule, equal, equality, fits, holds_all, rearranging
from egraph.rules.ops import Context
from egraph.rules.terms import Conversion, Elements, Rounding, Tensor


def noted(table: str, *columns: Any) -> Tensor:
    """A right side that sets the table's entry for the matched e-class to the last column."""
    return Tensor(noted, table, *columns)


@rearranging
def analysis(x: Tensor, out: Conversion, p: Permutation, s: Shape) -> Iterator[Rule]:
    cast = x.cast(out)
    yield equality("cast-elements", cast, noted("elements", _cast(CONTEXT, x.elements, out)))
    for name, term in (("transpose", x.transpose(p)), ("reshape", x.reshape(s))):
        yield equality(f"{name}-elements", term, noted("elements", x.elements))
    for name, term in (("cast", cast), ("transpose", x.transpose(p)), ("reshape", x.reshape(s))):
        yield equality(f"{name}-shape", term, noted("shape", term.shape))

    rounding = computed(Rounding)(x.dtype, out)
    yield equality("rounding", cast, noted("unrounded", rounding, x), equal(fits(x, out), False))


@computed
def _cast(context: Context, x: Elements, to: Conversion) -> Elements:
    return Elements(to.dtype, x.values) if holds_all(context, x, to) else Elements.of(to.dtype)
