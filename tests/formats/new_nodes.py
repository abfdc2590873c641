"""Uses of the catalogue's kinds, as a rule would make them, for each format to write."""

from typing import NamedTuple

import numpy as np

from egraph.ir import KINDS, DType, Graph, Node, Op, Value
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_node

F32, I32, I64, BOOL = DType.F32, DType.I32, DType.I64, DType.BOOL


class Use(NamedTuple):
    kind: str
    dtype: DType
    shapes: tuple
    attributes: dict
    result_dtype: DType | None = None

    def __str__(self):
        return f"{self.kind}-{self.dtype}"

    def arrays(self):
        """Distinct and of both signs, or small and positive where the kind needs that."""
        random = np.random.default_rng(0)
        arrays = []
        for position, shape in enumerate(self.shapes):
            x = (random.permutation(int(np.prod(shape))).reshape(shape) - 2.5) * 2
            if self.kind in ("log", "sqrt", "rsqrt", "pow") or ("shift" in self.kind and position):
                x = abs(x)
            is_truth = self.dtype is BOOL or (self.kind == "select" and not position)
            x = x > 0 if is_truth else x / 4 if self.dtype.is_float else x
            arrays.append(np.asarray(x, bool if is_truth else numpy_dtype(self.dtype)))
        return arrays

    def expected(self):
        """What the neutral evaluator gives."""
        op = Op("", self.kind, KINDS[self.kind], 0, ("T",), ("T",))
        result = Value("y", self.result_dtype or self.dtype, None)
        return evaluate_node(
            Node(op, self.operands(), [result], self.attributes), self.arrays(), None
        )[0]

    def operands(self):
        return [Value("x", DType.parse(x.dtype.name), x.shape) for x in self.arrays()]

    def graph(self, program):
        """The use on the inputs of `program`, or None if its format cannot write it."""
        main = program.graphs[0]
        result = Value("y", self.result_dtype or self.dtype, self.expected().shape)
        op = program.op_for(self.kind, main.inputs, result, self.attributes)
        node = Node(op, main.inputs, [result], self.attributes)
        return op and Graph(main.inputs, [node], [result], source=main.source)


def uses(kinds, dtypes, *shapes, result_dtype=None, **attributes):
    shapes = shapes or [(2, 3)]
    return [
        Use(kind, DType.parse(dtype), shapes, attributes, result_dtype)
        for kind in kinds.split()
        for dtype in dtypes.split()
    ]


PAIR = (2, 3), (1, 3)
#: What both TOSA and Core ATen have.
COMMON = [
    *uses("ceil floor cos sin exp log erf tanh sigmoid reciprocal rsqrt", "f32"),
    *uses("identity abs neg", "f32 i32"),
    *uses("pow", "f32", *PAIR),
    *uses("add sub mul maximum minimum", "f32 i32", *PAIR),
    *uses("div bitwise_and bitwise_or bitwise_xor", "i32", *PAIR),
    *uses("equal greater greater_equal", "f32 i32", *PAIR, result_dtype=BOOL),
    *uses("logical_and logical_or logical_xor", "bool", *PAIR),
    *uses("logical_not", "bool"),
    *uses("bitwise_not", "i32"),
    *uses("select", "f32", (2, 3), *PAIR),
    *uses("clamp", "f32 i8", low=-1, high=1000.0),
    *uses("clamp", "f32 i8", high=1),
    *uses("matmul", "f32", (2, 2, 3), (2, 3, 4)),
    *uses("concat", "f32 bool", *PAIR, (3, 3), axis=0),
    *uses("slice", "f32", axes=(1,), starts=(1,), ends=(9,), steps=(1,)),
    *uses("pad", "f32", pads=((0, 1), (2, 0))),
    *uses("pad", "f32 i32", pads=((0, 1), (2, 0)), fill=7),
    *uses("tile", "f32", repeats=(2, 1)),
    *uses("reverse", "f32", axes=(1,)),
    *uses("reshape", "f32", shape=(3, -1)),
    *uses("transpose", "f32", perm=(1, 0)),
    *uses("reduce_max reduce_min reduce_sum", "f32 i32", axes=(1,), keepdims=True),
    *uses("reduce_prod", "f32", axes=(0,), keepdims=True),
    *uses("reduce_any", "bool", axes=(1,), keepdims=True),
]


def assert_computes(use, got):
    expected = use.expected()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got, expected, rtol=1e-5 if use.dtype.is_float else 0)
