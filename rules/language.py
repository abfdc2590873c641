"""The terms that rules rewrite, and what is known of each.

Dtypes, conversions, shapes, permutations and ops are all numbers. A conversion is the number of the
dtype that it gives, plus `SATURATING` if it clamps to that dtype's range.
"""

from __future__ import annotations

from egglog import (
    Expr,
    Fact,
    RewriteOrRule,
    Unit,
    eq,
    function,
    i64,
    i64Like,
    method,
    ne,
    rule,
    union,
    var,
)

Rule = RewriteOrRule

SATURATING = 32
#: The permutation that moves nothing, at any rank.
IDENTITY = 0


class Tensor(Expr, egg_sort="Tensor"):
    @method(egg_fn="Leaf")
    @classmethod
    def leaf(cls, value: i64Like) -> Tensor:
        """An input, a constant, or a result of an op that stays outside the e-graph."""

    @method(egg_fn="Cast")
    def cast(self, conversion: i64Like) -> Tensor: ...

    @method(egg_fn="Transpose")
    def transpose(self, permutation: i64Like) -> Tensor: ...

    @method(egg_fn="Reshape")
    def reshape(self, shape: i64Like) -> Tensor:
        """To a shape in which at most one size is unknown."""


class Operands(Expr, egg_sort="Operands"):
    @method(egg_fn="Planned")
    def planned(self, plan: i64Like) -> Operands:
        """Each operand, after its step of the plan."""


@function(egg_fn="Nil")
def nil() -> Operands: ...


@function(egg_fn="Cons")
def cons(head: Tensor, tail: Operands) -> Operands: ...


@function(egg_fn="Joined")
def joined(left: Operands, right: Operands) -> Operands:
    """A long list is a tree of short ones, as each step along a list takes egglog a whole pass."""


@function(egg_fn="Apply")
def apply(op: i64Like, dtype: i64Like, operands: Operands) -> Tensor:
    """One result of any other op. `op` fixes its attributes and shapes, but not its dtypes."""


@function(egg_fn="dtype", merge=lambda old, _: old)
def dtype(x: Tensor) -> i64: ...


@function(egg_fn="shape", merge=lambda old, _: old)
def shape(x: Tensor) -> i64: ...


@function(egg_fn="holders", merge=lambda old, new: old | new)
def holders(x: Tensor) -> i64:
    """A bit for each conversion that changes no value that `x` can hold.

    For an integer dtype, the `SATURATING` bit says only that those values lie in its range.
    """


@function(egg_fn="typed_cast", merge=lambda old, new: old | new)
def typed_cast(y: Tensor, x: Tensor, conversion: i64Like, source: i64Like) -> i64:
    """The `holders` of `x`, where `y` is `x.cast(conversion)` and `x` has the dtype `source`.

    Many rules need all of this, and egglog matches one table far faster than it joins three.
    """


def operands(*tensors: Tensor, rest: Operands | None = None) -> Operands:
    tail = nil() if rest is None else rest
    return cons(tensors[0], operands(*tensors[1:], rest=tail)) if tensors else tail


def dtype_after(conversion: i64) -> i64:
    return conversion & (SATURATING - 1)


def fits(x: Tensor, conversion: i64Like) -> Unit:
    """The conversion changes no value that `x` can hold."""
    return overlap(holders(x), i64(1) << conversion)


def overlap(bits: i64, others: i64) -> Unit:
    return ne(bits & others).to(i64(0))


def equality(name: str, left: Tensor, right: Tensor, *guards: Fact | Unit) -> Rule:
    """A named rule: wherever `left` occurs and the guards hold, it equals `right`."""
    matched = var("matched", Tensor)
    return rule(eq(matched).to(left), *guards, name=name).then(union(matched).with_(right))
