"""Legal half-float ops among wide ones, and whether they would move fewer bytes wide as well."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import prod

from egraph.ir import Graph, Node, Role, Value
from egraph.ir.partition import Partition
from egraph.ir.sizes import Sizes
from egraph.numerics.variants import half_floats

#: Bytes an element, for a cast between f32 and a half float, and for reading or writing the wider.
_CAST_BYTES, _EXTRA_BYTES = 6, 2


def cheaper_wide(
    graph: Graph,
    flexible: Sequence[Node],
    moving: Collection[Node],
    wide: Collection[Node],
    wide_casts: Collection[Node],
    sizes: Sizes,
) -> set[Node]:
    """The flexible ops that are beside a wide one, and should run wide too.

    A web is the half floats that layout ops join. Flexible ops that share a web are a region,
    and all of a region runs wide or none of it does.
    """
    webs, regions = Partition[Value](), Partition[Value]()

    def webs_of(values: Iterable[Value | None]) -> list[Value]:
        return [webs.find(value) for value in half_floats(values) if not value.load]

    for node in moving:
        webs.join(webs_of(_tensors(node)))
    for node in flexible:
        regions.join(webs_of(_tensors(node)))

    # For each web, whether the other ops that write it, and that read it, are wide.
    writers = defaultdict(set, {web: {False} for web in webs_of(graph.inputs)})
    readers = defaultdict(set, {web: {False} for web in webs_of(graph.outputs)})
    for node in set(graph.nodes).difference(flexible, moving):
        if (role := node.op.kind.role) is not Role.SHAPE:
            for web in webs_of(node.results):
                writers[web].add(node in wide or node in wide_casts)
            for web in webs_of(node.reads()):
                readers[web].add(node in wide or role is Role.CAST)

    region_of = {n: regions.find(web) for n in flexible for web in webs_of(_tensors(n))}
    savings: Counter[Value] = Counter()
    counted: set[Value] = set()
    for node, region in region_of.items():
        for value in half_floats(_tensors(node)):
            web, saved = webs.find(value), -_EXTRA_BYTES
            if not value.load and web not in counted:
                counted.add(web)
                saved += _CAST_BYTES * _casts_saved(writers[web], readers[web])
            savings[region] += saved * prod(sizes.of(value.likely_shape))
    beside_wide = {regions.find(web) for node in wide for web in webs_of(_tensors(node))}
    return {n for n, region in region_of.items() if region in beside_wide and savings[region] > 0}


def _tensors(node: Node) -> list[Value | None]:
    return [*node.operands, *node.results]


def _casts_saved(writers: set[bool], readers: set[bool]) -> int:
    """How many casts a web loses if the flexible ops on it run wide. True stands for wide."""
    if_narrow = (True in writers) + (True in readers)
    rounds = False in readers and (True in writers or False not in writers)
    if_wide = rounds + (rounds or False in writers)
    return if_narrow - if_wide
