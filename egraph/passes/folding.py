"""Constant folding, before lifting. A large constant is computed only when it is written."""

from collections import ChainMap
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Role, Trait, Value
from egraph.ir.edit import gives_static_sizes, has_effects, new_node, readers_of, with_live_nodes
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_node
from egraph.targets.runtime_patterns import fused_nodes
from egraph.targets.support import Support

#: A constant with no more elements than this is read and computed freely.
SMALL = 1024
#: A constant of this many bytes takes about as much of the file as the op that it replaces.
NEGLIGIBLE_BYTES = 256
#: Where constants are otherwise computed on every run, a stored one may reach this many bytes.
_LARGEST_EXPANSION = 1 << 20

#: Of the forms that these give a large constant, extraction chooses which to store.
MOVES = {"cast", "reshape", "transpose", "identity"}
#: Layout ops whose static attributes leave nothing that could fail when the file is written.
_DEFERRABLE = {"concat", "pad", "reverse", "slice", "split", "tile"}


def is_small(value: Value) -> bool:
    shape = value.static_shape
    return shape is not None and prod(shape) <= SMALL


def may_fold(node: Node) -> bool:
    # Dequantized weights would lose their compression, and their integer kernels.
    return not has_effects(node) and node.op.kind.name != "dequantize"


def stored_bytes(value: Value) -> int:
    return prod(value.static_shape or ()) * value.dtype.bits // 8


def with_static_sizes(program: Program, graph: Graph, support: Support) -> Graph:
    """Static shapes as constants, if that spares an op which a target lacks. Runtimes do so too."""

    def folded(node: Node) -> Node:
        operand = node.reads()[0]
        zero = np.zeros((), numpy_dtype(operand.dtype))
        elements = np.broadcast_to(zero, operand.static_shape or ())
        (sizes,) = evaluate_node(node, [elements], program)
        assert sizes is not None
        constant = Value(node.result.name, node.result.dtype, sizes.shape, sizes.view)
        return new_node(program, "identity", [constant], node.result, node)

    static = set(filter(gives_static_sizes, graph.nodes if support.lacking else ()))
    if not static:
        return graph
    lacking = support.lacking.keys() & set(graph.nodes)
    if lacking <= {*with_live_nodes(graph, [n for n in graph.nodes if n not in static]).nodes}:
        return graph
    return with_live_nodes(graph, [folded(n) if n in static else n for n in graph.nodes])


