"""The cheapest values to round and ops to run narrow, as a closure problem that HiGHS solves.

An op is narrow only if all its floats are rounded. So a value needs a cast down if it is rounded
and its producer is not narrow, and a cast up if it is rounded and some reader is not narrow. Each
is the difference of two variables, and the linear program has a solution in whole numbers.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from math import fsum, inf
from typing import Any, NamedTuple

import highspy
import numpy as np

from egraph.costs.pricing import ENodeBuilder, Pricer
from egraph.ir import DType, Graph, Node, Program, Role, Signature, Value, walk
from egraph.ir.edit import in_dtype, in_dtypes, new_cast
from egraph.ir.graph import Array
from egraph.passes.folding import may_fold
from egraph.precision.composites import composites
from egraph.precision.retyping import is_idle_cast, signatures_in
from egraph.precision.webs import Web
from egraph.targets import Target
from egraph.targets.support import Support

#: Costs are multiples of a power of two, so that the solver adds them exactly. One more of it on
#: each variable leaves things wide on a tie.
_LARGEST_COST, _QUANTUM = 2.0**20, 2.0**-12
#: The last variable, which is always 0.
_NEVER = -1


class Choice(NamedTuple):
    rounded: list[Web]
    narrow: dict[Node, Signature]
    #: How much less the ops and casts cost than they do wide.
    saving: float


NOTHING = Choice([], {}, 0.0)


class Chooser:
    def __init__(
        self,
        program: Program,
        graph: Graph,
        webs: Sequence[Web],
        dtype: DType,
        target: Target,
        enodes: ENodeBuilder,
        price: Pricer,
    ) -> None:
        self._program, self._dtype, self._target = program, dtype, target
        self._enodes, self._price = enodes, price
        self._support = Support([target], [graph])
        nodes = [node for each in walk([graph]) for node in each.nodes]
        self._constants = {value for node in nodes for value in node.reads() if value.load}
        for node in nodes:
            if may_fold(node) and self._constants.issuperset(node.reads()):
                self._constants.update(filter(None, node.results))
        #: The narrow signature of each op that the target has a kernel for.
        self.kernels = {node: found for node in nodes if (found := self._narrow_kernel(node))}
        #: A variable for each web, each op, and each value whose readers are all narrow.
        self._index: dict[Web | Node | Value, int] = {}
        self._costs: list[float] = []
        #: Pairs of variables of which the first implies the second.
        self._implications: list[tuple[int, int]] = []
        self._webs = webs
        for web in webs:
            self._variable(web, 0.0)
        for node, signature in self.kernels.items():
            self._variable(node, self._cost(node, signature) - self._cost(node, node.signature))
        self._add_casts(graph, nodes)
        for _, chain in composites(graph):
            tied = [self._index.get(node, _NEVER) for node in chain]
            self._implications += [(a, b) for a, b in pairwise([*tied, tied[0]]) if a != b]
        self._highs = self._linear_program()

    def choose(self, barred: Collection[Web], prices: Mapping[Web, float] = {}) -> Choice:
        """The cheapest choice that rounds no barred web, where rounding one adds its price.

        An op that the target has only in the narrow dtype is narrow at any price.
        """
        count, highs = len(self._webs), self._highs
        columns = np.arange(count, dtype=np.int32)
        added = np.array([prices.get(web, 0.0) for web in self._webs]) / self._unit
        prohibitive = 2 * np.abs(self._scaled).sum()
        highs.changeColsCost(
            count, columns, self._scaled[:count] + _quantized(np.minimum(added, prohibitive))
        )
        upper = np.array([web not in barred for web in self._webs], float)
        highs.changeColsBounds(count, columns, np.zeros(count), upper)
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kUnknown:
            highs.clearSolver()  # It can stall on the last basis.
            highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return NOTHING
        assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        ones = np.array(highs.getSolution().col_value) > 0.5
        return Choice(
            [web for web in self._webs if ones[self._index[web]]],
            {node: narrow for node, narrow in self.kernels.items() if ones[self._index[node]]},
            -fsum(self._finite[ones]),
        )

    def _narrow_kernel(self, node: Node) -> Signature | None:
        """It may be mixed, as where TOSA gives a product of bf16 only in f32."""
        support, is_cast = self._support, node.op.kind.role is Role.CAST
        for signature in signatures_in(node, [DType.F32], self._dtype):
            if is_idle_cast(node, signature) or (is_cast and node.reads()[0].load):
                return signature
            # An op that would leave the device for being narrow costs a copy, and gains nothing.
            on_device = not support.falls_back(node.op, signature)
            if on_device and support.permits(self._target, node.op, signature):
                return signature
        return None

    def _cost(self, node: Node, signature: Signature) -> float:
        is_cast = node.op.kind.role is Role.CAST
        if is_idle_cast(node, signature) or (
            is_cast and node.reads()[0].load and signature.results[0] is self._dtype
        ):
            return 0.0
        if not self._support.permits(self._target, node.op, signature):
            # A constant can be stored in whichever dtype it is read in.
            return 0.0 if is_cast and node.reads()[0] in self._constants else inf
        operands, results = (
            [
                self._enodes.tensor(dtype, value.likely_shape, value in self._constants)
                for value, dtype in zip(values, dtypes, strict=True)
                if value and dtype
            ]
            for values, dtypes in zip((node.operands, node.results), signature[:2], strict=True)
        )
        version = node if signature == node.signature else in_dtypes(node, signature)
        return self._price(self._enodes.op(version, operands, results), version)

    def _add_casts(self, graph: Graph, nodes: Sequence[Node]) -> None:
        web_of = {value: web for web in self._webs for value in web.values}
        producers: dict[Value, Node] = {}
        #: None stands for a reader that takes the value in f32 in any case.
        readers: dict[Value, set[Node | None]] = defaultdict(set)
        for each in walk([graph]):
            readers.update((value, {None}) for value in each.outputs)
        for node in nodes:
            narrow = self.kernels.get(node) or node.signature
            for value, dtype in zip(node.operands, narrow.operands, strict=True):
                if value in web_of:
                    readers[value].add(node if dtype is self._dtype else None)
            for value, dtype in zip(node.results, narrow.results, strict=True):
                if value in web_of and dtype is self._dtype:
                    producers[value] = node
        for value, web in web_of.items():
            rounded, producer = self._index[web], producers.get(value)
            narrow_readers = [self._index[node] for node in readers[value] if node]
            self._implications += [(reader, rounded) for reader in narrow_readers]
            if producer:
                self._implications.append((self._index[producer], rounded))
            is_free = value.load or value in web.captures
            cast = new_cast(self._program, value, in_dtype(value, self._dtype), None)
            down = 0.0 if is_free else self._cost(cast, cast.signature)
            self._charge(down, rounded, unless=self._index[producer] if producer else None)
            if readers[value]:
                all_narrow = None
                if None not in readers[value]:
                    all_narrow = self._variable(value, 0.0)
                    self._implications += [(all_narrow, reader) for reader in narrow_readers]
                up = self._cost(cast, Signature((self._dtype,), (DType.F32,)))
                self._charge(up, rounded, unless=all_narrow)

    def _variable(self, key: Web | Node | Value, cost: float) -> int:
        self._index[key] = len(self._costs)
        self._costs.append(cost)
        return self._index[key]

    def _charge(self, cost: float, variable: int, unless: int | None) -> None:
        """`unless` implies `variable`, so their difference is 0 or 1."""
        if cost == inf:
            self._implications.append((variable, _NEVER if unless is None else unless))
            return
        self._costs[variable] += cost
        if unless is not None:
            self._costs[unless] -= cost

    def _linear_program(self) -> Any:
        costs = np.array([*self._costs, inf])
        self._finite = np.where(np.isfinite(costs), costs, 0.0)
        self._unit = np.abs(self._finite).max() / _LARGEST_COST or 1.0
        self._scaled = _quantized(self._finite / self._unit) + _QUANTUM
        count, rows = len(costs), len(self._implications)
        highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, setting in {"output_flag": False, "solver": "simplex"}.items():
            highs.setOptionValue(option, setting)
        highs.addVars(count, (costs == -inf).astype(float), (costs != inf).astype(float))
        highs.changeColsCost(count, np.arange(count, dtype=np.int32), self._scaled)
        pairs = np.array(self._implications, np.int32).ravel() % count
        starts, signs = np.arange(0, 2 * rows, 2, dtype=np.int32), np.tile([1.0, -1.0], rows)
        highs.addRows(rows, np.full(rows, -inf), np.zeros(rows), 2 * rows, starts, pairs, signs)
        return highs


def _quantized(costs: Array) -> Any:
    return np.rint(costs / _QUANTUM) * _QUANTUM
