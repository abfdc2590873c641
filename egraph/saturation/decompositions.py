"""Other ways to compute a node that a target lacks, out of ops of other kinds.

Each is added as a second producer of the node's result, so the e-graph holds both.
"""

from dataclasses import replace

import numpy as np

from egraph.ir import DType, Graph, Node, Program, Role, Signature, Value
from egraph.ir.edit import in_dtype, new_cast, new_node, version_of
from egraph.ir.graph import Array
from egraph.numerics.analysis import infer
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import half_quotient
from egraph.targets import Verdict
from egraph.targets.menu import Menu

#: An i32 is `upper * _RADIX + lower`, where a float holds each part.
_RADIX = 1 << 16
_PART = ValueSet.on_grid(-_RADIX, _RADIX)
_ORDERINGS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


class Decomposer:
    """Adds to `sets` the set of each value that it makes."""

    def __init__(self, program: Program, menu: Menu, sets: dict[Value, ValueSet]) -> None:
        self._program, self._menu, self._sets = program, menu, sets
        self._nodes: list[Node] = []
        self._halves: dict[Value, tuple[Value, Value]] = {}

    def rewrite(self, graph: Graph) -> Graph:
        self._nodes = []
        for node in graph.nodes:
            self._nodes.append(node)
            if node in self._menu.lacking:
                self._decompose(node)
        return graph if len(self._nodes) == len(graph.nodes) else replace(graph, nodes=self._nodes)

    def _decompose(self, node: Node) -> None:
        kind = node.op.kind
        if kind.role is Role.CAST:
            operand = node.reads()[0]
            if operand.dtype is node.result.dtype or operand.shape is None:
                return
            if operand.dtype is DType.BOOL and self._has("select"):
                self._select_one_or_zero(node, operand)
            elif node.result.dtype is DType.BOOL and self._has("equal", "logical_not"):
                self._compare_with_zero(node, operand)
        elif kind.role is Role.LAYOUT and self._is_wide_i32(node):
            self._move_halves(node)
        elif kind.name == "clamp" and node.result.dtype.is_integer:
            self._bound_twice(node)
        elif kind.name == "relu" and node.result.dtype.is_integer and self._has("maximum"):
            operand = node.reads()[0]
            self._add("maximum", [operand, self._zero(operand)], node.result, node)
        elif (
            kind.name == "prelu"
            and self._has("greater", "mul", "select")
            and node.op.dialect == "onnx"
        ):
            x, slope = node.reads()
            is_positive = self._add("greater", [x, self._zero(x)], in_dtype(x, DType.BOOL), node)
            scaled = self._add("mul", [x, slope], in_dtype(x, x.dtype), node)
            self._add("select", [is_positive, x, scaled], node.result, node)
        elif kind.name == "nonzero" and (operand := node.reads()[0]).dtype is not DType.BOOL:
            truth = self._cast(operand, DType.BOOL, node)
            self._nodes.append(version_of(node, [truth], node.results))
        elif kind.name in _ORDERINGS and len(node.reads()) == 2 and self._is_wide_i32(node):
            self._compare_halves(node)
        elif kind.name == "neg" and self._is_wide_i32(node):
            operand = node.reads()[0]
            minus_one = self._constant(np.array(-1), DType.I32, operand)
            self._add("mul", [operand, minus_one], node.result, node)
        elif precision := half_quotient(node):
            self._divide_apart(node, precision)

    def _divide_apart(self, node: Node, precision: DType) -> None:
        """The quotient keeps its rounding, and an f32 quantize divides it by one."""
        x, scale = node.reads()[:2]
        divisor = self._spread(self._cast(scale, precision, node), x, node)
        if divisor is None:
            return
        operands = [self._cast(x, precision, node), divisor]
        quotient = self._add("div", operands, in_dtype(x, precision), node)
        wide = [self._cast(quotient, DType.F32, node), self._ones(scale, node)]
        rest = version_of(node, [*wide, *node.operands[2:]], node.results)
        if "precision" in node.attributes:
            rest.attributes = {**node.attributes, "precision": DType.F32}
        self._nodes.append(rest)

    def _spread(self, scale: Value, x: Value, node: Node) -> Value | None:
        """The scale in a shape that broadcasts to `x`, if enough is known of the shapes."""
        shape: tuple[int, ...] = ()
        if "blocks" in node.attributes:
            axis, block = node.attributes["blocks"]
            if not (x.shape and isinstance(size := x.shape[axis], int)):
                return None
            like = Value(scale.name, DType.I64, (size,))
            indices = self._constant(np.arange(size) // block, DType.I64, like)
            return self._add("gather", [scale, indices], in_dtype(x, scale.dtype), node, axis=axis)
        if scale.shape == ():
            return scale
        if "axis" in node.attributes and x.shape:
            shape = (-1,) + (1,) * (len(x.shape) - 1 - node.attributes["axis"])
        elif scale.shape != (1,):
            return None
        spread = Value(scale.name, scale.dtype, shape and (*(scale.shape or ()), *shape[1:]))
        return self._add("reshape", [scale], spread, node, shape=shape)

    def _ones(self, like: Value, node: Node) -> Value:
        if like.static_shape is not None:
            return self._constant(np.ones(like.static_shape), DType.F32, like)
        # Any truth values of the right shape will do.
        truth = self._add("equal", [like, like], in_dtype(like, DType.BOOL), node)
        one = self._constant(np.array(1), DType.F32, like)
        return self._add("select", [truth, one, one], in_dtype(like, DType.F32), node)

    def _bound_twice(self, node: Node) -> None:
        """On integers, with no NaN to think of, a clamp is a maximum and then a minimum."""
        operand, dtype = node.reads()[0], node.result.dtype
        bounds = [node.attributes[name] for name in ("low", "high") if name in node.attributes]
        if len(bounds) < 2 or operand.shape is None or not self._has("maximum", "minimum"):
            return
        if ValueSet.of_numbers(bounds).fits(dtype):
            low, high = (self._constant(np.array(bound), dtype, operand) for bound in bounds)
            raised = self._add("maximum", [operand, low], in_dtype(operand, dtype), node)
            self._add("minimum", [raised, high], node.result, node)

    def _select_one_or_zero(self, node: Node, truth: Value) -> None:
        dtype = node.result.dtype
        choices = [self._constant(np.array(number), dtype, truth) for number in (1, 0)]
        self._add("select", [truth, *choices], node.result, node)

    def _compare_with_zero(self, node: Node, number: Value) -> None:
        # Only zero becomes zero in f32, which more targets can compare.
        candidates = [number]
        if number.dtype.is_integer:
            candidates.append(self._cast(number, DType.F32, node))
        for candidate in candidates:
            operands = [candidate, self._zero(candidate)]
            is_zero = self._add("equal", operands, in_dtype(number, DType.BOOL), node)
            self._add("logical_not", [is_zero], node.result, node)

    def _is_wide_i32(self, node: Node) -> bool:
        """Whether its data is i32 that f32 does not hold, on a target with i32 arithmetic."""
        data = [node.result] if node.op.kind.role is Role.LAYOUT else node.reads()
        if any(value.dtype is not DType.I32 for value in data):
            return False
        if len(node.results) > 1 or {"fill", "variant"} & node.attributes.keys():
            return False
        values = [*node.reads(), node.result]
        if any(value.shape is None for value in values) or not node.data_positions():
            return False
        kinds = ("div", "mul", "add", "sub")
        if not self._has(*kinds):
            return False
        signature = Signature((DType.I32, DType.I32), (DType.I32,))
        ops = list(filter(None, map(self._program.op, kinds)))
        runs = any(
            all(target.judge(op, signature) is Verdict.LEGAL for op in ops)
            for target in self._menu.targets
        )
        return runs and not all(self._sets[value].fits(DType.F32) for value in data)

    def _move_halves(self, node: Node) -> None:
        """Move the upper and lower halves apart, and join them after."""
        data, result = node.data_positions(), node.result
        upper, lower = self._halves[result] = (
            in_dtype(result, DType.I32),
            in_dtype(result, DType.I32),
        )
        for side, moved in enumerate((upper, lower)):
            operands = [
                self._split(value, node)[side] if value and position in data else value
                for position, value in enumerate(node.operands)
            ]
            self._sets[moved] = _PART
            self._nodes.append(version_of(node, operands, [moved]))
        self._add("add", [self._by_radix("mul", upper, node), lower], result, node)

    def _compare_halves(self, node: Node) -> None:
        """`a < b` is `(upper_a - upper_b) * _RADIX < lower_b - lower_a`, which f32 holds."""
        (upper_a, lower_a), (upper_b, lower_b) = (self._split(v, node) for v in node.reads())
        upper, lower = (
            self._cast(
                self._add("sub", pair, in_dtype(node.result, DType.I32), node), DType.F32, node
            )
            for pair in ([upper_a, upper_b], [lower_b, lower_a])
        )
        sides = [self._by_radix("mul", upper, node), lower]
        self._nodes.append(version_of(node, sides, node.results))

    def _split(self, value: Value, node: Node) -> tuple[Value, Value]:
        """By division, as only some formats can shift a signed integer without its sign."""
        if value not in self._halves:
            if value.load:
                halves = np.divmod(value.load(), _RADIX)
                upper, lower = (self._constant(half, DType.I32, value) for half in halves)
            else:
                upper = self._by_radix("div", value, node)
                whole = self._by_radix("mul", upper, node)
                lower = self._add("sub", [value, whole], in_dtype(value, DType.I32), node)
                self._sets[lower] = _PART
            self._halves[value] = upper, lower
        return self._halves[value]

    def _by_radix(self, kind: str, value: Value, node: Node) -> Value:
        radix = self._constant(np.array(_RADIX), value.dtype, value)
        return self._add(kind, [value, radix], in_dtype(value, value.dtype), node)

    def _has(self, *kinds: str) -> bool:
        return all(map(self._program.op, kinds))

    def _constant(self, numbers: Array, dtype: DType, like: Value) -> Value:
        """A constant with the rank of `like`, as TOSA broadcasts only between equal ranks."""
        array = np.array(numbers, ndmin=len(like.shape or ())).astype(numpy_dtype(dtype))
        value = Value(f"{like.name}_constant", dtype, array.shape, lambda: array)
        self._sets[value] = ValueSet.of_array(array, dtype)
        return value

    def _zero(self, like: Value) -> Value:
        return self._constant(np.array(0), like.dtype, like)

    def _cast(self, value: Value, dtype: DType, serving: Node) -> Value:
        if value.dtype is dtype:
            return value
        result = in_dtype(value, dtype)
        self._infer(new_cast(self._program, value, result, serving))
        return result

    def _add(
        self, kind: str, operands: list[Value], result: Value, serving: Node, **attributes: object
    ) -> Value:
        self._infer(new_node(self._program, kind, operands, result, serving, attributes))
        return result

    def _infer(self, node: Node) -> None:
        self._nodes.append(node)
        if node.result not in self._sets:
            self._sets[node.result] = infer(node, self._sets)[0] or ValueSet.of(node.result.dtype)
