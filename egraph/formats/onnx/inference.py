"""Gives each value the shape that can be proven, and an estimate of the rest."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import partial

from onnx import GraphProto, ModelProto, defs, helper, shape_inference

from egraph.formats.onnx.outline import outline, part_of
from egraph.formats.onnx.propagation import refresh_stand_ins
from egraph.formats.onnx.protos import body_attributes, call_key, function_key, read_type
from egraph.formats.onnx.size_following import SizeFollower, fill_shape, has_gap, is_few_integers
from egraph.formats.onnx.weights import Weights
from egraph.ir import Dim, DType, Graph, Node, Value, walk
from egraph.ir.size_expressions import estimated

Infer = Callable[[ModelProto], ModelProto]

_infer_plainly = partial(shape_inference.infer_shapes, data_prop=True)
# Symbolic inference is fifteen times slower than ONNX's, and a few unknown sizes cost little.
_TOLERATED_GAPS, _TOLERATED_SHARE = 4, 0.05


def infer_shapes(graph: Graph, header: ModelProto, weights: Weights) -> None:
    """Fill in shapes, and a first guess at each dtype. `header` has opsets and functions.

    A shape is proven only if the ops' definitions derive it from the inputs. Annotations go stale
    when a model is edited, and symbolic inference guesses, so both give only estimates.
    """
    inference = _Inference(graph, header, weights)
    inference.prove()
    proven = {value: value.shape for value in inference.values if has_gap(value)}
    inference.estimate(proven)
    for value, shape in proven.items():
        if shape is None:
            value.shape, value.estimate = None, value.shape
        elif value.shape != shape:
            pairs = zip(shape, value.shape or (), strict=True)
            value.shape = tuple(
                [old if old is not None or new is None else estimated(new) for old, new in pairs]
            )


class _Inference:
    def __init__(self, graph: Graph, header: ModelProto, weights: Weights) -> None:
        self.graph, self.header, self.weights = graph, header, weights
        self.values = list(_computed_values(graph))
        self.declared = {dim for value in graph.inputs for dim in value.shape or ()}

    def prove(self) -> None:
        functions = {function_key(function) for function in self.header.functions}
        for node in (node for each in walk([self.graph]) for node in each.nodes):
            operation = node.source.operation
            if operation.domain and not defs.has(operation.op_type, operation.domain):
                is_call = call_key(node.source.proto) in functions
                _take_annotated_dtypes(() if is_call else node.results)
        self.fill(self.graph, self.graph.nodes)
        _take_annotated_dtypes(self.values)
        self.fill_gaps(self.values)

    def estimate(self, values: Collection[Value]) -> None:
        annotated = {value for value in values if value.source.annotation is not None}
        for value in annotated:
            fill_shape(value, read_type(value.source.annotation)[1], self.declared)
        if annotated and not _are_last(annotated, self.graph):
            self.fill_gaps(values)
        tolerated = _TOLERATED_GAPS + _TOLERATED_SHARE * len(self.values)
        has_ranks = all(value.shape is not None for value in self.graph.inputs)
        gaps = set(filter(has_gap, values if has_ranks else ()))
        if len(gaps) > tolerated and len(gaps - _sized_by_data(self.graph)) > tolerated:
            from egraph.formats.onnx.symbolic_inference import infer_symbolically

            for each in walk([self.graph]):
                # Given an If, it takes one branch's shape where it cannot find the other's.
                plain = [node for node in _nodes_with_gaps(each) if not node.bodies]
                self.fill(each, plain, infer_symbolically)
                for node in each.nodes:
                    refresh_stand_ins(node)

    def fill_gaps(self, values: Iterable[Value]) -> None:
        """What is known by now gives more sizes, and those help in bodies and functions."""
        if any(map(has_gap, values)):
            follower = SizeFollower(self.header, self.declared)
            for node in _nodes_with_gaps(self.graph):
                follower.follow(node)
            self.fill(self.graph, _nodes_with_gaps(self.graph))

    def fill(self, graph: Graph, nodes: Sequence[Node], infer: Infer = _infer_plainly) -> None:
        while nodes:
            part = part_of(graph, nodes)
            model = outline(part, self.header, self.weights)
            # The names that inference makes up must not be those of the inputs.
            names = sorted(dim for dim in self.declared if isinstance(dim, str))
            model.graph.value_info.append(helper.make_tensor_value_info(" ", 1, names))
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


def _are_last(values: set[Value], graph: Graph) -> bool:
    """Whether they are outputs that nothing reads."""
    return values <= {*graph.outputs} and all(values.isdisjoint(n.reads()) for n in graph.nodes)


def _sized_by_data(graph: Graph) -> set[Value]:
    """The values that have a rank, and a size that no inference can find."""
    found: set[Value] = set()
    from_sizes: set[Value | None] = set()
    for node in graph.nodes:
        reads = node.reads()
        data = [value for value in reads if not (value.load or value in from_sizes)]
        inherits = not found.isdisjoint(reads)
        if not inherits and (not data or node.source.operation.op_type in ("Shape", "Size")):
            from_sizes.update(node.results)
        elif inherits or any(len(value.shape or ()) < 2 and not has_gap(value) for value in data):
            found.update(v for v in node.results if v and None in (v.shape or ()))
    return found


def _misjudged(nodes: Sequence[Node], inferred: GraphProto) -> set[Node]:
    """ONNX's inference of Attention gives 0 for some of the sizes that it does not know."""
    suspects = [node for node in nodes if node.source.operation.op_type == "Attention"]
    if not suspects:
        return set()
    empty = {info.name for info in inferred.value_info if 0 in (read_type(info)[1] or ())}
    return {node for node in suspects if any(v and v.name in empty for v in node.results)}


def _may_be_sizes(value: Value) -> bool:
    return (not value.dtype.is_float and len(value.shape or ()) < 2) or is_few_integers(value)


def _nodes_with_gaps(graph: Graph) -> list[Node]:
    """The nodes whose results lack a size, and those that compute the sizes that they read."""
    nodes: list[Node] = []
    sizes: set[Value] = set()
    for node in reversed(graph.nodes):
        is_needed = bool(node.bodies)
        for value in node.results:
            if value and (value in sizes or value.shape is None or None in value.shape):
                is_needed = True
        if is_needed:
            nodes.append(node)
            sizes.update([v for v in node.reads() if not v.load and _may_be_sizes(v)])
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
        fill_shape(value, shape, declared)
    for position, node in enumerate(graph.nodes):
        if node.bodies:
            entries = body_attributes(inferred.node[position])
            for body, entry in zip(node.bodies, entries, strict=True):
                _adopt(body, entry.g, declared)
