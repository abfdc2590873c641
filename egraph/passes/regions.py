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


class Regions:
    """A web is the half floats that layout ops join. Flexible ops that share a web are a region,
    and all of a region runs wide or none of it does."""

    def __init__(
        self,
        graph: Graph,
        flexible: Sequence[Node],
        moving: Collection[Node],
        wide: Collection[Node],
        wide_casts: Collection[Node],
    ) -> None:
        self._flexible = flexible
        self._webs: Partition[Value] = Partition()
        for node in moving:
            self._webs.join(_run_time_halves([*node.operands, *node.results]))
        self._regions: Partition[Value] = Partition()
        for node in flexible:
            self._regions.join(self._webs_of([*node.operands, *node.results]))

        # For each web, whether the other ops that write it, and that read it, are wide.
        self._writers: dict[Value, set[bool]] = defaultdict(set)
        self._readers: dict[Value, set[bool]] = defaultdict(set)
        self._note(graph.inputs, graph.outputs, writes_wide=False, reads_wide=False)
        self._beside_wide: set[Value] = set()
        undecided = {*flexible, *moving}
        for node in graph.nodes:
            role, is_wide = node.op.kind.role, node in wide
            if node not in undecided and role is not Role.SHAPE:
                self._note(
                    node.results,
                    node.reads(),
                    writes_wide=is_wide or node in wide_casts,
                    reads_wide=is_wide or role is Role.CAST,
                )
            if is_wide:
                webs = self._webs_of([*node.operands, *node.results])
                self._beside_wide.update(map(self._regions.find, webs))

    def cheaper_wide(self, sizes: Sizes) -> set[Node]:
        savings: Counter[Value] = Counter()
        counted: set[Value] = set()
        region_of = {}
        for node in self._flexible:
            values = half_floats([*node.operands, *node.results])
            for web in self._webs_of(values)[:1]:
                region_of[node] = self._regions.find(web)
            for value in values if node in region_of else ():
                web, saved = self._webs.find(value), -_EXTRA_BYTES
                if not value.load and web not in counted:
                    counted.add(web)
                    saved += _CAST_BYTES * _casts_saved(self._writers[web], self._readers[web])
                savings[region_of[node]] += saved * prod(sizes.of(value.likely_shape))
        return {
            node
            for node, region in region_of.items()
            if region in self._beside_wide and savings[region] > 0
        }

    def _webs_of(self, values: Iterable[Value | None]) -> list[Value]:
        return [self._webs.find(value) for value in _run_time_halves(values)]

    def _note(
        self,
        written: Iterable[Value | None],
        read: Iterable[Value | None],
        *,
        writes_wide: bool,
        reads_wide: bool,
    ) -> None:
        for web in self._webs_of(written):
            self._writers[web].add(writes_wide)
        for web in self._webs_of(read):
            self._readers[web].add(reads_wide)


def _run_time_halves(values: Iterable[Value | None]) -> list[Value]:
    return [value for value in half_floats(values) if not value.load]


def _casts_saved(writers: set[bool], readers: set[bool]) -> int:
    """How many casts a web loses if the flexible ops on it run wide. True stands for wide."""
    if_narrow = (True in writers) + (True in readers)
    rounds = False in readers and (True in writers or False not in writers)
    if_wide = rounds + (rounds or False in writers)
    return if_narrow - if_wide
