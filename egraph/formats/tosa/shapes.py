"""Checks that an op's shapes agree with its attributes, which every rewrite relies on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from egraph.ir import Kind, Shape, Trait

Sizes = Sequence[int | None]


def check_shapes(
    name: str,
    kind: Kind,
    attributes: Mapping[str, Any],
    operands: Sequence[Shape | None],
    result: Shape | None,
) -> None:
    """Raises ValueError with the reason. What is unknown agrees with anything."""
    axes = attributes.get("perm") or attributes.get("axes") or (attributes.get("axis", 0),)
    if min(axes) < 0 or ("perm" in attributes and sorted(axes) != list(range(len(axes)))):
        raise ValueError("has invalid axes")
    if any(shape is None for shape in operands):
        return
    known = [[n if isinstance(n, int) else None for n in shape or ()] for shape in operands]
    try:
        expected = _broadcast(known) if Trait.ELEMENTWISE in kind.traits else None
        expected = expected or _moved(name, attributes, known)
    except (ValueError, IndexError) as error:
        raise ValueError("has operands whose shapes do not fit it") from error
    if expected is not None and result is not None and not _agree(expected, result):
        sizes = "x".join("?" if size is None else str(size) for size in expected)
        raise ValueError(f"has a result whose shape should be [{sizes}]")


def _agree(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(
        a == b or a is None or b is None for a, b in zip(first, second, strict=True)
    )


def _broadcast(shapes: Sequence[Sizes]) -> Sizes:
    result: list[int | None] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1} or {1}
        (size,) = sizes - {None} or sizes
        result.append(size)
    return result


def _moved(name: str, attributes: Mapping[str, Any], shapes: Sequence[Sizes]) -> Sizes | None:
    """The shape of the result, for the ops whose attributes say."""
    sizes = list(shapes[0])
    if "perm" in attributes:
        return [sizes[axis] for axis, _ in zip(attributes["perm"], sizes, strict=True)]
    if "shape" in attributes:
        return _reshaped(sizes, attributes["shape"])
    if "pads" in attributes:
        pads = zip(sizes, attributes["pads"], strict=True)
        return [None if size is None else size + sum(pad) for size, pad in pads]
    if "repeats" in attributes:
        repeats = zip(sizes, attributes["repeats"], strict=True)
        return [None if size is None or n < 0 else size * n for size, n in repeats]
    if "starts" in attributes:
        cuts = zip(sizes, attributes["starts"], attributes["ends"], strict=True)
        return [None if size is None else len(range(size)[a:b]) for size, a, b in cuts]
    if name == "concat":
        lengths = [shape[attributes["axis"]] for shape in shapes]
        sizes[attributes["axis"]] = None
        if not all(_agree(shape, sizes) for shape in shapes):
            raise ValueError(name)
        sizes[attributes["axis"]] = None if None in lengths else sum(filter(None, lengths))
    elif name == "argmax":
        del sizes[attributes["axis"]]
    elif "axes" in attributes and (sizes or attributes["axes"] != (0,)):
        (axis,) = attributes["axes"]
        sizes[axis] = sizes[axis] if name == "reverse" else 1
    else:
        return None
    return sizes


def _reshaped(sizes: Sizes, shape: Sequence[int]) -> Sizes:
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise ValueError(shape)
    rest = None
    if None not in sizes:
        count, given = math.prod(size or 0 for size in sizes), abs(math.prod(shape))
        rest = count // given if given and -1 in shape else 1
        if rest * given != count:
            raise ValueError(shape)
    return [rest if size < 0 else size for size in shape]
