"""Finds annotations that describe other inputs than the graph now takes.

People resize a model's inputs, or make them dynamic, by editing those alone. The runtime copes,
but a size that is no longer true must not end up in a proof.
"""

import re
from collections.abc import Container, Sequence
from contextlib import suppress

from onnx import ModelProto, defs, shape_inference

from egraph.formats.onnx.outline import outline, part_of
from egraph.formats.onnx.protos import read_type
from egraph.formats.onnx.weights import Weights
from egraph.ir import Dim, Graph, Node, Shape, Value, walk


def doubtful_values(
    graph: Graph, values: Sequence[Value], header: ModelProto, weights: Weights
) -> Sequence[Value]:
    """Those of `values`, which the graph and its bodies compute, whose shapes are in doubt."""
    nodes = [node for each in walk([graph]) for node in each.nodes]
    if any(node.bodies and _carries_changing_shape(node) for node in nodes):
        return values
    inputs = set(graph.inputs)
    readers = [node for node in graph.nodes if not inputs.isdisjoint(node.reads())]
    declared = {dim for value in graph.inputs for dim in value.shape or () if dim is not None}
    unexplained = _unexplained_inputs(graph, values)
    inferred = _infer_alone(part_of(graph, [n for n in readers if not n.bodies]), header, weights)
    is_checked = True
    for node in readers:
        is_suspect = not unexplained.isdisjoint(node.reads())
        for value in filter(None, node.results):
            if value.shape is None or node.bodies:
                is_checked, is_stale = False, is_suspect
            else:
                is_stale = _contradicts(value.shape, inferred.get(value.name), declared, is_suspect)
            if is_stale:
                return values
    if is_checked:
        return ()
    # With nothing to compare, believe only what inference could not find again.
    standard = (
        node
        for node in graph.nodes
        if defs.has(node.source.proto.op_type, node.source.proto.domain)
    )
    return [value for node in standard for value in node.results if value]


def _carries_changing_shape(node: Node) -> bool:
    """Exporters annotate a loop's body with the shapes of its first turn."""
    body = node.bodies[0]
    return node.source.proto.op_type == "Loop" and any(
        before.shape not in (None, after.shape)
        for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False)
    )


def _unexplained_inputs(graph: Graph, values: Sequence[Value]) -> set[Value]:
    """The inputs with a dynamic size that no inner annotation mentions."""
    outputs = set(graph.outputs)
    shapes = {value.shape for value in values if value.shape and value not in outputs}
    dims = {dim for shape in shapes for dim in shape if isinstance(dim, str)}
    names = dims.union(*(re.findall(r"\w+", dim) for dim in dims))
    return {
        value
        for value in graph.inputs
        if value.shape is None or not all(isinstance(d, int) or d in names for d in value.shape)
    }


def _infer_alone(part: Graph, header: ModelProto, weights: Weights) -> dict[str, Shape | None]:
    """The shapes that inference gives without the results' annotations."""
    model = outline(part, header, weights)
    model.graph.ClearField("value_info")
    with suppress(Exception):
        model = shape_inference.infer_shapes(model)
    return {info.name: read_type(info)[1] for info in model.graph.value_info}


def _contradicts(
    claimed: Shape, inferred: Shape | None, declared: Container[Dim], is_suspect: bool
) -> bool:
    if inferred is None:
        return is_suspect and all(isinstance(dim, int) for dim in claimed)
    return len(claimed) != len(inferred) or any(
        isinstance(claim, int)
        and claim != dim
        and (is_suspect or isinstance(dim, int) or dim in declared)
        for claim, dim in zip(claimed, inferred, strict=True)
    )
