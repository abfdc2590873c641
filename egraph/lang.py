"""The language in which to write rules. `docs/rules.md` states the laws that a rule must keep.

>>> def double_negation(x: Tensor):
...     yield equality("double-negation", op("neg", op("neg", x)), x)
"""

from egraph.ir import DType, Shape
from egraph.ir.geometry import Permutation
from egraph.rules.expressions import computed
from egraph.rules.language import (
    Constant,
    Operands,
    Rule,
    array,
    different,
    equal,
    equality,
    fits,
    has_dtype,
    is_kind,
    lacks,
)
from egraph.rules.ops import Op
from egraph.rules.terms import Conversion, Tensor, constant, declare, op

__all__ = [
    "Constant",
    "Conversion",
    "DType",
    "Op",
    "Operands",
    "Permutation",
    "Rule",
    "Shape",
    "Tensor",
    "array",
    "computed",
    "constant",
    "declare",
    "different",
    "equal",
    "equality",
    "fits",
    "has_dtype",
    "is_kind",
    "lacks",
    "op",
]
