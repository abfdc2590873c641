"""Kernels that depart from the specification, and so must not be exchanged for one another."""

from collections.abc import Iterable, Mapping

from egraph.ir import Node, Signature, Value
from egraph.numerics.analysis import infer_as
from egraph.numerics.float_formats import Special
from egraph.numerics.values import ValueSet
from egraph.targets.rows import Change, Trigger
from egraph.targets.target import Target

_SPECIALS = {
    "nan": Special.NAN,
    "infinity": Special.INFINITIES,
    "negative_zero": Special.NEGATIVE_ZERO,
}
#: A kernel that computes on integers in f64 is exact up to here.
_LARGEST_EXACT = 2**53


def departs(
    targets: Iterable[Target],
    node: Node,
    signature: Signature,
    sets: Mapping[Value, ValueSet],
    change: Change,
) -> bool:
    """Whether, in these dtypes, the node may meet values whose result `change` would alter."""
    return any(
        not row.on or any(_may_meet(trigger, node, signature, sets) for trigger in row.on)
        for target in targets
        for row in target.departures(node.op, signature)
        if change in row.varies_with
    )


def _may_meet(
    trigger: Trigger, node: Node, signature: Signature, sets: Mapping[Value, ValueSet]
) -> bool:
    if trigger in _SPECIALS:
        floats = (value for value in node.reads() if value.dtype.is_float)
        return any(sets[value].specials & _SPECIALS[trigger] for value in floats)
    values, dtype = infer_as(node, signature, sets), signature.results[0]
    if values is None or dtype is None or not dtype.is_integer:
        return False
    return values == ValueSet.of(dtype) or values.magnitude > _LARGEST_EXACT
