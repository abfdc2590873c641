"""Attention masks, which add a number to a score that no narrow dtype holds.

A smaller number masks as well, as long as it dwarfs the scores. But in f32 the mask also absorbs
the score, so a row that is all padding comes out uniform. A clamp before the softmax does that.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egraph.ir import DType, Graph, Node, Program, Role, Value, walk
from egraph.ir.edit import in_dtype, origin_of, rewrite_graphs
from egraph.ir.partition import Partition
from egraph.precision.ranges import HEADROOM, Range, largest

#: A mask is this share of the largest number, so that several can add up.
_MASK_SHARE = 1 / 4
#: In f32, a score that is added to a number this large rounds away.
_ABSORBING = 2.0**36
#: Times this, a smaller mask still masks.
_LEAST_FACTOR = 1 / 64
#: The kinds through which a masked element stays far below the others.
_PASSING = ("add", "sub", "mul", "maximum", "minimum", "clamp", "triangle", "reduce_max")
#: The kinds that give zero for it. Comparisons only ask where it is.
_ENDING = ("softmax", "exp", "fused_contraction")


class Masking(NamedTuple):
    graph: Graph
    #: The ranges of the values that hold the new masks.
    ranges: dict[Value, Range]
    #: The values that may hold a huge number which is no such mask, whatever the samples show.
    huge: set[Value]
    #: False if some mask did not absorb its scores before, so that rows of padding have changed.
    is_exact: bool


def with_small_masks(
    program: Program, graph: Graph, ranges: Mapping[Value, Range], dtype: DType
) -> Masking:
    mask = -(2.0 ** round(np.log2(largest(dtype) * _MASK_SHARE)))
    flow = _Flow(graph, ranges, mask)
    small = {value for value in flow.holders if flow.is_mask(value)}
    constants = {value: _saturated(value, mask) for value in small if value.load}
    clamped = set() if -mask >= _ABSORBING else small & flow.sums & flow.normalized
    bounds = {"low": mask / 2, "high": largest(dtype)}

    def rewrite(graph: Graph) -> Graph:
        nodes = []
        for node in graph.nodes:
            if small.isdisjoint([*node.operands, *node.results]):
                nodes.append(node)
                continue
            operands = [value and constants.get(value, value) for value in node.operands]
            node = replace(node, operands=operands)
            if node.attributes.get("fill", 0) < mask:
                node.attributes = {**node.attributes, "fill": mask}
            nodes.append(node)
            result, total = node.result, in_dtype(node.result, node.result.dtype)
            if result in clamped and (op := program.op_for("clamp", [total], result, bounds)):
                node.results = [total]
                nodes.append(Node(op, [total], [result], bounds, serves=origin_of(node)))
                small.add(total)
        return replace(graph, nodes=nodes)

    (masked,) = rewrite_graphs([graph], rewrite) if small else [graph]
    is_exact = all(ranges[value].peak >= _ABSORBING for value in constants)
    fitting = Range(-mask, headroom=1)
    return Masking(
        masked,
        dict.fromkeys([*small, *constants.values()], fitting),
        flow.holders - small,
        is_exact,
    )


def _saturated(constant: Value, mask: float) -> Value:
    assert constant.load
    array = constant.load()
    array = np.where(np.isinf(array), array, np.maximum(array, np.float32(mask)))
    return Value(constant.name, constant.dtype, constant.shape, lambda: array)


class _Flow:
    """Follows each constant with a number below `mask` to the ops that use it up."""

    def __init__(self, graph: Graph, ranges: Mapping[Value, Range], mask: float) -> None:
        self._ranges, self._mask = ranges, mask
        self._connected = Partition[Value]()
        self.holders: set[Value] = set()
        #: The holders to which a mask was added, and those that a softmax reads.
        self.sums: set[Value] = set()
        self.normalized: set[Value] = set()
        escaped: set[Value] = set()
        for each in walk([graph]):
            for node in each.nodes:
                escaped.update(self._follow(node))
                for body in node.bodies:
                    pairs = zip(body.captures, node.captures, strict=True)
                    crossing = [inner for inner, outer in pairs if outer in self.holders]
                    self.holders.update(crossing)
                    escaped.update(crossing)
            escaped.update(self.holders.intersection([*each.outputs, *each.kept]))
        self._escaped = set(map(self._connected.find, escaped))

    def is_mask(self, holder: Value) -> bool:
        return self._connected.find(holder) not in self._escaped

    def _follow(self, node: Node) -> list[Value]:
        """Notes what the node gives. Returns the holders that it does not treat as masks."""
        kind, reads = node.op.kind, node.reads()
        sources = list(filter(self._is_huge, reads))
        self.holders.update(sources)
        held = [value for value in reads if value in self.holders]
        results = [value for value in node.results if value and value.dtype is DType.F32]
        if results and -np.inf < node.attributes.get("fill", 0) < self._mask:
            held += results
        if not held or kind.role is Role.SHAPE:
            return []
        self._connected.join(held)
        if kind.name in ("softmax", "reduce_max"):
            self.normalized.update(held)
        most = -self._mask / 2 / HEADROOM
        is_negative = all(v.load and v.load().max() <= most for v in sources)
        if kind.role is Role.COMPARISON or kind.name in _ENDING:
            return [] if is_negative else held
        if not (kind.role is Role.LAYOUT or kind.name in (*_PASSING, "fill")):
            return held
        self.holders.update(results)
        self._connected.join([*held, *results])
        # Less its own maximum, a masked row is as a softmax would have it.
        if kind.name != "reduce_max" and (kind.name == "add" or self.sums.intersection(held)):
            self.sums.update(results)
        others = [value for value in reads if value.dtype is DType.F32 and value not in held]
        peaks = list(map(self._peak, others))
        if kind.name == "mul":  # By 0 or 1, or by the scale of the scores.
            is_dwarfed = all(not peak or _LEAST_FACTOR <= peak <= 1 for peak in peaks)
        else:
            is_dwarfed = all(peak <= most for peak in peaks)
        is_negated = kind.name == "sub" and reads[0] not in held
        return [] if is_negative and is_dwarfed and not is_negated else held

    def _is_huge(self, value: Value) -> bool:
        if not (value.load and np.inf > self._peak(value) > -self._mask):
            return False
        return self._peak(value) > -self._mask / _MASK_SHARE or value.load().min() < self._mask

    def _peak(self, value: Value) -> float:
        return self._ranges[value].peak if value in self._ranges else np.inf
