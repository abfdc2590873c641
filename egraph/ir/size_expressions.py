"""Sizes that are expressions in names, such as `past + seq`: their values and their bounds.

The syntax is Python's, and a name that is no identifier stands in quotes. `a | b` is one of the
two, as broadcasting gives. `size(a)` is `a`, unless that is negative and so stands for any size.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache, partial
from itertools import product
from typing import Any

#: The least and the greatest that a size can be.
Bounds = tuple[int, int]
ANY_SIZE: Bounds = (0, 2**63 - 1)

#: Stands for every size that has no name, such as one that depends on the data.
UNNAMED = "?"

_ESTIMATE = "~"
_LONGEST_EXPRESSION = 1000
_UNDEFINED = (ArithmeticError, TypeError, ValueError, RecursionError)


def estimated(dim: int | str) -> str:
    """A size that only costs may rely on. It is no number, and no name that has bounds."""
    return _ESTIMATE + unmarked(str(dim))


def is_proven(dim: int | str | None) -> bool:
    """Whether two sizes that are both written so are equal."""
    return dim not in (None, UNNAMED) and _ESTIMATE not in str(dim)


def unnamed(number: int) -> str:
    """Tells one size that has no name from the others."""
    return f"{UNNAMED}{number}"


def unmarked(dim: str) -> str:
    """The size as costs see it, without what `estimated` and `unnamed` add for proofs."""
    dim = dim.removeprefix(_ESTIMATE)
    return UNNAMED if dim.startswith(UNNAMED) and dim[1:].isdecimal() else dim


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    # Symbolic inference can give the size of a tiled axis as `n**n`.
    if base < 0 or not 0 <= exponent < 64:
        raise ValueError(exponent)
    return Fraction(base**exponent)


#: By the name of a function, or of an operator's class in `ast`.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "usub": operator.neg,
    "mult": operator.mul,
    "div": Fraction,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": _power,
    "bitor": max,
    "max": max,
    "min": min,
    "floor": math.floor,
    "ceiling": math.ceil,
    "size": operator.pos,
}


def _at_corners(function: Callable[..., Any]) -> Callable[..., Bounds]:
    """The bounds of a function that is monotonic in each argument."""

    def bounded(*arguments: Bounds) -> Bounds:
        ends = [function(*corner) for corner in product(*arguments)]
        return min(ends), max(ends)

    return bounded


def _positive(divisor: Bounds) -> Bounds:
    if divisor[0] <= 0:
        raise ValueError(divisor)
    return divisor


def _quotient(function: Callable[..., Any], a: Bounds, b: Bounds) -> Bounds:
    return _at_corners(function)(a, _positive(b))


def _remainder(_: Bounds, b: Bounds) -> Bounds:
    return 0, _positive(b)[1]


def _either(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def _as_size(a: Bounds) -> Bounds:
    return a if a[0] >= 0 else ANY_SIZE


def _extreme(function: Callable[..., Any], *sides: Bounds) -> Bounds:
    return function(low for low, _ in sides), function(high for _, high in sides)


_ON_BOUNDS: dict[str, Callable[..., Bounds]] = {
    **{name: _at_corners(function) for name, function in _ON_NUMBERS.items()},
    "div": partial(_quotient, Fraction),
    "floordiv": partial(_quotient, operator.floordiv),
    "mod": _remainder,
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    "bitor": _either,
    "size": _as_size,
}


def _evaluate(
    tree: ast.expr, leaf: Callable[[int | str], Any], functions: Mapping[str, Callable[..., Any]]
) -> Any:
    match tree:
        case ast.Constant(atom) | ast.Name(atom) if type(atom) in (int, str):
            return leaf(atom)  # type: ignore[arg-type]
        case ast.UnaryOp(sign, operand):
            name, arguments = type(sign).__name__, [operand]
        case ast.BinOp(left, operation, right):
            name, arguments = type(operation).__name__, [left, right]
        case ast.Call(ast.Name(name), arguments):
            pass
        case _:
            raise ValueError(tree)
    if name.lower() not in functions:
        raise ValueError(name)
    return functions[name.lower()](*(_evaluate(x, leaf, functions) for x in arguments))


@lru_cache(1 << 12)
def parse(dim: str) -> ast.expr | None:
    """None if the text is no expression, and so only a name."""
    if len(dim) > _LONGEST_EXPRESSION:
        return None
    try:
        tree = ast.parse(dim, mode="eval").body
        _evaluate(tree, str, dict.fromkeys(_ON_NUMBERS, lambda *_: None))
    except (SyntaxError, MemoryError, *_UNDEFINED):
        return None
    return tree


def names_in(dim: str) -> list[str]:
    """The names that a size is made from, in order."""
    if dim.isidentifier() or (tree := parse(dim)) is None:
        return [dim]
    joined = dict.fromkeys(_ON_NUMBERS, lambda *parts: [name for part in parts for name in part])
    return [*dict.fromkeys(_evaluate(tree, lambda x: [x] if isinstance(x, str) else [], joined))]


def value_of(dim: str, size_of: Callable[[str], int]) -> int | None:
    """None if `dim` is no expression, or is undefined or absurd on these sizes."""
    if dim.isidentifier() or (tree := parse(dim)) is None:
        return None
    try:
        size = _evaluate(tree, lambda x: size_of(x) if isinstance(x, str) else x, _ON_NUMBERS)
    except _UNDEFINED:
        return None
    return max(int(size), 0) if size <= ANY_SIZE[1] else None


def bounds_of(dim: str, known: Callable[[str], Bounds | None]) -> Bounds | None:
    """Bounds that hold if those of the names do. The lower one can be negative."""

    def leaf(atom: int | str) -> Bounds:
        return (atom, atom) if isinstance(atom, int) else known(atom) or ANY_SIZE

    if dim.isidentifier() or (tree := parse(dim)) is None:
        return leaf(dim)
    try:
        low, high = _evaluate(tree, leaf, _ON_BOUNDS)
    except _UNDEFINED:
        return None
    return math.floor(low), math.ceil(high)
