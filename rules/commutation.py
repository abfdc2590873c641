"""A cast works on each element alone, so it commutes with any op that only moves elements."""

from collections.abc import Iterator

from egraph.ir import Role, Shape
from egraph.ir.geometry import Permutation
from egraph.numerics.casts import agreed_operands
from egraph.numerics.values import ValueSet

from .expressions import computed
from .language import CONTEXT, Operands, Rule, equal, equality, fits, rearranging
from .ops import Context, Op
from .terms import Conversion, Rounding, Tensor, unrounded

#: Layout ops whose result has every element of their data, unless the result is empty.
_DISCARD_NOTHING = {"concat", "expand", "reshape", "reverse", "tile", "transpose"}


@rearranging
def commutation(
    x: Tensor, c: Conversion, p: Permutation, s: Shape, f: Op, xs: Operands
) -> Iterator[Rule]:
    yield equality("cast-before-transpose", x.transpose(p).cast(c), x.cast(c).transpose(p))
    yield equality("cast-after-transpose", x.cast(c).transpose(p), x.transpose(p).cast(c))
    yield equality("cast-before-reshape", x.reshape(s).cast(c), x.cast(c).reshape(s))
    yield equality("cast-after-reshape", x.cast(c).reshape(s), x.reshape(s).cast(c))

    yield equality(
        "cast-before-layout",
        f(xs).cast(c),
        _on_cast_data(f, xs, c),
        _data_flags(f),
        _casts_every_element(CONTEXT, f, c),
    )
    yield equality("cast-after-layout", f(x.cast(c), xs), f(x, xs).cast(c), moves_first(f))

    # Casts that keep every value are left to `carry`: several tensors could be their source.
    yield equality(
        "cast-after-concat",
        f(x.cast(c), xs),
        _on_unrounded(f, x, xs, c),
        _moves_all(f),
        equal(fits(x, c), False),
    )

    yield equality("shape-before-cast", f(x.cast(c)), f(x), _reads_shape(f))


@computed
def _data_flags(f: Op) -> list[bool]:
    """If the op only moves elements: for each operand, whether they come from it."""
    node, op = f.node, f.node.op
    if op.kind.role is not Role.LAYOUT or op.result_variable(f.index) != op.data_variable:
        return []
    # A fill in an attribute would not be converted along with the data.
    if "fill" in node.attributes or "nonstandard" in node.attributes or "dtype" in f.fixed:
        return []
    data = set(node.data_positions())
    return [at in data for at, value in enumerate(node.operands) if value] if data else []


@computed
def moves_first(f: Op) -> bool:
    """Every element of the result is one of the first operand."""
    flags = _data_flags(f)
    # Zero stays zero under every cast, but not under a quantization.
    return flags[:1] == [True] and sum(flags) == 1 and f.kind not in ("pad", "rearrange")


@computed
def _moves_all(f: Op) -> bool:
    return len(flags := _data_flags(f)) > 1 and all(flags)


@computed
def _reads_shape(f: Op) -> bool:
    return f.node.op.kind.role is Role.SHAPE


@computed
def _casts_every_element(context: Context, f: Op, c: Conversion) -> bool:
    """An element that the op discards may be one whose cast is undefined."""
    source, mode = f.result.dtype, c.mode(context.program.cast_mode)
    if not (source.is_numeric and c.dtype.is_numeric):
        return False
    return f.kind in _DISCARD_NOTHING or ValueSet.of(source) <= agreed_operands(
        source, c.dtype, mode
    )


@computed
def _on_cast_data(f: Op, xs: Operands, c: Conversion) -> Tensor:
    return f([x.cast(c) if is_data else x for x, is_data in zip(xs, _data_flags(f), strict=False)])


@computed
def _on_unrounded(f: Op, x: Tensor, xs: Operands, c: Conversion) -> Tensor:
    return f(x, [unrounded(Rounding(x.dtype, c), other) for other in xs]).cast(c)
