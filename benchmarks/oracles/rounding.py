"""ONNX Runtime's CPU provider, made to round every f16 result as f16 hardware does.

Left alone it runs f16 ops in f32 and skips the roundings between them, which hides an overflow.
It keeps each cast of a graph whose other ops are all f32.
"""

import json
from collections import Counter
from collections.abc import Mapping
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnx_ir
import onnxruntime as ort
from onnx import TensorProto, helper

from . import Array

_NOT_COMPUTING = ("Cast", "Constant", "ConstantOfShape", "Shape")


class RoundingSession:
    def __init__(self, path: Path) -> None:
        # Some converters leave the nodes out of order, and the dtypes of some values stale.
        unsorted = onnx_ir.load(path)
        unsorted.graph.sort()
        model = onnx_ir.to_proto(unsorted)
        # ONNX cannot infer what an op of the runtime's own gives.
        unknown = {name for node in model.graph.node if node.domain for name in node.output}
        stated = [value for value in model.graph.value_info if value.name in unknown]
        del model.graph.value_info[:]
        model.graph.value_info.extend(stated)
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        graph, elements = model.graph, Counter[int]()
        for weight in graph.initializer:
            elements[weight.data_type] += prod(weight.dims)
        #: The share of the float weights that are stored in f16.
        self.narrow_weights = elements[TensorProto.FLOAT16] / (
            elements[TensorProto.FLOAT16] + elements[TensorProto.FLOAT] or 1
        )
        self._casts = _between_casts(graph)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.enable_profiling = 4, True
        self._folder = TemporaryDirectory()
        options.profile_file_prefix = str(Path(self._folder.name, "profile"))
        self._session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def run(self, inputs: Mapping[str, Array]) -> Array:
        """The first output."""
        feeds = {value.name: inputs[value.name] for value in self._session.get_inputs()}
        output: Array = self._session.run(None, feeds)[0]
        return output

    def cast_bytes(self) -> list[int]:
        """What each of the model's own casts read and wrote in the runs so far. Call it once."""
        events = json.loads(Path(self._session.end_profiling()).read_bytes())
        return [
            int(event["args"]["activation_size"]) + int(event["args"]["output_size"])
            for event in events
            if event["name"].removesuffix("_kernel_time") in self._casts and event["cat"] == "Node"
        ]


def _between_casts(graph: onnx.GraphProto) -> set[str]:
    """Make each f16 op an f32 one between casts. Names the casts that ran on more than weights."""
    typed = [*graph.input, *graph.value_info, *graph.output]
    narrow = {v.name for v in typed if v.type.tensor_type.elem_type == TensorProto.FLOAT16}
    narrow |= {w.name for w in graph.initializer if w.data_type == TensorProto.FLOAT16}
    constants, casts, nodes = {weight.name for weight in graph.initializer}, set(), []
    for number, node in enumerate(graph.node):
        node.name, after = f"node {number}", []
        if constants.issuperset(filter(None, node.input)):
            constants.update(node.output)
        elif node.op_type == "Cast":
            casts.add(node.name)
        for at, name in enumerate(() if node.op_type in _NOT_COMPUTING else node.input):
            if name in narrow:
                node.input[at] = wide = f"operand {at} of {node.name}"
                nodes.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
        for at, name in enumerate(() if node.op_type in _NOT_COMPUTING else node.output):
            if name in narrow:
                node.output[at] = wide = f"result {at} of {node.name}"
                after.append(helper.make_node("Cast", [wide], [name], to=TensorProto.FLOAT16))
        nodes += [node, *after]
    graph.CopyFrom(
        helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    )
    return casts
