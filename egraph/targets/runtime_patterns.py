"""The patterns that a runtime's own optimizer rewrites in ways which change a result.

What it makes of one turns on every op in it. So a model that runs keeps its answer only if they
stay as they are, and a rewrite must not make a new one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from egraph.ir import CastMode, DType, Graph, Node, Program, Role, Trait, Value
from egraph.ir.catalogue import QDQ_KINDS, Kind
from egraph.ir.edit import in_dtype, new_node, readers_of, rewrite_graphs
from egraph.numerics.chains import chain_is_direct
from egraph.numerics.values import ValueSet
from egraph.targets.target import Target

_PRODUCTS = ("matmul", "gemm")
#: No runtime moves a transpose through these, nor through a contraction.
_FIXED_LAYOUT = ("normalize", "avg_pool", "float_kernel", "fixed_kernel")

#: For each value of a region, the nodes that its values join.
_Regions = dict[Value, frozenset[Node]]


def in_patterns(
    graph: Graph, targets: Sequence[Target], widened: Collection[Node]
) -> tuple[set[Node], set[Node]]:
    """The nodes that must stay as they are, and more that must only keep their layout.

    `widened` has the ops that the runtime widens, and those around them.
    """
    left = {node for node in graph.nodes if node in widened}
    moved: set[Node] = set()
    if any(target.fuses_quantized for target in targets):
        conversions = [node for node in graph.nodes if node.op.kind.name in QDQ_KINDS]
        regions = _regions(graph, conversions, _only_moves)
        left |= _touched(regions, conversions) - _around_pads(graph, conversions, regions)
    if any(target.merges_casts for target in targets):
        left |= _connected(graph, _merged_casts(graph, left), _may_vanish)
        left.update(filter(_adds_zero, graph.nodes))
    if any(target.moves_transposes for target in targets):
        regions = _regions(graph, _transposes(graph), _is_crossed, least_rank=2)
        sensitive = (n for n in graph.nodes if n not in widened and _depends_on_layout(n, targets))
        moved, reached = _touched(regions, left), _touched(regions, sensitive)
        # On a device these keep only their layout, or the copies that they cause would stay too.
        has_host = any(target.host for target in targets)
        exact = set(filter(_is_on_integers, reached | moved)) if has_host else set()
        left |= reached - exact
        moved |= exact
        casts = {node.result for node in moved if node.op.kind.role is Role.CAST}
        # A round trip through f32 can go, and so can the dtype of a transpose inside it.
        left.update(
            node
            for node in moved
            if node not in exact
            if not _moves_plain_floats(node) or casts.isdisjoint([node.result, *node.operands])
        )
    # Whether the runtime drops or fuses one of these depends on what reads it.
    ends = {node.result for node in left if node.op.kind.name in ("cast", "add")}
    flags = {node.result for node in left if node.op.kind.name == "transpose"}
    gemms = (node for node in graph.nodes if node.op.kind.name == "gemm")
    ends.update(node.result for node in gemms if not flags.isdisjoint(node.operands))
    left.update(node for node in graph.nodes if not ends.isdisjoint(node.operands))
    return left, moved - left


def _around_pads(graph: Graph, conversions: Sequence[Node], regions: _Regions) -> set[Node]:
    """Each dequantize, pad and quantize that can be a pad of integers with no fusion lost.

    The runtime has an i8 kernel only for an op whose operand a quantize and a dequantize make with
    nothing in between. So there an i8 pad must not come between two other conversions.
    """
    found: set[Node] = set()
    readers = readers_of(graph) if conversions else {}
    for first in filter(_unpacks, conversions):
        chain = [first]
        while len(after := readers.get(chain[-1].result, [])) == 1 and (
            chain[-1] is first or chain[-1].op.kind.name in ("pad", "transpose")
        ):
            chain += after
        kinds, region = [node.op.kind.name for node in chain], regions[first.result]
        if "pad" in kinds and kinds[-1] == "quantize":
            if sum(node.op.kind.name in QDQ_KINDS for node in region) == 2:
                found |= region
            elif first.reads()[0].dtype is chain[-1].result.dtype is DType.U8:
                found.update(chain)
    return found


def _adds_zero(node: Node) -> bool:
    """The runtime drops such a sum, and so keeps a -0."""
    if node.op.kind.name != "add" or not node.result.dtype.is_float:
        return False
    return any(v.load and v.shape in ((), (1,)) and not v.load().any() for v in node.reads())


def _is_on_integers(node: Node) -> bool:
    """Whether it gives integers or truth values, or only _converts them."""
    is_cast = node.op.kind.role is Role.CAST
    values = (node.result, *node.reads()[:is_cast])
    return node.op.kind.name != "transpose" and not all(value.dtype.is_float for value in values)


def _moves_plain_floats(node: Node) -> bool:
    dtypes = {value.dtype for value in (*node.reads(), node.result)}
    return _may_vanish(node.op.kind) and dtypes <= {DType.F16, DType.F32}


def _only_moves(kind: Kind) -> bool:
    return kind.role in (Role.LAYOUT, Role.CAST)


def _may_vanish(kind: Kind) -> bool:
    return kind.name in ("cast", "identity", "transpose")


def _merged_casts(graph: Graph, left: Collection[Node]) -> list[Node]:
    """The casts that the runtime may merge wrongly with the one before, or with one of its own."""
    last_cast: dict[Value, Node] = {}
    found = []
    for node in [node for node in graph.nodes if _may_vanish(node.op.kind)]:
        operand = node.reads()[0]
        first, is_cast = last_cast.get(operand), node.op.kind.role is Role.CAST
        if is_cast and (node in left or (first and merges_wrongly(first, node))):
            found.append(node)
        if is_cast and node.result.dtype is not operand.dtype:
            last_cast[node.result] = node
        elif first:
            last_cast[node.result] = first
    return found


def merges_wrongly(first: Node, second: Node) -> bool:
    """Whether the runtime skips the first of two casts, though that can change a value."""
    dtypes = first.reads()[0].dtype, first.result.dtype, second.result.dtype
    return _merges_wrongly(*dtypes, second.attributes["mode"])


@cache
def _merges_wrongly(source: DType, middle: DType, last: DType, mode: CastMode) -> bool:
    is_plain = last.is_integer or last.bits > 8
    is_merged = is_plain and last is not middle and ValueSet.of(last).fits(middle)
    return is_merged and not chain_is_direct(ValueSet.of(source), source, middle, last, mode, mode)


def _transposes(graph: Graph) -> list[Node]:
    """But for those of the model's weights, which a runtime folds unless a Gemm reads them."""
    flags = {v for node in graph.nodes if node.op.kind.name == "gemm" for v in node.operands}
    moves = (node for node in graph.nodes if node.op.kind.name == "transpose")
    return [n for n in moves if n.result in flags or not ((x := n.reads()[0]).load and x.source)]


