"""Computes the constant sizes that shape inference cannot follow.

It follows integers through vectors only, and TorchScript writes the amounts of a Pad as a constant
matrix that it reverses and transposes. Every shape after such a Pad would be unknown.
"""

import math
from typing import Any

from onnx import ModelProto, helper, numpy_helper

from egraph.formats.onnx.outline import outline, part_of
from egraph.formats.onnx.weights import Weights
from egraph.ir import Graph, Node, Value

_MOST_SIZES = 64


def is_few_integers(value: Value) -> bool:
    shape = value.static_shape
    return value.dtype.is_integer and shape is not None and math.prod(shape) <= _MOST_SIZES


def fold_sizes(graph: Graph, model: ModelProto, header: ModelProto, weights: Weights) -> None:
    """In `model`, the outline of `graph`, make a Constant of each node that gives fixed sizes."""
    fixed: dict[Value, int] = {}

    def is_fixed(node: Node) -> bool:
        return (
            all(value in fixed or (value.load and is_few_integers(value)) for value in node.reads())
            and len(node.results) == 1
            and all(value and is_few_integers(value) for value in node.results)
            and not node.bodies
            and not node.source.proto.domain
        )

    for position, node in enumerate(graph.nodes):
        if is_fixed(node):
            fixed[node.result] = position
    if all(len(value.shape or ()) < 2 for value in fixed):
        return
    from onnx.reference import ReferenceEvaluator

    part = part_of(graph, [graph.nodes[position] for position in fixed.values()])
    names = [value.name for value in fixed]
    arrays: Any = ReferenceEvaluator(outline(part, header, weights)).run(names, {})
    for name, position, array in zip(names, fixed.values(), arrays, strict=True):
        constant = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        model.graph.node[position].CopyFrom(constant)
