"""The dtype and shape that an op of a catalogue kind gives, from those of its operands."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from egraph.ir.catalogue import KINDS, QDQ_KINDS, Role, Trait
from egraph.ir.dtypes import DType
from egraph.ir.graph import Dim, Shape

Attributes = Mapping[str, Any]


class TermTypeError(Exception):
    """An op does not fit its operands. Says how."""


def infer_dtype(kind: str, operands: Sequence[DType]) -> DType:
    data = {"select": operands[1:], "gather": operands[:1]}.get(kind, operands)
    if len(set(data)) != 1:
        raise TermTypeError(f"{kind} needs operands of one dtype, not {list(data)}")
    if kind in ("argmax", "argmin"):
        return DType.I64
    return DType.BOOL if KINDS[kind].role is Role.COMPARISON else data[0]


def infer_shape(
    kind: str, attributes: Attributes, operands: Sequence[Shape | None]
) -> Shape | None:
    if not can_infer(kind, attributes):
        raise TermTypeError(f"the shape of a new {kind} is not known")
    shapes = [shape for shape in operands if shape is not None]
    if kind in _SAME_SHAPE:
        return operands[0]
    if len(shapes) < len(operands):
        return None
    try:
        return _SHAPES.get(kind, _broadcast)(attributes, *shapes)
    except KeyError as error:
        raise TermTypeError(f"a new {kind} needs the attribute {error}") from None
    except (IndexError, TypeError, ValueError):
        sizes = " and ".join(str(list(shape)) for shape in shapes)
        settings = "".join(f", {name}={value}" for name, value in attributes.items())
        raise TermTypeError(f"{kind} is not defined on shapes {sizes}{settings}") from None


def can_infer(kind: str, attributes: Attributes) -> bool:
    is_plain = kind in _SHAPES and ("nonstandard" not in attributes or kind == "gemm")
    return is_plain or kind in _SAME_SHAPE or Trait.ELEMENTWISE in KINDS[kind].traits


def may_be_equal(first: Shape | None, second: Shape | None) -> bool:
    """Two sizes with different names may still be equal."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(first, second, strict=True)
    )


def _same(*sizes: Dim) -> Dim:
    """The best that is known of a size which all of these are."""
    if len(known := {size for size in sizes if isinstance(size, int)}) > 1:
        raise ValueError
    return known.pop() if known else next(filter(None, sizes), None)


def _broadcast(_: Attributes, *shapes: Shape) -> Shape:
    def size(*sizes: Dim) -> Dim:
        # An open size may be 1, so it says nothing about another.
        others = {size for size in sizes if size != 1} or {1}
        best = _same(*others)
        return best if len(others) == 1 or isinstance(best, int) else None

    return tuple(size(*axis) for axis in zip_longest(*(s[::-1] for s in shapes), fillvalue=1))[::-1]


def _matmul(attributes: Attributes, a: Shape, b: Shape) -> Shape:
    _same(a[-1], b[-min(len(b), 2)])
    return (*_broadcast(attributes, a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


def _gemm(attributes: Attributes, a: Shape, b: Shape, _: Shape = ()) -> Shape:
    rows, inner = a[::-1] if attributes.get("transpose_a") else a
    other, columns = b[::-1] if attributes.get("transpose_b") else b
    _same(inner, other)
    return rows, columns


def _concat(attributes: Attributes, *shapes: Shape) -> Shape:
    axes = list(zip(*shapes, strict=True))
    axis = range(len(axes))[attributes["axis"]]
    parts = [size for size in axes[axis] if isinstance(size, int)]
    total = sum(parts) if len(parts) == len(shapes) else None
    return tuple(total if at == axis else _same(*sizes) for at, sizes in enumerate(axes))


def _reduce(attributes: Attributes, shape: Shape) -> Shape:
    named = (attributes["axis"],) if "axis" in attributes else attributes["axes"]
    axes, keeps = {range(len(shape))[axis] for axis in named}, attributes["keepdims"]
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keeps or at not in axes)


def _gather(attributes: Attributes, table: Shape, indices: Shape) -> Shape:
    axis = range(len(table))[attributes["axis"]]
    return (*table[:axis], *indices, *table[axis + 1 :])


def _slice(attributes: Attributes, shape: Shape) -> Shape:
    sizes, names = list(shape), ("axes", "starts", "ends", "steps")
    for axis, *bounds in zip(*(attributes[name] for name in names), strict=True):
        size = sizes[axis]
        sizes[axis] = len(range(size)[slice(*bounds)]) if isinstance(size, int) else None
    return tuple(sizes)


def _pad(attributes: Attributes, shape: Shape, _: Shape = ()) -> Shape:
    pairs = zip(shape, map(sum, attributes["pads"]), strict=True)
    return tuple(n + more if isinstance(n, int) else None if more else n for n, more in pairs)


def _tile(attributes: Attributes, shape: Shape) -> Shape:
    pairs = zip(shape, attributes["repeats"], strict=True)
    return tuple(
        n * times if isinstance(n, int) else n if times == 1 else None for n, times in pairs
    )


_SAME_SHAPE = {"softmax", "log_softmax", "cumsum", "reverse", "rescale", *QDQ_KINDS}
_SHAPES: dict[str, Callable[..., Shape]] = {
    **{kind: _reduce for kind in KINDS if kind.startswith(("reduce_", "arg"))},
    "matmul": _matmul,
    "gemm": _gemm,
    "concat": _concat,
    "gather": _gather,
    "slice": _slice,
    "pad": _pad,
    "tile": _tile,
}
