"""Quantize and dequantize nodes: the patterns that a runtime fuses, and the pairs that cancel."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from egraph.ir import Graph, Node, NotEvaluableError, Program, Role, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import readers_of
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_node
from egraph.numerics.values import ValueSet
from egraph.saturation.vocabulary import DTYPE_NUMBERS, Operator, converts_per_tensor
from egraph.targets.menu import Leaving

if TYPE_CHECKING:
    from egraph.saturation.lift import Lifted

#: A pair is tried on every integer in every channel, unless there are more than this.
_MOST_TRIALS = 1 << 22


def fused_nodes(graph: Graph) -> set[Node]:
    """Each op that computes between a dequantize and a quantize, with those conversions.

    A runtime finds its integer kernels by these patterns, so they must stay as they are.
    """
    conversions = [node for node in graph.nodes if node.op.kind.name in QDQ_KINDS]
    if not conversions:
        return set()
    readers = readers_of(graph)
    # A value's first producer is the model's. Any later one is only another way to compute it.
    producers = {value: node for node in reversed(graph.nodes) for value in node.results}
    fused = set()
    for node in conversions:
        if node.op.kind.name == "dequantize":
            neighbours = readers.get(node.result, [])
        else:
            neighbours = [producers[value] for value in node.reads()[:1] if value in producers]
        if computing := [neighbour for neighbour in neighbours if _computes(neighbour)]:
            fused.update([node, *computing])
    return fused


def _computes(node: Node) -> bool:
    kind = node.op.kind
    # Operands with different scales make a concat or a select more than a move.
    only_moves = kind.role in (Role.LAYOUT, Role.SHAPE) and len(node.data_positions()) <= 1
    return node.source is not None and not only_moves and kind.name not in QDQ_KINDS


def add_requantizations(lifted: Lifted) -> None:
    """Say which quantize gives back the integers that a dequantize before it was given."""
    lacking = {node for node in lifted.menu.lacking if node.source}
    for graph in walk(lifted.graphs):
        #: The dequantize from which layout ops alone lead to a value.
        sources: dict[Value, Node] = {}
        for node in graph.nodes:
            if node in lifted.pinned:
                continue
            source = sources.get(node.operands[0]) if node.operands and node.operands[0] else None
            if node.op.kind.name == "dequantize":
                sources[node.result] = node
            elif source and node.op.kind.role is Role.LAYOUT and converts_per_tensor(source):
                sources.update(dict.fromkeys(filter(None, node.results), source))
            elif (
                source
                and node.op.kind.name == "quantize"
                and _cancel(lifted, source, node, lacking)
            ):
                columns = [
                    column
                    for step in (node, source)
                    for column in (
                        lifted.op_facts.number(Operator(lifted.prototypes[step], 0)),
                        lifted.operand_list(step.reads()[1:]),
                    )
                ]
                between = DTYPE_NUMBERS[source.result.dtype]
                lifted.vocabulary.rows["undoes"].append((*columns, between))


def _cancel(lifted: Lifted, dequantize: Node, quantize: Node, lacking: set[Node]) -> bool:
    """A runtime drops a pair that has one scale. So it runs a model that lacks no other kernel."""
    menu = lifted.menu
    is_dropped = (
        Leaving.WIDENED in menu.leaving
        and all(target.fuses_quantized for target in menu.targets)
        and lacking == {dequantize, quantize}
        and lifted.operand_list(dequantize.reads()[1:]) == lifted.operand_list(quantize.reads()[1:])
        and dequantize.attributes == quantize.attributes
    )
    return is_dropped or _undoes(lifted.program, quantize, dequantize)


def _undoes(program: Program, quantize: Node, dequantize: Node) -> bool:
    """Whether every integer comes back, by trying each."""
    dtype, steps = quantize.result.dtype, (dequantize, quantize)
    scales = [value for step in steps for value in step.reads()[1:]]
    if dtype is not dequantize.reads()[0].dtype or not dtype.is_integer:
        return False
    if not all(value.load for value in scales) or any("variant" in s.attributes for s in steps):
        return False
    if quantize.attributes.get("axis") != dequantize.attributes.get("axis"):
        return False
    channels = max(value.load().size for value in scales if value.load)
    if channels << dtype.bits > _MOST_TRIALS:
        return False
    whole, axis = ValueSet.of(dtype), quantize.attributes.get("axis", 0)
    every = np.arange(whole.low, whole.high + 1).astype(numpy_dtype(dtype))
    integers = np.tile(every, (channels, 1)).reshape((1,) * axis + (channels, -1))
    array = integers
    try:
        for step in steps:
            parameters = [
                value.load() if value and value.load else None for value in step.operands[1:]
            ]
            unshaped = [value and replace(value, shape=None) for value in step.results]
            (array,) = evaluate_node(replace(step, results=unshaped), [array, *parameters], program)  # type: ignore[assignment]
    except NotEvaluableError:
        return False
    return bool(np.array_equal(array, integers))
