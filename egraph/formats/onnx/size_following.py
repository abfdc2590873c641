"""Finds the shapes that ONNX's inference loses, as it cannot compute with a size that has a name.

Every small integer tensor gets a term for each element. An op that makes a shape from such numbers
has a rule here, and ONNX's inference carries the sizes through any other.
"""

import math
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import ModelProto, defs, helper, numpy_helper, shape_inference

from egraph.formats.onnx import size_terms as terms
from egraph.formats.onnx.protos import annotation, attributes_of, domain_of, read_type
from egraph.formats.onnx.size_terms import Term
from egraph.ir import Dim, DType, Node, Shape, Value
from egraph.ir.graph import Array
from egraph.ir.size_expressions import unnamed

_MOST_SIZES = 64
#: No tensor is this long, so such an index means "to the end".
_FAR = 2**62
#: What a rule raises on an operand that is unknown, or that its op does not allow.
_UNKNOWN = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def is_few_integers(value: Value) -> bool:
    shape = value.static_shape
    is_integral = value.dtype.is_integer or value.dtype is DType.BOOL
    return is_integral and shape is not None and math.prod(shape) <= _MOST_SIZES


class SizeFollower:
    """Takes nodes in order. The shapes that it gives must be adopted before it gets the next."""

    def __init__(self, header: ModelProto, declared: Container[Dim]) -> None:
        self._header, self._declared = header, declared
        self._opsets = {domain_of(entry.domain): entry.version for entry in header.opset_import}
        self._elements: dict[Value, Array] = {}
        self._masks: dict[Value, int] = {}

    def follow(self, node: Node) -> Iterator[tuple[Value, Shape | None]]:
        proto, result = node.source.resolved, node.results[0] if node.results else None
        # ONNX's inference of Attention gives 0 for some of the sizes that it does not know.
        if node.bodies or domain_of(proto.domain) or proto.op_type == "Attention" or not result:
            return
        use, rule = _Use(node, self), _SHAPES.get(proto.op_type)
        if rule and has_gap(result):
            with suppress(*_UNKNOWN):
                sizes = [None if isinstance(n, int) and n < 0 else n for n in rule(use)]
                yield result, tuple(map(terms.as_dim, sizes))
        if any(value and has_gap(value) for value in node.results):
            yield from self._inferred(node)
        if proto.op_type in _ELEMENTS and is_few_integers(result):
            with suppress(*_UNKNOWN):
                elements = np.asarray(_ELEMENTS[proto.op_type](use), object)
                # Only in i64 does arithmetic on sizes never wrap.
                if result.dtype in (DType.I64, DType.BOOL):
                    self._elements[result] = elements.reshape(result.static_shape or ())

    def elements(self, value: Value) -> Array:
        if not is_few_integers(value):
            raise ValueError(value)
        if value.load:
            return value.load().astype(object)
        unknown = np.full(value.static_shape or (), None, object)
        return self._elements.get(value, unknown)

    def sizes(self, value: Value) -> list[Term]:
        if value.shape is None:
            raise ValueError(value)
        return [terms.as_term(dim, self._declared) for dim in value.shape]

    def nonzero_count(self, mask: Value) -> Term:
        unknown = unnamed(self._masks.setdefault(mask, len(self._masks)))
        return terms.extreme("min", repr(unknown), terms.product(self.sizes(mask)))

    def _inferred(self, node: Node) -> list[tuple[Value, Shape | None]]:
        proto, reads = node.source.resolved, node.reads()
        if all(value.shape is None or value.load for value in reads):
            return []
        constants = {}
        for value in reads:
            if value.load and math.prod(value.static_shape or ()) <= _MOST_SIZES:
                constants[value.name] = value.source.tensor
            elif (found := self._elements.get(value)) is not None and _are_numbers(found):
                constants[value.name] = numpy_helper.from_array(found.astype(np.int64))
        try:
            types = shape_inference.infer_node_outputs(
                defs.get_schema(proto.op_type, self._opsets[""]),
                proto,
                {value.name: annotation(value.name, value).type for value in reads},
                constants,
                opset_imports=self._header.opset_import[:],
            )
        # Inference fails in many ways on models that run, and shapes are optional.
        except Exception:
            return []
        return [
            (value, read_type(helper.make_value_info(value.name, types[value.name]))[1])
            for value in node.results
            if value and value.name in types
        ]