@cache
def _is_crossed(kind: Kind) -> bool:
    """Whether a runtime could move a transpose through such an op."""
    is_fixed = Trait.CONTRACTION in kind.traits or kind.name in _FIXED_LAYOUT
    return not (is_fixed or kind.role in (Role.OPAQUE, Role.RANDOM, Role.SHAPE))


def _depends_on_layout(node: Node, targets: Sequence[Target]) -> bool:
    """A product takes a transpose as a flag, and then sums in another order too."""
    kind = node.op.kind
    if not (_is_crossed(kind) or kind.name in _PRODUCTS):
        return False
    return (Trait.ACCUMULATES in kind.traits and node.result.dtype.is_float) or any(
        "layout" in row.varies_with
        for target in targets
        if target.has_departures(node.op)
        for row in target.departures(node.op, node.signature)
    )


def _connected(graph: Graph, seeds: Sequence[Node], crosses: Callable[[Kind], bool]) -> set[Node]:
    """The seeds, and the crossed nodes that values join to one."""
    return _touched(_regions(graph, seeds, crosses), seeds)


def _regions(
    graph: Graph, seeds: Sequence[Node], crosses: Callable[[Kind], bool], least_rank: int = 0
) -> _Regions:
    users = defaultdict(list)
    for node in {*seeds, *(n for n in graph.nodes if crosses(n.op.kind))} if seeds else ():
        for value in (*node.operands, *node.results):
            if value and (value.shape is None or len(value.shape) >= least_rank):
                users[value].append(node)
    regions: _Regions = {}
    for seed in (seed for seed in seeds if regions.keys().isdisjoint(_tensors(seed))):
        nodes, values, pending = {seed}, set[Value](), [seed]
        for node in pending:
            for value in _tensors(node):
                if value in users and value not in values:
                    values.add(value)
                    new = {user for user in users[value] if user not in nodes}
                    if value.dtype is DType.I64:
                        new = {user for user in new if value in _tensors(user)}
                    nodes |= new
                    pending += new
        regions |= dict.fromkeys(values, frozenset(nodes))
    return regions