class ConstantFolder:
    """Folds what is exact and cheap to store, and what a target could not compute."""

    def __init__(self, program: Program, graph: Graph, support: Support) -> None:
        self._program, self._graph, self._support = program, graph, support
        self._runtime_folds = all(target.folds_constants for target in support.targets)
        #: The node behind each value that only constants feed.
        self._producers: dict[Value, Node] = {}
        self._arrays: dict[Value, Array] = {}
        self._folded: dict[Value, Value] = {}
        #: The names of the folded results on whose last bits runtimes could differ.
        self.evaluated: list[str] = []

    def rewrite(self) -> Graph:
        fed = [node for node in self._graph.nodes if self._admit(node)]
        if not fed:
            return self._graph
        readers, fused = readers_of(self._graph), fused_nodes(self._graph, self._support.targets)
        for node in fed:
            # A runtime that folds can compute a lacking op at load, in other dtypes.
            needs_f64 = node.result.dtype is DType.F64 and node.op.kind.role is Role.ARITHMETIC
            if node in self._support.lacking and (needs_f64 or not self._runtime_folds):
                if node.op.kind.name in MOVES and not is_small(node.result):
                    continue
                if not self._fold_now(node, settled=True) and self._fold_now(node, settled=False):
                    self.evaluated.append(node.result.name)
            elif node in fused and node.op.name == "rescale":
                continue  # With a wide constant in its place, the rest would not fuse.
            elif self._is_worth_storing(node, readers):
                if all(map(is_small, _tensors(node))):
                    self._fold_now(node, settled=True)
                elif node.op.kind.name in _DEFERRABLE:
                    self._fold(node)
        # The constants load through this folder, which must not hold them in a cycle.
        folded, self._folded = self._folded, {}
        return self._with_constants(folded) if folded else self._graph

    def _admit(self, node: Node) -> bool:
        is_fed = (
            all(value.load or value in self._producers for value in node.reads())
            and may_fold(node)
            and node not in self._support.left_to_runtime
            and all(v.dtype.is_numeric and v.static_shape is not None for v in _tensors(node))
        )
        if is_fed:
            self._producers.update((value, node) for value in node.results if value)
        return is_fed

    def _is_worth_storing(self, node: Node, readers: dict[Value, list[Node]]) -> bool:
        kind, reads = node.op.kind, node.reads()
        is_inexact = kind.role is Role.ARITHMETIC and Trait.CORRECTLY_ROUNDED not in kind.traits
        if is_inexact and any(value.dtype.is_float for value in _tensors(node)):
            return False
        if not all(value.load or value in self._folded for value in reads):
            return False
        if any(target.departures(node.op, node.signature) for target in self._support.targets):
            return False
        size = sum(stored_bytes(value) for value in node.results if value)
        if not self._runtime_folds:
            return size <= max(_LARGEST_EXPANSION, sum(map(stored_bytes, reads)))
        freed = [v for v in reads if len(readers[v]) == 1 and v not in self._graph.captures]
        return size <= max(NEGLIGIBLE_BYTES, sum(map(stored_bytes, freed)))

    def _fold_now(self, node: Node, *, settled: bool) -> bool:
        try:
            self._arrays |= self._evaluate(node, settled=settled)
        except NotEvaluableError:
            return False
        self._fold(node)
        return True

    def _fold(self, node: Node) -> None:
        for result in filter(None, node.results):
            load = partial(self._load, result)
            self._folded[result] = Value(result.name, result.dtype, result.shape, load)

    def _load(self, value: Value) -> Array:
        return self._evaluate(self._producers[value], settled=False)[value]

    def _evaluate(self, last: Node, *, settled: bool) -> dict[Value, Array]:
        """The node's results, by way of whichever of its ancestors are not computed yet."""
        arrays, stack = ChainMap({}, self._arrays), [last]
        while stack:
            if (node := stack.pop()).result in arrays:
                continue
            if missing := [v for v in node.reads() if not (v.load or v in arrays)]:
                stack += [node, *map(self._producers.__getitem__, missing)]
                continue
            operands = [(v.load() if v.load else arrays[v]) if v else None for v in node.operands]
            is_cast = node.op.kind.role is Role.CAST
            results = evaluate_node(node, operands, self._program, settled=settled or is_cast)
            for value, array in zip(node.results, results, strict=False):
                if value and array is not None:
                    if array.shape != value.shape:
                        raise NotEvaluableError(f"{value.name} does not have its declared shape")
                    arrays[value] = array
        return {value: arrays[value] for value in last.results if value}

    def _with_constants(self, folded: dict[Value, Value]) -> Graph:
        graph = self._graph
        captured = [value for node in graph.nodes for value in node.captures]
        named = {*graph.outputs, *graph.kept, *captured}
        nodes = []
        for node in graph.nodes:
            if not folded.keys().isdisjoint(node.results):
                nodes += [
                    new_node(self._program, "identity", [folded[value]], value, node)
                    for value in node.results
                    if value in named
                ]
            elif folded.keys().isdisjoint(node.operands):
                nodes.append(node)
            else:
                operands = [value and folded.get(value, value) for value in node.operands]
                nodes.append(replace(node, operands=operands))
        return with_live_nodes(graph, nodes)


def _tensors(node: Node) -> list[Value]:
    return [value for value in (*node.operands, *node.results) if value]
