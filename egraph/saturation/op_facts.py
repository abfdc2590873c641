"""What the rules need to know of each op, whether the model wrote it or a rule derived it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from egraph.ir import CastMode, DType, Node, Role
from egraph.numerics.casts import agreed_operands
from egraph.numerics.values import ValueSet
from egraph.saturation.geometry import reshaped_to
from egraph.saturation.vocabulary import (
    DTYPES,
    KEEP,
    KIND_NUMBERS,
    Operator,
    Step,
    Vocabulary,
    conversion_of,
    converts_per_tensor,
    shaped,
)
from rules.language import SATURATING

#: Layout ops whose result has every element of their data, unless the result is empty.
_DISCARD_NOTHING = {"concat", "expand", "reshape", "reverse", "tile", "transpose"}


class OpFacts:
    def __init__(self, vocabulary: Vocabulary, plain: CastMode) -> None:
        self._vocabulary, self._plain = vocabulary, plain
        self._conversions: Sequence[int] | None = None

    def begin(self, conversions: Sequence[int]) -> None:
        """Describe the ops so far, and each later one as it comes. The casts are now known."""
        self._conversions = conversions
        for number, operator in enumerate(list(self._vocabulary.operators.items)):
            self._describe(number, operator)

    def number(self, operator: Operator) -> int:
        operators = self._vocabulary.operators
        count = len(operators.items)
        number = operators.number(operator)
        if number == count and self._conversions is not None:
            self._describe(number, operator)
        return number

    def _describe(self, op: int, operator: Operator) -> None:
        rows, (node, index) = self._vocabulary.rows, operator
        kind, result = node.op.kind, node.results[index]
        assert result
        if "variant" not in node.attributes:
            rows["op_kind"].append((op, KIND_NUMBERS[kind.name]))
        if converts_per_tensor(node):
            rows["per_tensor"].append((op,))
        else:
            rows["op_shape"].append((op, self._vocabulary.shapes.number(result.shape)))
        keeps_layout = "layout" in self._vocabulary.scopes[node].barred
        if not keeps_layout and (shape := reshaped_to(node)) is not None:
            rows["reshapes_to"].append((op, self._vocabulary.shapes.number(shape)))
        if kind.role is Role.SHAPE:
            rows["reads_shape"].append((op,))
        elif kind.role is Role.LAYOUT and node.op.result_variable(index) == node.op.data_variable:
            self._describe_layout(op, node)
        elif not node.attributes.get("keepdims", True):
            rows["drops_axes"].append((op,))
        elif kind.name == "gemm" and not keeps_layout:
            self._describe_flip(op, node, "flips_first", "transpose_a", 0)
            self._describe_flip(op, node, "flips_second", "transpose_b", 1)

    def _describe_layout(self, op: int, node: Node) -> None:
        # A fill in an attribute would not be converted along with the data.
        if "fill" in node.attributes or "variant" in node.attributes:
            return
        rows, name = self._vocabulary.rows, node.op.kind.name
        positions = set(node.data_positions())
        is_data = [at in positions for at, value in enumerate(node.operands) if value]
        if not positions or "dtype" in self._vocabulary.scopes[node].barred:
            return
        # Zero stays zero under every cast, but not under a quantization.
        if positions == {0} and name not in ("pad", "rearrange"):
            rows["moves_first"].append((op,))
        if all(is_data) and len(is_data) > 1:
            rows["moves_all"].append((op,))
        for conversion in self._conversions or ():
            steps: list[Step] = [("cast_step", conversion) if data else KEEP for data in is_data]
            sources = sum(
                1 << source
                for source in self._conversions or ()
                if source < SATURATING
                # An element that the op discards may be one whose cast is undefined.
                and (name in _DISCARD_NOTHING or _is_total(DTYPES[source], conversion, self._plain))
            )
            rows["cast_plan"].append((op, conversion, sources, self._vocabulary.plan(steps)))

    def _describe_flip(self, op: int, node: Node, table: str, flag: str, position: int) -> None:
        operands = list(node.operands)
        matrix = operands[position]
        if matrix and flag in node.attributes:
            operands[position] = shaped(matrix, matrix.shape and matrix.shape[::-1])
            attributes = {**node.attributes, flag: not node.attributes[flag]}
            flipped = replace(node, operands=operands, attributes=attributes)
            prototype = self._vocabulary.prototype_like(flipped, node)
            self._vocabulary.rows[table].append((op, self.number(Operator(prototype, 0))))


@cache
def _is_total(source: DType, conversion: int, plain: CastMode) -> bool:
    return ValueSet.of(source) <= agreed_operands(source, *conversion_of(conversion, plain))
