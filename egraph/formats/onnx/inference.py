"""Gives each value the shape that can be proven, and an estimate of the rest."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod

from onnx import GraphProto, ModelProto, defs, shape_inference

from egraph.formats.onnx.outline import outline, part_of
from egraph.formats.onnx.propagation import refresh_stand_ins
from egraph.formats.onnx.protos import body_attributes, call_key, function_key, read_type
from egraph.formats.onnx.size_folding import fold_sizes, is_few_integers
from egraph.formats.onnx.weights import Weights
from egraph.ir import Dim, DType, Graph, Node, Shape, Value, walk

Infer = Callable[[ModelProto], ModelProto]

_infer_plainly = partial(shape_inference.infer_shapes, data_prop=True)
# Symbolic inference is fifteen times slower than ONNX's, and a few unknown sizes cost little.
_TOLERATED_GAPS, _TOLERATED_SHARE = 4, 0.05
# What the two kinds of inference call a size that they do not know.
_MADE_UP_NAME = re.compile(r"\b(unk__|_d)\d+\b")


def infer_shapes(graph: Graph, header: ModelProto, weights: Weights) -> None:
    """Fill in shapes, and a first guess at each dtype. `header` has opsets and functions.

    A shape is proven only if ONNX's own inference derives it from the inputs. Annotations go stale
    when a model is edited, and symbolic inference guesses, so both give only estimates.
    """
    inference = _Inference(graph, header, weights)
    inference.prove()
    proven = {value: value.shape for value in inference.values if _has_gap(value)}
    inference.estimate(proven)
    for value, shape in proven.items():
        if shape is None:
            value.shape, value.estimate = None, value.shape
        elif value.shape != shape:
            pairs = zip(shape, value.shape or (), strict=True)
            value.shape = tuple(
                [old if old is not None or new is None else str(new) for old, new in pairs]
            )


class _Inference:
    def __init__(self, graph: Graph, header: ModelProto, weights: Weights) -> None:
        self.graph, self.header, self.weights = graph, header, weights
        self.values = list(_computed_values(graph))
        self.declared = {dim for value in graph.inputs for dim in value.shape or ()}

    def prove(self) -> None:
        functions = {function_key(function) for function in self.header.functions}
        for node in (node for each in walk([self.graph]) for node in each.nodes):
            proto = node.source.proto
            if proto.domain and not defs.has(proto.op_type, proto.domain):
                _take_annotated_dtypes(() if call_key(proto) in functions else node.results)
        self.fill(self.graph, self.graph.nodes)
        _take_annotated_dtypes(self.values)
        self.fill_gaps(self.values)

    def estimate(self, values: Collection[Value]) -> None:
        annotated = [value for value in values if value.source.annotation is not None]
        for value in annotated:
            _merge(value, read_type(value.source.annotation)[1], self.declared)
        # One pass can give a Reshape the sizes from which the next one counts its -1.
        for _ in range(2 if annotated else 0):
            self.fill_gaps(values)
        tolerated = _TOLERATED_GAPS + _TOLERATED_SHARE * len(self.values)
        has_ranks = all(value.shape is not None for value in self.graph.inputs)
        if has_ranks and sum(map(_has_gap, values)) > tolerated:
            from egraph.formats.onnx.symbolic_inference import infer_symbolically

            for each in walk([self.graph]):
                # Given an If, it takes one branch's shape where it cannot find the other's.
                plain = [node for node in _nodes_with_gaps(each) if not node.bodies]
                self.fill(each, plain, infer_symbolically)
                for node in each.nodes:
                    refresh_stand_ins(node)

    def fill_gaps(self, values: Iterable[Value]) -> None:
        """What is known by now gives more sizes, and more constants that can be folded."""
        if any(map(_has_gap, values)):
            for node in self.graph.nodes:
                _size_by_count(node)
            self.fill(self.graph, _nodes_with_gaps(self.graph))

    def fill(self, graph: Graph, nodes: Sequence[Node], infer: Infer = _infer_plainly) -> None:
        while nodes:
            part = part_of(graph, nodes)
            model = outline(part, self.header, self.weights)
            with suppress(Exception):  # The reference lacks some ops. Their sizes stay unknown.
                fold_sizes(part, model, self.header, self.weights)
            try:
                inferred = infer(model).graph
            # Inference fails in many ways on models that run, and shapes are optional.
            except Exception:
                return
            if not (misjudged := _misjudged(nodes, inferred)):
                _adopt(part, inferred, self.declared)
                return
            nodes = [node for node in nodes if node not in misjudged]


def _take_annotated_dtypes(values: Iterable[Value | None]) -> None:
    for value in values:
        if value and value.dtype is DType.OPAQUE and value.source.annotation is not None:
            value.dtype = read_type(value.source.annotation)[0]


def _merge(value: Value, shape: Shape | None, declared: Container[Dim]) -> None:
    """Fill the gaps in a value's shape, but not with names that only stand for a gap."""
    for dim in shape or ():
        if shape and isinstance(dim, str) and dim not in declared and _MADE_UP_NAME.search(dim):
            shape = tuple([None if each == dim else each for each in shape])
    if value.shape is None:
        value.shape = shape
    elif shape and None in value.shape and len(shape) == len(value.shape):
        pairs = zip(value.shape, shape, strict=True)
        value.shape = tuple([new if old is None else old for old, new in pairs])