def _are_numbers(elements: Array) -> bool:
    return all(type(term) is int for term in elements.flat)


def has_gap(value: Value) -> bool:
    return value.shape is None or None in value.shape


class _Use:
    """What a rule can ask about a node."""

    def __init__(self, node: Node, follower: SizeFollower) -> None:
        self.node, self.follower = node, follower

    def get(self, name: str, default: Any = None) -> Any:
        entry = attributes_of(self.node.source.resolved).get(name)
        return default if entry is None else helper.get_attribute_value(entry)

    def shapes(self) -> list[list[Term]]:
        return list(map(self.follower.sizes, self.node.reads()))

    def arrays(self) -> list[Array]:
        return list(map(self.follower.elements, self.node.reads()))

    @property
    def shape(self) -> list[Term]:
        return self.follower.sizes(self.node.reads()[0])

    @property
    def data(self) -> Array:
        return self.follower.elements(self.node.reads()[0])

    def numbers(self, name: str, position: int, default: Any = None) -> Any:
        """What is an attribute in old opsets and an operand in new ones."""
        operands = self.node.operands
        if value := operands[position] if position < len(operands) else None:
            return self.follower.elements(value).ravel().tolist()
        return self.get(name, default)

    def slices(self) -> Iterator[tuple[Any, ...]]:
        """An axis, a start, an end and a step each."""
        starts, ends = self.numbers("starts", 1), self.numbers("ends", 2)
        axes = self.numbers("axes", 3, range(len(starts)))
        return zip(axes, starts, ends, self.numbers("steps", 4, [1] * len(starts)), strict=True)


def _broadcast(*shapes: Sequence[Term]) -> list[Term]:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return list(map(terms.broadcast, axes))[::-1]


def _reshape(use: _Use) -> list[Term]:
    sizes = use.numbers("shape", 1)
    for axis, size in enumerate(sizes):
        if size == 0 and not use.get("allowzero"):
            sizes[axis] = use.shape[axis]
    if -1 in sizes and use.node.reads()[0].shape is not None:
        rest = [size for size in sizes if size != -1]
        sizes[sizes.index(-1)] = terms.count(terms.product(use.shape), terms.product(rest))
    return list(map(terms.as_size, sizes))


def _flatten(use: _Use) -> list[Term]:
    axis = use.get("axis", 1)
    return [terms.product(use.shape[:axis]), terms.product(use.shape[axis:])]


def _concat(use: _Use) -> list[Term]:
    shapes, axis = use.shapes(), use.get("axis")
    # ONNX Runtime lets an empty operand have any sizes, so the others need not agree.
    axes = list(zip(*shapes, strict=True))
    sizes = [each[0] if len(set(each)) == 1 else None for each in axes]
    sizes[axis] = reduce(terms.add, axes[axis])
    return sizes


def _tile(use: _Use) -> list[Term]:
    return [terms.multiply(*pair) for pair in zip(use.shape, use.numbers("", 1), strict=True)]


def _pad(use: _Use) -> list[Term]:
    sizes, amounts = use.shape, use.numbers("pads", 1)
    axes = use.numbers("axes", 3, range(len(sizes)))
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        sizes[axis] = terms.add(sizes[axis], terms.add(before, after))
    return sizes


def _steps(start: Term, end: Term, step: Term) -> Term:
    if not isinstance(step, int) or step < 1:
        return None
    length = terms.extreme("max", terms.subtract(end, start), 0)
    return length if step == 1 else terms.count(terms.add(length, step - 1), step)


def _range(use: _Use) -> list[Term]:
    return [_steps(*(array.item() for array in use.arrays()))]


def _slice(use: _Use) -> list[Term]:
    def place(index: Term, size: Term) -> Term:
        if isinstance(index, int) and abs(index) >= _FAR:
            return size if index > 0 else 0
        if isinstance(index, int) and index < 0:
            return terms.extreme("max", terms.add(size, index), 0)
        return terms.extreme("min", terms.as_size(index), size)

    sizes = use.shape
    for axis, start, end, step in use.slices():
        sizes[axis] = _steps(place(start, sizes[axis]), place(end, sizes[axis]), step)
    return sizes


