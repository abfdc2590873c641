"""RMS norms as one kernel, which sums its squares in f32 and so needs no casts."""

from dataclasses import replace

from egraph.ir import DType, Graph, Node, Op, Program, Value
from egraph.ir.edit import origin_of, readers_of, rewrite_graphs
from egraph.ir.size_expressions import is_proven
from egraph.precision.composites import chains_of
from egraph.precision.ranges import largest

#: ONNX has a norm without the sum only from opset 23, and its checker refuses the runtime's own.
_KERNEL = "com.microsoft.SkipSimplifiedLayerNormalization"
_CHAINS = (
    "add pow|mul reduce_mean add sqrt reciprocal|div mul mul",
    "add pow|mul reduce_mean add sqrt div mul",
)


def with_fused_norms(program: Program, graph: Graph) -> Graph:
    """Each sum of two tensors, with the norm that follows it and that norm's scale, as one op."""
    op = program.custom_op(_KERNEL)
    return rewrite_graphs([graph], lambda each: _rewritten(each, op))[0] if op else graph


def _rewritten(graph: Graph, op: Op) -> Graph:
    readers, ends = readers_of(graph), {*graph.outputs, *graph.kept}
    replacements: dict[Node, Node | None] = {}
    for chain in (chain for text in _CHAINS for chain in chains_of(graph, text, readers)):
        outside = [
            node.result
            for node in chain[:-1]
            if node.result in ends or not {*readers[node.result]} <= {*chain}
        ]
        is_closed = outside in ([], [chain[0].result]) and replacements.keys().isdisjoint(chain)
        if is_closed and (fused := _fused(chain, op, next(iter(outside), None))):
            replacements |= {**dict.fromkeys(chain), chain[0]: fused}
    nodes = [new for node in graph.nodes if (new := replacements.get(node, node))]
    return replace(graph, nodes=nodes) if replacements else graph


def _fused(chain: list[Node], op: Op, total: Value | None) -> Node | None:
    """`total` is the sum, if something else reads it too."""
    add, square, mean, offset, root, *division, product = chain
    x, shape = add.result, add.result.shape or ()
    terms, (scale,) = add.reads(), _others(product, division[-1]) or [x]
    if x.dtype is not DType.F32 or len(shape) not in (2, 3) or not all(map(is_proven, shape)):
        return None
    if (
        any(v.shape != shape or v.load for v in terms)
        or not scale.load
        or scale.shape != shape[-1:]
    ):
        return None
    is_power = square.op.kind.name == "pow"
    is_square = _number(square, add) == 2 if is_power else not _others(square, add)
    is_mean = mean.attributes == {"keepdims": True, "axes": (len(shape) - 1,)}
    if len(division) == 1:
        divides = division[0].reads() == [x, root.result]
    else:
        inverse, scaled = division
        is_inverse = inverse.reads()[-1] is root.result and (
            inverse.op.kind.name == "reciprocal" or _number(inverse, root) == 1
        )
        divides = is_inverse and _others(scaled, inverse) == [x]
    # The kernel rounds the root's inverse to f16, where it must be finite for a row of zeros too.
    stays_finite = (epsilon := _number(offset, mean)) >= largest(DType.F16) ** -2
    if not (is_square and square.reads()[0] is x and is_mean and divides and stays_finite):
        return None
    attributes = {"nonstandard": True, "settings": (("epsilon", epsilon),)}
    results = [product.result, None, None, total] if total else [product.result]
    return Node(op, [*terms, scale], results, attributes, serves=origin_of(product))


def _others(node: Node, before: Node) -> list[Value]:
    return [value for value in node.reads() if value is not before.result]


def _number(node: Node, before: Node) -> float:
    """The node's other operand, if that is one number that adds no axis. Else NaN."""
    match _others(node, before):
        case [Value(shape=() | (1,), load=load)] if load:
            return float(load().item())
    return float("nan")
