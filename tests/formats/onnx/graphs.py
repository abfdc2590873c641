"""Small ONNX models from text, and the edits that the optimizer hands to the writer."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime

from egraph.formats import read
from egraph.ir import DType, Node, Value
from egraph.numerics.casts import numpy_dtype


def model_of(text, opset=21, ir_version=10, functions=""):
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    return onnx.parser.parse_model(
        f"<ir_version: {ir_version}, opset_import: [{imports}]> main {text} {functions}"
    )


def function_of(text, opset=21):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}'


def last_node(text, opset=21):
    return read(model_of(text, opset)).graphs[0].nodes[-1]


def rebuilt(model):
    program = read(model)
    return program.build(program.graphs)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def run(model, **feeds):
    return session_of(model).run(None, feeds)


def checked(model):
    """`model`, once ONNX's checker has passed it and writing it again has changed nothing."""
    onnx.checker.check_model(model, full_check=True)
    assert rebuilt(model).SerializeToString() == model.SerializeToString()
    return model


def constant(array, dtype, name="folded"):
    array = np.asarray(array, numpy_dtype(dtype))
    return Value(name, dtype, array.shape, lambda: array)


def cast(program, operand, result, serves=None):
    attributes = {"mode": program.cast_mode}
    return Node(program.op("cast"), [operand], [result], attributes, serves=serves)


def widened(program, graph, wanted=lambda node: True, narrow=DType.F16):
    """`graph` with each wanted op, in its bodies too, run in f32 between casts."""
    nodes = []
    for node in graph.nodes:
        if node.bodies:
            bodies = [widened(program, body, wanted, narrow) for body in node.bodies]
            nodes.append(replace(node, bodies=bodies))
        elif node.op.kind.name == "opaque" or not wanted(node):
            nodes.append(node)
        else:
            nodes += _between_casts(program, node, narrow)
    return replace(graph, nodes=nodes)


def _between_casts(program, node, narrow):
    wide = {
        value: Value(value.name, DType.F32, value.shape)
        for value in (*node.operands, *node.results)
        if value and value.dtype is narrow
    }
    operands, results = ([wide.get(v, v) for v in side] for side in (node.operands, node.results))
    return [
        *(cast(program, v, wide[v], node.source) for v in wide if v in node.operands),
        replace(node, operands=operands, results=results),
        *(cast(program, wide[v], v, node.source) for v in wide if v in node.results),
    ]
