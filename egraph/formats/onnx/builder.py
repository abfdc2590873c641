"""Small graphs in a few lines, with no file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from egraph.errors import InputError, did_you_mean
from egraph.formats.onnx.protos import CODES, read_type
from egraph.ir import Dim, DType, Shape
from egraph.numerics.casts import numpy_dtype


class GraphBuilder:
    """Builds an `onnx.ModelProto`, and checks each op's dtypes and shapes as it is added.

    >>> graph = GraphBuilder()
    >>> x = graph.input("x", "f16", [2, 3])
    >>> y = (x.cast("f32") + 1).transpose(1, 0)
    >>> y.dtype, y.shape
    (f32, (3, 2))
    >>> model = graph.build(y=y)
    """

    def __init__(self, opset: int = 23) -> None:
        self._opset = opset
        self._imports = [helper.make_opsetid("", opset)]
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._types: dict[str, onnx.TypeProto] = {}

    def input(self, name: str, dtype: str | DType, shape: Sequence[Dim]) -> Tensor:
        """A size may be a name, such as `"batch"`."""
        if name in self._types:
            raise InputError(f"the graph already has a value called {name!r}.")
        tensor = self._tensor(name, helper.make_tensor_type_proto(_code(dtype), shape))
        self._inputs.append(helper.make_value_info(name, self._types[name]))
        return tensor

    def constant(self, values: ArrayLike, dtype: str | DType) -> Tensor:
        name = self._fresh("constant")
        array = np.asarray(values, dtype=numpy_dtype(DType.parse(str(dtype))))
        self._constants[name] = numpy_helper.from_array(array, name)
        return self._tensor(name, helper.make_tensor_type_proto(_code(dtype), array.shape))

    def op(self, name: str, *operands: Tensor | None, **attributes: Any) -> Tensor:
        """Any ONNX op, by its name and attributes. None leaves out an optional operand."""
        return self.ops(name, *operands, results=1, **attributes)[0]

    def ops(
        self, name: str, *operands: Tensor | None, results: int, **attributes: Any
    ) -> list[Tensor]:
        """As `op`, for an op with several results."""
        if not onnx.defs.has(name, self._opset):
            known = (schema.name for schema in onnx.defs.get_all_schemas())
            raise InputError(f"ONNX has no op {name!r}.{did_you_mean(name, known)}")
        if any(operand and operand.graph is not self for operand in operands):
            raise InputError(f"an operand of {name} belongs to another graph.")
        inputs = [operand.name if operand else "" for operand in operands]
        stem = self._fresh(name.lower())
        outputs = [stem, *(f"{stem}.{index}" for index in range(1, results))]
        node = helper.make_node(name, inputs, outputs, stem, **attributes)
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(name, self._opset),
                node,
                {read: self._types[read] for read in inputs if read},
                {read: self._constants[read] for read in inputs if read in self._constants},
                opset_imports=self._imports,
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InputError(f"{name} cannot take {list(operands)}: {error}") from error
        self._nodes.append(node)
        return [self._tensor(output, types[output]) for output in outputs]

    def build(self, **outputs: Tensor) -> onnx.ModelProto:
        """The model whose outputs have these names."""
        computed = {name for node in self._nodes for name in node.output}
        names: dict[str, str] = {}
        copies = []
        for name, tensor in outputs.items():
            if name in self._types and name != tensor.name:
                raise InputError(f"the graph already has a value called {name!r}.")
            if tensor.name in computed and tensor.name not in names:
                names[tensor.name] = name
            elif name != tensor.name:
                copies.append(helper.make_node("Identity", [tensor.name], [name]))
        graph = helper.make_graph(
            [*self._nodes, *copies],
            "graph",
            self._inputs,
            [helper.make_value_info(name, self._types[t.name]) for name, t in outputs.items()],
            list(self._constants.values()),
            value_info=[
                helper.make_value_info(name, type_)
                for name, type_ in self._types.items()
                if name in computed and name not in names
            ],
        )
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        return helper.make_model_gen_version(graph, opset_imports=self._imports)

    def _fresh(self, stem: str) -> str:
        return f"{stem}#{len(self._types)}"

    def _tensor(self, name: str, type_: onnx.TypeProto) -> Tensor:
        self._types[name] = type_
        return Tensor(self, name, *read_type(helper.make_value_info(name, type_)))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of a graph that is being built. A number beside it takes its dtype."""

    graph: GraphBuilder
    name: str
    dtype: DType
    shape: Shape | None

    def cast(self, dtype: str | DType, **attributes: Any) -> Tensor:
        return self.graph.op("Cast", self, to=_code(dtype), **attributes)

    def transpose(self, *permutation: int) -> Tensor:
        return self.graph.op("Transpose", self, perm=permutation)

    def reshape(self, *shape: int) -> Tensor:
        return self.op("Reshape", list(shape))

    def op(
        self, name: str, *others: Tensor | float | list[int] | None, **attributes: Any
    ) -> Tensor:
        """An op whose first operand is this tensor. A list is a constant of i64, such as axes."""
        operands = [None if other is None else self._operand(other) for other in others]
        return self.graph.op(name, self, *operands, **attributes)

    def __add__(self, other: Tensor | float) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self.op("Sub", other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self.op("Mul", other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self.op("Div", other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.op("MatMul", other)

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __repr__(self) -> str:
        return f"{self.name}:{self.dtype}{list(self.shape or ())}"

    def _operand(self, other: Tensor | float | list[int]) -> Tensor:
        if isinstance(other, Tensor):
            return other
        return self.graph.constant(other, DType.I64 if isinstance(other, list) else self.dtype)


def _code(dtype: str | DType) -> int:
    parsed = DType.parse(str(dtype))
    if parsed not in CODES:
        raise InputError(f"ONNX has no dtype {parsed}.")
    return int(CODES[parsed])
