"""The language in which to write rules. `docs/rules.md` states the laws that a rule must keep.

>>> def double_negation(x: Tensor, op: i64, d: i64):
...     negated = apply(op, d, operands(x))
...     yield equality("double-negation", apply(op, d, operands(negated)), x, is_kind(op, "neg"))
"""

from egglog import Unit, eq, i64, ne, rewrite, rule, union

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType
from egraph.saturation.vocabulary import DTYPE_NUMBERS, KIND_NUMBERS
from rules.facts import op_kind
from rules.language import (
    Operands,
    Rule,
    Tensor,
    apply,
    cons,
    dtype,
    dtype_after,
    equality,
    fits,
    nil,
    operands,
    shape,
)

__all__ = [
    "Operands",
    "Rule",
    "Tensor",
    "apply",
    "cons",
    "dtype",
    "dtype_after",
    "dtype_named",
    "eq",
    "equality",
    "fits",
    "i64",
    "is_kind",
    "ne",
    "nil",
    "operands",
    "rewrite",
    "rule",
    "shape",
    "union",
]


def dtype_named(name: str) -> i64:
    """The number of a dtype, which is also that of the plain conversion to it."""
    return i64(DTYPE_NUMBERS[DType.parse(name)])


def is_kind(op: i64, kind: str) -> Unit:
    """The op has the plain meaning of this kind of the catalogue, such as `relu` or `add`."""
    if kind not in KIND_NUMBERS:
        raise InputError(f"unknown kind of op {kind!r}.{did_you_mean(kind, KIND_NUMBERS)}")
    return op_kind(op, KIND_NUMBERS[kind])