def _windows(use: _Use, is_transposed: bool = False) -> list[Term]:
    """Only the spatial sizes. ONNX's inference finds the others."""
    if (
        use.get("auto_pad", b"NOTSET") != b"NOTSET"
        or use.get("ceil_mode")
        or use.get("output_shape")
    ):
        raise ValueError(use.node)
    sizes, rank = use.shape[2:], len(use.shape) - 2
    kernel: Any = use.get("kernel_shape") or use.shapes()[1][2:]
    pads, ones = use.get("pads", [0] * 2 * rank), [1] * rank
    for at, stride in enumerate(use.get("strides", ones)):
        span = use.get("dilations", ones)[at] * (kernel[at] - 1) + 1 - pads[at] - pads[rank + at]
        if is_transposed:
            span += use.get("output_padding", [0] * rank)[at]
            sizes[at] = terms.add(terms.multiply(sizes[at], stride), span - stride)
        elif stride == 1 or span <= 1:
            sizes[at] = terms.count(terms.add(sizes[at], stride - span), stride)
        else:
            # ONNX Runtime rounds towards zero where a window is longer than its operand.
            rest = terms.as_size(terms.subtract(sizes[at], span))
            sizes[at] = terms.add(terms.count(rest, stride), 1)
    return [None, None, *sizes]


_BROADCASTING = """Add Sub Mul Div Pow Mod Max Min Where And Or Xor Equal Less LessOrEqual Greater
    GreaterOrEqual"""
_SHAPES: dict[str, Callable[[_Use], Sequence[Term]]] = {
    **dict.fromkeys(_BROADCASTING.split(), lambda use: _broadcast(*use.shapes())),
    **dict.fromkeys(["Conv", "ConvInteger", "MaxPool", "AveragePool"], _windows),
    "ConvTranspose": partial(_windows, is_transposed=True),
    "Expand": lambda use: _broadcast(use.shape, use.numbers("", 1)),
    "ConstantOfShape": lambda use: use.numbers("", 0),
    "NonZero": lambda use: [None, use.follower.nonzero_count(use.node.reads()[0])],
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Concat": _concat,
    "Tile": _tile,
    "Pad": _pad,
    "Range": _range,
    "Slice": _slice,
}


def _sliced(use: _Use) -> Array:
    index = [slice(None)] * use.data.ndim
    for axis, start, end, step in use.slices():
        # Going backwards, ONNX and its runtime clamp these bounds otherwise than Python does.
        if step < 0 and (start < -use.data.shape[axis] or end >= 2**31 - 1):
            raise ValueError(start, end)
        index[axis] = slice(*map(operator.index, (start, end, step)))
    return use.data[tuple(index)]


def _cast(use: _Use) -> Array:
    if use.node.result.dtype is not DType.I64 or not use.node.reads()[0].dtype.is_signed:
        raise ValueError(use.node)
    return use.data


def _equal(a: Term, b: Term) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    if any(
        isinstance(x, int) and x < 0 and not terms.may_be_negative(y) for x, y in ((a, b), (b, a))
    ):
        return False
    return None


def _each(function: Callable[..., Any]) -> Callable[[_Use], Any]:
    return lambda use: np.frompyfunc(function, len(use.node.reads()), 1)(*use.arrays())


_ELEMENTS: dict[str, Callable[[_Use], Any]] = {
    "Shape": lambda use: use.shape[use.get("start") : use.get("end")],
    "Size": lambda use: terms.product(use.shape),
    "ConstantOfShape": lambda use: np.full(
        use.numbers("", 0), numpy_helper.to_array(use.get("value")).item(), object
    ),
    **dict.fromkeys(["Identity", "Reshape", "Squeeze", "Unsqueeze"], lambda use: use.data),
    "Cast": _cast,
    "Transpose": lambda use: use.data.transpose(use.get("perm")),
    "Concat": lambda use: np.concatenate(use.arrays(), use.get("axis")),
    "Gather": lambda use: use.data.take(use.arrays()[1].astype(np.int64), use.get("axis", 0)),
    "Slice": _sliced,
    "Add": _each(terms.add),
    "Sub": _each(terms.subtract),
    "Mul": _each(terms.multiply),
    "Div": _each(terms.divide),
    "Neg": _each(partial(terms.subtract, 0)),
    "Max": _each(partial(terms.extreme, "max")),
    "Min": _each(partial(terms.extreme, "min")),
    "Equal": _each(_equal),
    "Where": _each(lambda condition, a, b: None if condition is None else a if condition else b),
}