def _touched(regions: _Regions, nodes: Iterable[Node]) -> set[Node]:
    """The nodes of each region that has a tensor of one of these."""
    found = {regions[v] for n in (nodes if regions else ()) for v in _tensors(n) if v in regions}
    return set[Node]().union(*found)


def _tensors(node: Node) -> list[Value]:
    """What it reads and gives at run time, but for shapes, axes and the like."""
    operands = [
        value
        for at, value in enumerate(node.operands)
        if value and not value.load and not (value.dtype is DType.I64 and node.op.is_setting(at))
    ]
    return [*operands, *filter(None, node.results)]


def with_casts_apart(
    program: Program, graphs: Sequence[Graph], left: Collection[Node]
) -> list[Graph]:
    """A view between each two casts that the runtime would merge wrongly, or with one of its own.

    `left` has the nodes that were left to the runtime, as they were before their operands changed.
    """
    casts = [node for node in left if node.op.kind.role is Role.CAST]
    marks = {mark for node in casts for mark in (node.source, node.result) if mark}

    def is_left(cast: Node) -> bool:
        return cast.source in marks or cast.result in marks

    def must_part(first: Node, second: Node) -> bool:
        if is_left(first) or is_left(second):
            return is_left(first) != is_left(second)
        return merges_wrongly(first, second)

    def rewrite(graph: Graph) -> Graph:
        producers = {node.result: node for node in graph.nodes if node.op.kind.role is Role.CAST}
        nodes: list[Node] = []
        for node in graph.nodes:
            first = producers.get(node.reads()[0]) if node.op.kind.role is Role.CAST else None
            if first and must_part(first, node):
                x = first.result
                sizes = Value("sizes", DType.I64, (None if x.shape is None else len(x.shape),))
                nodes.append(new_node(program, "shape", [x], sizes, node))
                nodes.append(new_node(program, "reshape", [x, sizes], in_dtype(x, x.dtype), node))
                node = replace(node, operands=nodes[-1].results)
            nodes.append(node)
        return graph if len(nodes) == len(graph.nodes) else replace(graph, nodes=nodes)

    return rewrite_graphs(graphs, rewrite)


def fused_nodes(graph: Graph, targets: Sequence[Target]) -> set[Node]:
    """Each op that computes next to a conversion from or to quantized values, with those.

    A runtime finds its integer kernels by these patterns, so they must stay whole.
    """
    fuses = any(target.fuses_quantized for target in targets)
    conversions = list(filter(_converts, graph.nodes)) if fuses else []
    if not conversions:
        return set()
    readers = readers_of(graph)
    # A value's first producer is the model's. Any later one is only another way to compute it.
    producers = {value: node for node in reversed(graph.nodes) for value in node.results}
    fused = set()
    for node in conversions:
        if _unpacks(node):
            neighbours = readers.get(node.result, [])
        else:
            neighbours = [producers[value] for value in node.reads()[:1] if value in producers]
        # A rescale is fused across a reshape too.
        crossed = ("reshape",) if node.op.name == "rescale" else ()
        if computing := [n for n in neighbours if _computes(n) or n.op.kind.name in crossed]:
            fused.update([node, *computing])
    return fused


def _converts(node: Node) -> bool:
    # A rescale with a short shift has another kind.
    return node.op.kind.name in QDQ_KINDS or node.op.name == "rescale"


def _unpacks(conversion: Node) -> bool:
    if conversion.op.kind.name in QDQ_KINDS:
        return conversion.op.kind.name == "dequantize"
    return conversion.result.dtype.bits > conversion.reads()[0].dtype.bits


def _computes(node: Node) -> bool:
    kind = node.op.kind
    # Operands with different scales make a concat or a select more than a move.
    has_one_tensor = len(node.data_positions()) <= 1 or kind.name == "pad"
    only_moves = kind.role in (Role.LAYOUT, Role.SHAPE) and has_one_tensor
    return node.source is not None and not only_moves and not _converts(node)