def _size_by_count(node: Node) -> None:
    """Fill in the -1 of a Reshape, which ONNX leaves unknown if any other size has a name."""
    if node.source.proto.op_type != "Reshape" or not (any(node.operands[:1]) and any(node.results)):
        return
    before, after = node.reads()[0].shape, node.result.shape
    if before is None or after is None or None in before or after.count(None) != 1:
        return
    sizes = [prod(dim for dim in shape if isinstance(dim, int)) for shape in (before, after)]
    names = [Counter(dim for dim in shape if isinstance(dim, str)) for shape in (before, after)]
    if not names[1] <= names[0] or 0 in sizes or sizes[0] % sizes[1]:
        return
    factor, left = sizes[0] // sizes[1], [*(names[0] - names[1]).elements()]
    size: Dim = "*".join([str(factor), *(f"({name})" for name in left)]) if left else factor
    if factor == 1 and len(left) == 1:
        size = left[0]
    node.result.shape = tuple([size if dim is None else dim for dim in after])


def _misjudged(nodes: Sequence[Node], inferred: GraphProto) -> set[Node]:
    """ONNX's inference of Attention gives 0 for some of the sizes that it does not know."""
    suspects = [node for node in nodes if node.source.proto.op_type == "Attention"]
    if not suspects:
        return set()
    empty = {info.name for info in inferred.value_info if 0 in (read_type(info)[1] or ())}
    return {node for node in suspects if any(v and v.name in empty for v in node.results)}


def _has_gap(value: Value) -> bool:
    return value.shape is None or None in value.shape


def _may_be_sizes(value: Value) -> bool:
    return (not value.dtype.is_float and len(value.shape or ()) < 2) or is_few_integers(value)


def _nodes_with_gaps(graph: Graph) -> list[Node]:
    """The nodes whose results lack a size, and those that compute the sizes that they read."""
    nodes: list[Node] = []
    sizes: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.bodies or any(v and (v in sizes or _has_gap(v)) for v in node.results):
            nodes.append(node)
            sizes.update(filter(_may_be_sizes, node.reads()))
    return nodes[::-1]


def _computed_values(graph: Graph) -> Iterator[Value]:
    for each in walk([graph]):
        if each is not graph:
            yield from each.inputs
        for node in each.nodes:
            yield from filter(None, node.results)


def _adopt(graph: Graph, inferred: GraphProto, declared: Container[Dim]) -> None:
    values = graph.source.values
    for info in (*inferred.input, *inferred.value_info, *inferred.output):
        value = values.get(info.name)
        if value is None or value.load:
            continue
        dtype, shape = read_type(info)
        if value.dtype is DType.OPAQUE:
            value.dtype = dtype
        _merge(value, shape, declared)
    for position, node in enumerate(graph.nodes):
        if node.bodies:
            entries = body_attributes(inferred.node[position])
            for body, entry in zip(node.bodies, entries, strict=True):
                _adopt(body, entry.g, declared)
