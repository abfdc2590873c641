"""Arithmetic on sizes that have names, in a normal form so that equal sizes are equal text."""

import ast
import re
from collections import Counter
from collections.abc import Container, Iterable
from functools import lru_cache, reduce

from egraph.ir import Dim
from egraph.ir.size_expressions import bounds_of, parse

#: An integer, the text of an expression, or unknown. Unlike a `Dim`, it has odd names in quotes.
Term = int | str | None
#: The coefficient of each product of factors.
Polynomial = dict[tuple[str, ...], int]

_LONGEST_TERM = 200
_HEAD = re.compile(r"min\([1-9]\d*, (.+)\)")


def as_term(dim: Dim, declared: Container[Dim]) -> Term:
    if not isinstance(dim, str):
        return dim
    is_plain = dim.isascii() if dim.isidentifier() else dim not in declared
    return dim if is_plain and parse(dim) else repr(dim)


def as_dim(term: Term) -> Dim:
    match parse(term) if isinstance(term, str) else None:
        case ast.Constant(str(name)):
            return name
    return term


def may_be_negative(term: Term) -> bool:
    if not isinstance(term, str):
        return term is None or term < 0
    bounds = bounds_of(term, lambda _: None)
    return bounds is None or bounds[0] < 0


def add(a: Term, b: Term) -> Term:
    return _combined("({}) + ({})", a, b)


def subtract(a: Term, b: Term) -> Term:
    return _combined("({}) - ({})", a, b)


def multiply(a: Term, b: Term) -> Term:
    return _combined("({}) * ({})", a, b)


def product(terms: Iterable[Term]) -> Term:
    return reduce(multiply, [1, *terms])


def divide(a: Term, b: Term) -> Term:
    """The whole part of a quotient of two sizes."""
    if may_be_negative(a) or may_be_negative(b) or b == 0:
        return None
    return count(a, b)


def count(total: Term, each: Term) -> Term:
    """As `divide`, for terms that are known to be sizes."""
    if total is None or not each:
        return None
    dividend, divisor = _expanded(str(total)), _expanded(str(each))
    quotient: Polynomial = {}
    for below, factor in divisor.items() if len(divisor) == 1 else ():
        for above, coefficient in dividend.items():
            if Counter(below) <= Counter(above) and coefficient % factor == 0:
                quotient[(*(Counter(above) - Counter(below)).elements(),)] = coefficient // factor
    if len(quotient) == len(dividend):
        return _text(quotient) if any(quotient) else quotient.get((), 0)
    if isinstance(total, int) and isinstance(each, int):
        return total // each
    return _normal(f"({total}) // ({each})")


def extreme(name: str, a: Term, b: Term) -> Term:
    """`name` is `min` or `max`."""
    if a is None or b is None or a == b:
        return a if a == b else None
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b) if name == "min" else max(a, b)
    first, second = (b, a) if isinstance(b, int) else (a, b)
    if first == 0 and not may_be_negative(second):
        return 0 if name == "min" else second
    return _normal(f"{name}({first}, {second})")


def as_size(term: Term) -> Term:
    """For a place where a negative number has another meaning."""
    return _normal(f"size({term})") if isinstance(term, str) and may_be_negative(term) else term


def broadcast(terms: Iterable[Term]) -> Term:
    others = {term for term in terms if term != 1}
    if fixed := [term for term in others if isinstance(term, int)]:
        return fixed[0] if len(fixed) == 1 else None
    if None in others or len(others) < 2:
        return None if None in others else next(iter(others), 1)
    sides = {side for term in others for side in _alternatives(parse(str(term)))}
    # The first `n` rows of a table are 1 where `n` is, and else they must be as many.
    sides -= {side for side in sides if (head := _HEAD.fullmatch(side)) and head[1] in sides}
    return _normal(" | ".join(sorted(sides)))


def _alternatives(tree: ast.expr | None) -> list[str]:
    assert tree
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
        return [*_alternatives(tree.left), *_alternatives(tree.right)]
    return [ast.unparse(tree)]


def _combined(template: str, a: Term, b: Term) -> Term:
    if a is None or b is None:
        return None
    polynomial = _expanded(template.format(a, b))
    if isinstance(a, int) and isinstance(b, int):
        number = polynomial.get((), 0)
        return number if -(2**63) <= number < 2**63 else None
    # Even `n - n` stays text: no static size should rest on two inputs that share a name.
    # A large number is a mark for "to the end", and the sum may wrap.
    return _text(polynomial) if all(abs(n) < 2**31 for n in polynomial.values()) else None


def _normal(text: str) -> Term:
    tree = parse(text) if len(text) <= _LONGEST_TERM else None
    return ast.unparse(tree) if tree else None


def _text(polynomial: Polynomial) -> Term:
    text = ""
    for factors, n in sorted(polynomial.items(), key=lambda item: (-len(item[0]), item[0])):
        parts = [str(abs(n))] * (abs(n) != 1 or not factors) + [f"({x})" for x in factors]
        text += f"{'-' if n < 0 else '+'}{'*'.join(parts)}"
    return _normal(text.removeprefix("+") or "0")


@lru_cache(1 << 12)
def _expanded(text: str) -> Polynomial:
    return _polynomial(ast.parse(text, mode="eval").body)


def _polynomial(tree: ast.expr) -> Polynomial:
    terms: list[tuple[tuple[str, ...], int]]
    match tree:
        case ast.Constant(int(number)):
            terms = [((), number)]
        case ast.UnaryOp(ast.USub(), operand):
            terms = [(factors, -n) for factors, n in _polynomial(operand).items()]
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            right = ast.UnaryOp(ast.USub(), right) if isinstance(sign, ast.Sub) else right
            terms = [*_polynomial(left).items(), *_polynomial(right).items()]
        case ast.BinOp(left, ast.Mult(), right):
            first, second = _polynomial(left).items(), _polynomial(right).items()
            terms = [(tuple(sorted(x + y)), m * n) for x, m in first for y, n in second]
        case _:
            terms = [((ast.unparse(tree),), 1)]
    sums: Counter[tuple[str, ...]] = Counter()
    for factors, coefficient in terms:
        sums[factors] += coefficient
    return {factors: n for factors, n in sums.items() if n}
