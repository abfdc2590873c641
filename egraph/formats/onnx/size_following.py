"""Finds the shapes that ONNX's inference loses, as it cannot compute with a size that has a name.

Every small integer tensor gets a term for each element. An op that makes a shape from such numbers
has a rule here, and ONNX's inference carries the sizes through any other.
"""

import math
import operator
import re
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import ModelProto, defs, helper, numpy_helper, shape_inference

from egraph.formats.onnx import size_terms as terms
from egraph.formats.onnx.protos import domain_of, parse_type, type_of
from egraph.formats.onnx.size_terms import Term
from egraph.formats.onnx.sources import use_of
from egraph.ir import Dim, DType, Node, Shape, Value
from egraph.ir.graph import Array
from egraph.ir.size_expressions import unnamed

_MOST_SIZES = 64
#: No tensor is this long, so such an index means "to the end".
_FAR = 2**62
#: What a rule raises on an operand that is unknown, or that its op does not allow.
_UNKNOWN = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
# What the two kinds of inference call a size that they do not know.
_MADE_UP_NAME = re.compile(r"\b(unk__|_d)\d+\b")


def is_few_integers(value: Value) -> bool:
    shape = value.static_shape
    is_integral = value.dtype.is_integer or value.dtype is DType.BOOL
    return is_integral and shape is not None and math.prod(shape) <= _MOST_SIZES


class SizeFollower:
    """Takes nodes in order, and fills the gaps in the shapes of their results."""

    def __init__(self, header: ModelProto, declared: Container[Dim]) -> None:
        self._imports, self._declared = header.opset_import[:], declared
        self._opsets = {domain_of(entry.domain): entry.version for entry in self._imports}
        #: Equal arrays are one object.
        self._elements: dict[Value | None, Array] = {}
        self._arrays: dict[Hashable, Array] = {}
        self._masks: dict[Value, int] = {}
        self._followed: dict[Hashable, Node] = {}

    def follow(self, node: Node) -> None:
        operation, elements = node.source.operation, self._elements
        # ONNX's inference of Attention gives 0 for some of the sizes that it does not know.
        is_foreign = node.bodies or operation.domain or operation.op_type == "Attention"
        if is_foreign or not (node.results and (result := node.results[0])):
            return
        key = use_of(node), *map(id, map(elements.get, node.operands))
        twin = node if operation.op_type == "NonZero" else self._followed.setdefault(key, node)
        if twin is node:
            self._apply_rules(node, operation.op_type, result)
            return
        for value, like in zip(node.results, twin.results, strict=True):
            if value and like:
                value.shape = like.shape
                if like in elements:
                    elements[value] = elements[like]

    def _apply_rules(self, node: Node, op_type: str, result: Value) -> None:
        use, rule = _Use(node, self), _SHAPES.get(op_type)
        if rule and has_gap(result):
            with suppress(*_UNKNOWN):
                sizes = [None if isinstance(n, int) and n < 0 else n for n in rule(use)]
                fill_shape(result, tuple(map(terms.as_dim, sizes)), self._declared)
        if any(value and has_gap(value) for value in node.results):
            for value, shape in self._inferred(node):
                fill_shape(value, shape, self._declared)
        # Only in i64 does arithmetic on sizes never wrap.
        is_exact = result.dtype in (DType.I64, DType.BOOL)
        if is_exact and op_type in _ELEMENTS and is_few_integers(result):
            with suppress(*_UNKNOWN):
                found = np.asarray(_ELEMENTS[op_type](use), object)
                found = found.reshape(result.static_shape or ())
                key = result.dtype, found.shape, *found.flat
                self._elements[result] = self._arrays.setdefault(key, found)

    def elements(self, value: Value) -> Array:
        if value in self._elements:
            return self._elements[value]
        if not is_few_integers(value):
            raise ValueError(value)
        if value.load:
            return value.load().astype(object)
        return np.empty(value.static_shape or (), object)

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
                {value.name: type_of(value.dtype, value.shape) for value in reads},
                constants,
                opset_imports=self._imports,
            )
        # Inference fails in many ways on models that run, and shapes are optional.
        except Exception:
            return []
        return [
            (value, parse_type(types[value.name].SerializeToString())[1])
            for value in node.results
            if value and value.name in types
        ]


def _are_numbers(elements: Array) -> bool:
    return all(type(term) is int for term in elements.flat)


def has_gap(value: Value) -> bool:
    return value.shape is None or None in value.shape


def fill_shape(value: Value, shape: Shape | None, declared: Container[Dim]) -> None:
    """Fill the gaps in a value's shape, but not with names that only stand for a gap."""
    for dim in shape or ():
        if shape and isinstance(dim, str) and dim not in declared and _MADE_UP_NAME.search(dim):
            shape = tuple([None if each == dim else each for each in shape])
    if value.shape is None:
        value.shape = shape
    elif shape and None in value.shape and len(shape) == len(value.shape):
        pairs = zip(value.shape, shape, strict=True)
        value.shape = tuple([new if old is None else old for old, new in pairs])


class _Use:
    """What a rule can ask about a node."""

    def __init__(self, node: Node, follower: SizeFollower) -> None:
        self.node, self.follower = node, follower

    def get(self, name: str, default: Any = None) -> Any:
        entry = self.node.source.operation.attributes.get(name)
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


def _resize(use: _Use) -> list[Term]:
    if use.get("axes") or use.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise ValueError(use.node)
    # Beside scales, some exporters write sizes without elements.
    return [size for size, _ in zip(use.numbers("", 3), use.shape, strict=True)]


def _stft(use: _Use) -> list[Term]:
    """ONNX's inference gives up on a signal of open length."""
    (length,) = use.numbers("", 3) or use.shapes()[2]
    bins = terms.add(terms.count(length, 2), 1) if use.get("onesided", 1) else length
    return [use.shape[0], None, bins, 2]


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
    "Resize": _resize,
    "STFT": _stft,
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
