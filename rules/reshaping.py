"""The same op on the same elements, in another shape. An NPU's speed turns on that."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from egraph.ir import Shape, Trait, geometry
from egraph.ir.geometry import Permutation, invert, permute

from .expressions import computed
from .language import CONTEXT, Operands, Rule, equality, is_kind, rearranging
from .ops import Context, Op, with_shape
from .permuting import permuted
from .terms import Tensor, exactly

_TO_CHANNELS_LAST = (0, 2, 3, 1)


@rearranging
def reshaping(
    x: Tensor, w: Tensor, xs: Operands, f: Op, p: Permutation, s: Shape
) -> Iterator[Rule]:
    # Where only bytes count, none of these gains.
    wanted = _prices_shapes(CONTEXT)
    yield equality("transpose-in-fewest-axes", x.transpose(p), _in_fewest_axes(x, p), wanted)

    is_slice = is_kind(f, "slice")
    yield equality("slice-as-rows", f(x), _sliced_as_rows(f, x), wanted, is_slice)
    yield equality("slice-before-reshape", f(x.reshape(s)), _sliced(f, x), wanted, is_slice)
    moved = f(x.transpose(p))
    yield equality("slice-before-transpose", moved, _before(f, x, p), wanted, is_slice)

    is_each = _is_elementwise(f)
    yield equality("reshape-before-function", f(x).reshape(s), _on(f, x, s), wanted, is_each)
    yield equality("reduce-other-axis", f(x), _along_other_axis(f, x), wanted, _reduces(f))

    is_tiling = _tiles_its_image(f)
    yield equality("conv-on-patches", f(x, w, xs), _on_pixels(f, x, w, xs), wanted, is_tiling)
    planar = f(x.transpose(_TO_CHANNELS_LAST), w, xs)
    yield equality("conv-on-patches", planar, _on_planes(f, x, w, xs), wanted, is_tiling)


@computed
def _prices_shapes(context: Context) -> bool:
    return context.prices_shapes


def _static(shape: Shape | None) -> tuple[int, ...]:
    """Empty unless every size is known, and none is 0."""
    sizes = tuple(size for size in shape or () if isinstance(size, int) and size)
    return sizes if sizes == shape else ()


@computed
def _in_fewest_axes(x: Tensor, p: Permutation) -> Tensor | None:
    """Axes that stay neighbours are one."""
    if not (shape := _static(x.shape)) or geometry.keeps_order(shape, p):
        return None
    found = geometry.fuse(shape, tuple(range(len(shape))), shape, p)
    return found and x.reshape(found[0]).transpose(found[1]).reshape(permute(shape, p))


def _columns(f: Op) -> tuple[int, int, int] | None:
    """For a slice along one axis: its operand as so many rows, and the columns that it takes."""
    shape, attributes = _static(f.node.reads()[0].shape), f.node.attributes
    if not (shape and _static(f.result.shape) and set(attributes.get("steps", ())) == {1}):
        return None
    bounds = zip(attributes["axes"], attributes["starts"], attributes["ends"], strict=True)
    ranges = {axis: range(shape[axis])[start:end] for axis, start, end in bounds}
    cuts = [(axis, taken) for axis, taken in ranges.items() if len(taken) < shape[axis]]
    if len(cuts) != 1 or "layout" in f.fixed:
        return None
    ((axis, taken),) = cuts
    inner = prod(shape[axis + 1 :])
    return prod(shape[:axis]), taken.start * inner, taken.stop * inner


def _slice_of(f: Op, x: Tensor) -> Tensor | None:
    """The slice of `x`, which is its operand in another shape, if one axis has those columns."""
    if not (shape := _static(x.shape)) or not (columns := _columns(f)):
        return None
    rows, start, end = columns
    for axis in range(len(shape)):
        inner = prod(shape[axis + 1 :])
        if prod(shape[:axis]) == rows and start % inner == end % inner == 0:
            bounds = {"starts": (start // inner,), "ends": (end // inner,), "steps": (1,)}
            cut = f.with_attributes(axes=(axis,), **bounds)(x)
            return cut.reshape(f.result.shape) if shape != f.node.reads()[0].shape else None
    return None


_sliced = computed(_slice_of)


@computed
def _sliced_as_rows(f: Op, x: Tensor) -> Tensor | None:
    columns = _columns(f)
    return columns and _slice_of(f, x.reshape(columns[0], -1))


@computed
def _before(f: Op, x: Tensor, p: Permutation) -> Tensor | None:
    found = permuted(f.node, invert(p), may_reorder_sums=False)
    return exactly(f.like(found.node), x).transpose(p) if found and not f.fixed else None


@computed
def _is_elementwise(f: Op) -> bool:
    return Trait.ELEMENTWISE in f.node.op.kind.traits and "layout" not in f.fixed


@computed
def _on(f: Op, x: Tensor, s: Shape) -> Tensor:
    return f(x.reshape(s))


@computed
def _reduces(f: Op) -> bool:
    return f.kind in ("reduce_sum", "reduce_max", "reduce_min") and not f.fixed


@computed
def _along_other_axis(f: Op, x: Tensor) -> Tensor | None:
    """A sum runs along the last axis, and an extremum along the one before it."""
    attributes, shape = f.node.attributes, _static(x.shape)
    place = -1 if f.kind == "reduce_sum" else -2
    if len(shape) < 2 or not attributes.get("keepdims", True):
        return None
    axes = attributes.get("axes", ())
    if len(axes) != 1 or (axes[0] == len(shape) - 1) == (place == -1):
        return None
    order = [axis for axis in range(len(shape)) if axis not in axes]
    order.insert(len(shape) + place, axes[0])
    found = permuted(f.node, tuple(order), may_reorder_sums=False)
    return found and exactly(f.like(found.node), x.transpose(*order)).reshape(f.result.shape)


@computed
def _tiles_its_image(f: Op) -> bool:
    """A convolution of integers whose windows neither overlap nor leave a gap, as in a ViT's stem.

    Each result is a sum over one patch, and integers can be summed in any order.
    """
    if f.node.op.name != "conv2d" or not f.result.dtype.is_integer:
        return False
    image, weights = (_static(value.shape) for value in f.node.reads()[:2])
    attributes, window = f.node.attributes, weights[1:3]
    return (
        len(image) == 4
        and attributes.get("stride") == window != (1, 1)
        and attributes.get("dilation") == (1, 1)
        and attributes.get("pad") == (0, 0, 0, 0)
        and image[1] % window[0] == image[2] % window[1] == 0
    )


@computed
def _on_pixels(f: Op, x: Tensor, w: Tensor, xs: Operands) -> Tensor:
    """The image is NHWC. A row of a patch has all its channels."""
    outputs, height, width, channels = _static(w.shape)
    rows = x.reshape(-1, height, _static(x.shape)[2] * channels).transpose(1, 0, 2)
    return _down_columns(f, rows, w.reshape(outputs, height, 1, width * channels), xs)


@computed
def _on_planes(f: Op, x: Tensor, w: Tensor, xs: Operands) -> Tensor | None:
    """The image is NCHW. Each channel of a row of a patch is a row of its own."""
    (outputs, height, width, channels), image = _static(w.shape), _static(x.shape)
    if image[:1] != (1,):
        return None
    rows = x.reshape(-1, height, image[3]).transpose(1, 0, 2)
    weights = w.transpose(0, 1, 3, 2).reshape(outputs, height * channels, 1, width)
    return _down_columns(f, rows, weights, xs)


def _down_columns(f: Op, rows: Tensor, w: Tensor, xs: Operands) -> Tensor:
    """With a column for each patch, the window covers a whole column and needs no stride."""
    outputs, height, _, depth = _static(w.shape)
    image, node = rows.reshape(1, height, -1, depth), f.node
    given = [with_shape(v, x.shape) for v, x in zip(node.reads(), (image, w), strict=False)]
    conv = replace(
        node,
        operands=[*given, *node.operands[2:]],
        results=[with_shape(f.result, (1, 1, _static(image.shape)[2], outputs))],
        attributes={**node.attributes, "stride": (1, 1)},
    )
    return exactly(f.like(conv), image, w, xs).reshape(f.result.shape)
