"""Values that are too large for f16, held as their quotient by a power of two.

That changes no bit in f32. A weight takes the factor in or out at no cost, sums and layout ops pass
it on, and it cancels in a norm. So the residual stream of T5 or Llama fits, outliers and all.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from egraph.ir import DType, Graph, Node, Program, Role, Value
from egraph.ir.edit import new_node, rewrite_graphs, version_of
from egraph.ir.partition import Partition
from egraph.passes.folding import is_small
from egraph.precision.ranges import Range, largest

#: With more, the weights that take the factor would be subnormal.
_LARGEST_EXPONENT = 6
#: With the layout ops: the kinds whose result scales as all their operands do.
_LINEAR = (
    *("add", "sub", "neg", "abs", "relu", "maximum", "minimum", "avg_pool", "max_pool"),
    *("reduce_sum", "reduce_mean", "reduce_max", "reduce_min"),
)
#: Their first two operands are factors, and a third is added.
_PRODUCTS = ("mul", "matmul", "gemm", "conv")
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


def with_scaled_values(
    program: Program,
    graph: Graph,
    ranges: Mapping[Value, Range],
    wide: Collection[Value],
    dtype: DType,
) -> tuple[Graph, dict[Value, Range]]:
    """The graph, and the ranges of its new values. The `wide` ones stay in f32 in any case."""
    excess = {
        value: math.ceil(math.log2(seen.peak * seen.headroom / largest(dtype)))
        for value, seen in ranges.items()
        if seen.peak * seen.headroom > largest(dtype) and not value.load and value not in wide
    }
    excess = {value: bits for value, bits in excess.items() if bits <= _LARGEST_EXPONENT}
    new_ranges: dict[Value, Range] = {}

    def rewrite(graph: Graph) -> Graph:
        plan = _Plan(graph, excess, wide)
        if plan.stuck:
            plan = _Plan(graph, {v: n for v, n in excess.items() if not plan.is_stuck(v)}, wide)
        is_scaled = plan.exponents and not plan.stuck
        return _rewritten(program, graph, plan, ranges, new_ranges) if is_scaled else graph

    return (rewrite_graphs([graph], rewrite)[0] if excess else graph), new_ranges


class _Plan:
    """An exponent e means that a value is held divided by 2 ** e."""

    def __init__(self, graph: Graph, excess: Mapping[Value, int], wide: Collection[Value]) -> None:
        self.exponents: dict[Value, int] = {}
        #: The exponent at which a node takes each of its float operands, by position.
        self.taken: dict[Node, dict[int, int]] = {}
        #: The values whose factor nothing takes out again.
        self.stuck: set[Value] = set()
        self._connected = Partition[Value]()
        self._reads = Counter(value for node in graph.nodes for value in node.reads())
        self._reads.update([*graph.outputs, *graph.kept])
        #: The products whose constant factor can change, by their results.
        self._weighted: dict[Value, tuple[Node, int]] = {}
        for node in graph.nodes:
            if (at := self._weight_position(node)) is not None:
                self._weighted[node.result] = node, at
        sums = (node.result for node in graph.nodes if node.op.kind.name in ("add", "sub"))
        # All sums share one exponent, so that a stream which grows is not scaled again and again.
        self._of_sums = max((excess.get(value, 0) for value in sums), default=0)
        for node in graph.nodes:
            is_free = not any(value in wide and not value.load for value in node.reads())
            self._visit(node, excess.get(node.result, 0) if is_free and any(node.results) else 0)
        self.stuck.update(filter(self.exponents.get, [*graph.outputs, *graph.kept]))
        self.stuck = set(map(self._connected.find, self.stuck))

    def is_stuck(self, value: Value) -> bool:
        return self._connected.find(value) in self.stuck

    def _visit(self, node: Node, excess: int) -> None:
        floats = {at: v for at, v in enumerate(node.operands) if v and v.dtype is DType.F32}
        taken = {at: self.exponents.get(value, 0) for at, value in floats.items()}
        kind, is_plain = node.op.kind, node.attributes.keys().isdisjoint(("nonstandard", "fill"))
        scaled = list(filter(self.exponents.get, node.reads()))
        if not (scaled or excess):
            return
        exponent: float | None = None
        if kind.role is Role.SHAPE:
            self.taken[node] = taken
            return
        if any(node.results) and node.result in self._weighted:
            self._scale_product(node.result, excess)
            return
        if is_plain and (kind.role is Role.LAYOUT or kind.name in _LINEAR):
            least = self._of_sums if excess and kind.name in ("add", "sub") else 0
            exponent = max([*taken.values(), least] if least else taken.values(), default=0)
            taken = {at: exponent if at in node.data_positions() else 0 for at in taken}
        elif is_plain and kind.name in (*_PRODUCTS, "div") and taken.keys() >= {0, 1}:
            exponent = taken[0] + (-taken[1] if kind.name == "div" else taken[1])
            if excess > max(exponent, 0) and kind.name != "div" and floats[0] is not floats[1]:
                at = int(self._is_adjustable(floats[1]))
                taken[at], exponent = taken[at] + excess - exponent, excess
            taken |= {at: exponent for at in taken if at > 1}
        elif is_plain and (power := _power(node)) is not None:
            if excess and power > 1:
                taken[0] = max(taken[0], math.ceil(excess / power))
            exponent = taken[0] * power
        if exponent is None or exponent % 1:
            self.stuck.update(scaled)
            return
        self.taken[node] = taken
        results = [value for value in node.results if value and value.dtype is DType.F32]
        self.exponents.update(dict.fromkeys(results if exponent else (), int(exponent)))
        self._connected.join([*scaled, *(results if exponent else ())])
        for at, value in floats.items():
            if self._is_adjustable(value):
                self._scale_product(value, taken[at])

    def _scale_product(self, result: Value, exponent: int) -> None:
        node, weight = self._weighted[result]
        other = self.exponents.get(node.reads()[1 - weight], 0)
        self.exponents[result] = exponent
        self.taken[node] = {weight: exponent - other, 1 - weight: other, 2: exponent}

    def _is_adjustable(self, value: Value) -> bool:
        return value in self._weighted and self._reads[value] == 1

    def _weight_position(self, node: Node) -> int | None:
        if node.op.kind.name not in _PRODUCTS or "nonstandard" in node.attributes:
            return None
        if not all(value and value.dtype is DType.F32 for value in node.operands[:2]):
            return None
        # A large weight with another reader would have to be stored twice.
        free = (v.load and (self._reads[v] == 1 or is_small(v)) for v in node.reads()[:2])
        return next((at for at, is_free in enumerate(free) if is_free), None)


def _power(node: Node) -> float | None:
    if node.op.kind.name != "pow":
        return _POWERS.get(node.op.kind.name)
    power = node.reads()[1]
    return float(power.load().item()) if power.load and set(power.shape or ()) <= {1} else None


def _rewritten(
    program: Program,
    graph: Graph,
    plan: _Plan,
    ranges: Mapping[Value, Range],
    new_ranges: dict[Value, Range],
) -> Graph:
    nodes: list[Node] = []
    forms: dict[tuple[Value, int], Value] = {}

    def new_form(value: Value, exponent: int) -> Value:
        form = value
        if exponent:
            form = replace(value, name=f"{value.name}_scaled", source=None)
            if load := value.load:
                form.load = lambda: np.asarray(load() * np.float32(2.0**-exponent))
            if seen := ranges.get(value):
                new_ranges[form] = seen.times(2.0**-exponent)
        return forms.setdefault((value, exponent), form)

    def form(value: Value, exponent: int, reader: Node) -> Value:
        own = plan.exponents.get(value, 0)
        if (value, exponent) in forms:
            return forms[value, exponent]
        result = new_form(value, exponent)
        if exponent != own and not value.load:
            factor = np.array(2.0 ** (own - exponent), np.float32)
            operands = [forms.get((value, own), value), Value("scale", DType.F32, (), factor.view)]
            nodes.append(new_node(program, "mul", operands, result, reader))
        return result

    for node in graph.nodes:
        if (taken := plan.taken.get(node)) is not None:
            operands = [
                value and (form(value, taken.get(at, 0), node) if at in taken else value)
                for at, value in enumerate(node.operands)
            ]
            results = [v and new_form(v, plan.exponents.get(v, 0)) for v in node.results]
            node = version_of(node, operands, results)
        nodes.append(node)
    return replace(graph, nodes=nodes)
