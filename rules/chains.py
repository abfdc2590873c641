"""Cast-chain cancellation, only where no value can change."""

from collections.abc import Iterator

from egraph.numerics.chains import chain_is_direct

from .expressions import computed
from .language import CONTEXT, Rule, different, equal, equality, fits, rearranging
from .ops import Context
from .terms import Conversion, Elements, Tensor


@rearranging
def chains(x: Tensor, mid: Conversion, out: Conversion) -> Iterator[Rule]:
    once, twice = x.cast(out), x.cast(mid).cast(out)
    direct = is_direct(CONTEXT, x.elements, mid, out)

    # Even within one dtype, a saturating cast changes an infinity.
    yield equality("drop-identity-cast", once, x, equal(once.dtype, x.dtype), fits(x, out))

    yield equality("cancel-round-trip", twice, x, equal(once.dtype, x.dtype), direct)
    yield equality("merge-casts", twice, once, different(once.dtype, x.dtype), direct)

    # The same equality from right to left, where the first cast is there to be shared.
    yield equality("share-cast", once, twice, x.cast(mid), different(mid, out), direct)


@computed
def is_direct(context: Context, x: Elements, mid: Conversion, out: Conversion) -> bool:
    """Two casts in a row give what the second alone does."""
    if x.values is None or not (mid.dtype.is_numeric and out.dtype.is_numeric):
        return False
    modes = (conversion.mode(context.program.cast_mode) for conversion in (mid, out))
    return chain_is_direct(x.values, x.dtype, mid.dtype, out.dtype, *modes)
