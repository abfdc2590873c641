"""Checks that an op's shapes agree with its attributes, which every rewrite relies on."""

import math
from collections.abc import Sequence

from egraph.ir import KINDS, Shape, Trait
from egraph.ir.geometry import permute
from egraph.ir.inference import Attributes, TermTypeError, infer_shape, may_be_equal

#: An op that has one of these attributes has all that the shape of its result depends on.
_SETTLE_SHAPE = {"axis", "axes", "pads", "repeats"}


def check_shapes(
    kind: str, attributes: Attributes, operands: Sequence[Shape | None], result: Shape | None
) -> None:
    """Raises ValueError with the reason. What is unknown agrees with anything."""
    axes = attributes.get("perm") or attributes.get("axes") or (attributes.get("axis", 0),)
    if min(axes) < 0 or ("perm" in attributes and sorted(axes) != list(range(len(axes)))):
        raise ValueError("has invalid axes")
    if operands[0] is None or None in operands:
        return
    first, expected = operands[0], None
    try:
        per_axis = attributes.get("perm", attributes.get("starts", first))
        if len(per_axis) != len(first) or max(axes) >= max(len(first), 1):
            raise ValueError(axes)
        if "perm" in attributes:
            expected = permute(first, attributes["perm"])
        elif "shape" in attributes:
            expected = _reshaped(first, attributes["shape"])
        elif not first and attributes.get("axes") == (0,):
            # MLIR lets a scalar be reduced along axis 0.
            return
        elif Trait.ELEMENTWISE in KINDS[kind].traits or attributes.keys() & _SETTLE_SHAPE:
            expected = infer_shape(kind, attributes, operands)
    except (ValueError, TermTypeError) as error:
        raise ValueError("has operands whose shapes do not fit it") from error
    # TOSA writes -1 for a size or a number of repeats that is not known.
    expected = expected and tuple(n if isinstance(n, int) and n >= 0 else None for n in expected)
    if not may_be_equal(expected, result):
        sizes = "x".join("?" if size is None else str(size) for size in expected or ())
        raise ValueError(f"has a result whose shape should be [{sizes}]")


def _reshaped(source: Shape, shape: tuple[int, ...]) -> Shape:
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise ValueError(shape)
    if None in source:
        return shape
    count, given = math.prod(int(size or 0) for size in source), abs(math.prod(shape))
    rest = count // given if given and -1 in shape else 1
    if rest * given != count:
        raise ValueError(shape)
    return tuple(rest if size < 0 else size for size in shape)
