"""Adds the casts that an ill-typed graph lacks, and notes the annotations that are false."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from onnx import TypeProto, ValueInfoProto

from egraph.formats.onnx.ops import define, op_for_use
from egraph.formats.onnx.protos import CODES, read_type
from egraph.formats.onnx.structure import describe
from egraph.ir import DType, Graph, Node, Value
from egraph.ir.dtypes import ONNX_CAST
from egraph.ir.edit import in_dtype
from egraph.numerics.values import ValueSet


class Repairer:
    def __init__(self, opset: int) -> None:
        self._cast_op = op_for_use(define("", "Cast", opset), "cast")
        #: A sentence for each repair.
        self.repairs: list[str] = []

    def cast_operands(self, node: Node, wanted: Sequence[DType | None]) -> list[Node]:
        """Casts that give the node its operands in these dtypes. It is made to read them."""
        casts, operands = [], list(node.operands)
        for at, (value, dtype) in enumerate(zip(operands, wanted, strict=False)):
            if not value or not dtype or dtype in (value.dtype, DType.OPAQUE):
                continue
            if value.dtype is not DType.OPAQUE:
                operands[at] = converted = in_dtype(value, dtype)
                casts.append(self._cast(value, converted, f"for {describe(node)}"))
                casts[-1].serves = node.source
            elif value.source.value is value:
                # An unknown op's result takes the dtype that its reader needs.
                value.dtype = dtype
        node.operands = node.source.operands = operands
        return casts

    def cast_outputs(self, graph: Graph, wanted: Sequence[DType | None], reason: str) -> None:
        converted: dict[tuple[Value, DType], Value] = {}
        outputs = list(graph.outputs)
        for at, (value, dtype) in enumerate(zip(outputs, wanted, strict=False)):
            if dtype and dtype is not value.dtype and dtype.is_numeric and value.dtype.is_numeric:
                if (value, dtype) not in converted:
                    # Where two values have one name, the writer lets the output keep it.
                    converted[value, dtype] = replace(value, dtype=dtype, load=None, source=None)
                    cast = self._cast(value, converted[value, dtype], reason)
                    graph.nodes = [*graph.nodes, cast]
                outputs[at] = converted[value, dtype]
        graph.outputs = outputs

    def note_annotations(self, graph: Graph, *, of_interface: bool) -> None:
        """The writer corrects them. Runtimes refuse a model in which one is false."""
        proto, values = graph.source.proto, graph.source.values
        given = {value.name: value for value in graph.outputs}
        infos = [*proto.value_info, *((*proto.input, *proto.output) if of_interface else ())]
        for info in infos:
            value = given.get(info.name) or values.get(info.name)
            stated, dtype = read_type(info)[0], value.dtype if value else DType.OPAQUE
            if stated is not dtype and DType.OPAQUE not in (stated, dtype):
                self.repairs.append(f"{info.name!r} is {dtype}, and was annotated as {stated}")

    def retype_maps(self, node: Node) -> None:
        """A ZipMap gives f32, whatever is declared, and no op can cast the values of a map."""
        source, name = node.result.source, node.result.name
        declared = source.annotation and _map_values(source.annotation).elem_type
        if declared and declared != CODES[DType.F32]:
            source.annotation = deepcopy(source.annotation)
            _map_values(source.annotation).elem_type = CODES[DType.F32]
            self.repairs.append(f"{name!r} maps to f32, the only dtype that a ZipMap gives")

    def _cast(self, operand: Value, result: Value, reason: str) -> Node:
        is_exact = ValueSet.of(operand.dtype).fits(result.dtype)
        self.repairs.append(
            f"{operand.name!r} is cast from {operand.dtype} to {result.dtype} {reason}"
            + ("" if is_exact else ", which can change its values")
        )
        return Node(self._cast_op, [operand], [result], {"mode": ONNX_CAST})


def _map_values(info: ValueInfoProto) -> TypeProto.Tensor:
    return info.type.sequence_type.elem_type.map_type.value_type.tensor_type
