"""Why a cast, a transpose or a fallback can stay, and the numbers that bear them out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from egraph.ir import CastMode, DType, Node, NotEvaluableError, Signature
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.grid import Number
from egraph.numerics.samples import edge_members
from egraph.numerics.values import MEMO_SIZE, ValueSet


class Cause(StrEnum):
    #: The target cannot run an op in the dtype at the cast's other end.
    KERNEL = "kernel"
    #: The cast changes values, and the model's results depend on that.
    VALUE = "value"
    #: An op works on values that the dtype before the cast does not hold.
    PRECISION = "precision"
    #: The dtype of an input, an output or a kept value.
    INTERFACE = "interface"
    #: An op's definition fixes the dtype, or castopt does not retype the op.
    FIXED = "fixed"
    #: One of two casts that stand for a cast that the target lacks.
    ROUTE = "route"
    #: It serves a step that `allow_lossy` took.
    LOSSY = "lossy"
    #: Nothing beside it needs it, but no cheaper program was found.
    COST = "cost"
    #: The ops round a transpose each work in one layout.
    LAYOUT = "layout"
    #: A transpose could pass an op only by changing the order of a sum of floats.
    ORDER = "order"
    #: An op runs on the host, or reads an operand there.
    HOST = "host"


class Rank(IntEnum):
    """Of the reasons that are true of a cast, the first in this order says the most."""

    LOSSY = auto()
    #: An op left the model's dtype, as the target lacks it.
    RETYPED = auto()
    ROUTE = auto()
    INTERFACE = auto()
    VALUE = auto()
    #: An op needs the dtype that the model gave it.
    AS_WRITTEN = auto()
    #: No proof was found that it could go.
    UNPROVEN = auto()
    COST = auto()


class Witness(NamedTuple):
    """A number that the analysis cannot rule out, and what becomes of it."""

    value: Number
    with_cast: Number
    without_cast: Number


@dataclass(frozen=True, slots=True)
class Reason:
    rank: Rank = field(repr=False)
    cause: Cause
    text: str
    #: The node of the result that the text speaks of.
    node: Node | None = field(default=None, repr=False)
    #: What the target would have to run that node's op in, for the cast to go.
    missing: Signature | None = None
    witness: Witness | None = None

    def __str__(self) -> str:
        return self.text


def strongest(reasons: Iterable[Reason | None]) -> Reason | None:
    return min(filter(None, reasons), key=lambda reason: reason.rank, default=None)


@lru_cache(MEMO_SIZE)
def changed_member(
    values: ValueSet, source: DType, target: DType, mode: CastMode
) -> tuple[Number, Number] | None:
    """The plainest member that the cast changes to a defined result, and that result."""
    for member in edge_members(values):
        array = np.array([member], numpy_dtype(source))
        try:
            result = convert(array, source, target, mode, settled=True).item()
        except NotEvaluableError:
            continue
        if result != member and not (math.isnan(result) and math.isnan(member)):
            return member, result
    return None
