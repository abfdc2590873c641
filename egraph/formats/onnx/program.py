"""An ONNX model as a `Program`."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from onnx import ModelProto

from egraph.errors import InputError
from egraph.files import PathLike
from egraph.formats.onnx import new_ops, storage
from egraph.formats.onnx.graph_writer import ModelWriter
from egraph.formats.onnx.protos import domain_of, tensors
from egraph.formats.onnx.reader import Reader, read_opsets
from egraph.formats.onnx.sources import unlink
from egraph.formats.onnx.weights import Weights, is_held
from egraph.ir import Graph, Node, Op, Program, Value
from egraph.ir.dtypes import ONNX_CAST
from egraph.ir.graph import Array

# For new nodes in a model that imports no standard op. Every runtime has it, and it has bf16.
_FALLBACK_OPSET = 13


def read(model: Path | object) -> Program:
    if isinstance(model, Path):
        return OnnxProgram(*storage.load(model), builds_proto=False)
    if isinstance(model, ModelProto):
        return OnnxProgram(model, Weights("the ModelProto", Path.cwd()), builds_proto=True)
    # onnx_ir is slow to import, and a file needs none of it.
    import onnx_ir

    from egraph.formats.onnx.ir_models import from_ir

    if not isinstance(model, onnx_ir.Model):
        raise InputError(f"cannot read a {type(model).__name__}. Pass the whole model.")
    return OnnxProgram(*from_ir(model), builds_proto=False)


class OnnxProgram(Program):
    cast_mode = ONNX_CAST

    def __init__(self, model: ModelProto, weights: Weights, *, builds_proto: bool) -> None:
        self.label = weights.label
        if not model.HasField("graph") or not model.opset_import:
            lack = "opset" if model.HasField("graph") else "graph"
            raise InputError(
                f"{self.label}: it has no {lack}, so it is cut short or is not an ONNX model. "
                "Copy or export it again."
            )
        self._model = model
        self._weights = weights
        self._builds_proto = builds_proto
        self._opsets = {"": _FALLBACK_OPSET} | read_opsets(model.opset_import)
        self._opset = self._opsets[""]
        reader = Reader(model, weights, self._opset)
        self.graphs = reader.read()
        self.repairs = list(dict.fromkeys(reader.repairer.repairs))
        self.external_bytes = sum(weights.files.values())
        weakref.finalize(self, unlink, self.graphs).atexit = False
        inputs = {value.name: value for value in self.graphs[0].inputs}
        self.defaults = {
            inputs[tensor.name]: partial(weights.load, tensor)
            for tensor in model.graph.initializer
            if tensor.name in inputs
        }

    def copy_weights(self) -> None:
        self._weights.copy_held()

    def op(self, kind: str) -> Op | None:
        return new_ops.op_of(kind, self._opset)

    def op_for(
        self, kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
    ) -> Op | None:
        op = self.op(kind)
        return op and new_ops.op_for(Node(op, operands, [result], attributes), self._weights)

    def custom_op(self, name: str) -> Op | None:
        domain, _, op_type = name.rpartition(".")
        domain = domain_of(domain)
        return new_ops.custom_op(domain, op_type, self._opsets.get(domain, 1))

    def build(self, graphs: Sequence[Graph]) -> Any:
        model, weights = self._write(graphs)
        if self._builds_proto:
            for tensor in filter(is_held, tensors(model) if weights.held else ()):
                weights.embed(tensor)
            return model
        from egraph.formats.onnx.ir_models import to_ir

        return to_ir(model, weights)

    def save(self, graphs: Sequence[Graph], path: PathLike) -> Sequence[Path]:
        return storage.save(*self._write(graphs), path)

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        from egraph.formats.onnx.control_flow import evaluate_bodies
        from egraph.formats.onnx.evaluation import evaluate_alone

        if (results := evaluate_bodies(node, operands, self)) is not None:
            return results
        return evaluate_alone(node, operands, self._opsets, self._weights)

    def _write(self, graphs: Sequence[Graph]) -> tuple[ModelProto, Weights]:
        weights = self._weights.fork()
        return ModelWriter(self._model, graphs, self._opset, weights).write(), weights
