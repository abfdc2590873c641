"""An ONNX graph under construction, and the random choices that shape it."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.random_graphs.numbers import random_array

DTYPES = {
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f64": np.dtype(np.float64),
    "bool": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "f8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
CODES = {name: helper.np_dtype_to_tensor_dtype(dtype) for name, dtype in DTYPES.items()}
FLOATS = ("f16", "f32", "bf16", "f64")
MOST_ELEMENTS = 300
MOST_RANK = 4


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


def data_position(op_type):
    """Where an op's data is, as against its condition or indices."""
    return int(op_type == "Where")


def format_admits(op_type, opset, dtype):
    schema = onnx.defs.get_schema(op_type, opset)
    spelled = f"tensor({TensorProto.DataType.Name(CODES[dtype]).lower()})"
    return spelled in schema.inputs[data_position(op_type)].types


class Builder:
    def __init__(self, random, dtypes):
        self._random = random
        self.opset = self.pick([21, 17, 23])
        usable = [dtype for dtype in dtypes if format_admits("Cast", self.opset, dtype)]
        # With few dtypes in a graph, its casts form chains and round trips.
        self.palette = [self.pick(usable) for _ in range(self.integer(2, 4))]
        self.generator = np.random.default_rng(self.integer(0, 2**16))
        self.inputs, self.initializers, self.nodes = [], [], []
        #: The tensors that a new op may read.
        self.tensors = []
        self._count = 0

    def integer(self, low, high):
        return self._random.randint(low, high)

    def pick(self, options):
        return self._random.choice(options)

    def one_in(self, count):
        return self.integer(1, count) == count

    def permutation(self, rank):
        return self._random.sample(range(rank), rank)

    def axis(self, rank):
        """Counted from either end."""
        return self.integer(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.permutation(rank)[: self.integer(1, rank)]
        return [axis - rank * self.one_in(3) for axis in chosen]

    def shape(self):
        return tuple(self.pick([2, 3, 1, 4]) for _ in range(self.pick([3, 2, 4, 2, 3, 1, 0])))

    def input(self, dtype, shape):
        self.inputs.append(tensor := Tensor(self._name("x"), dtype, tuple(shape)))
        return tensor

    def constant(self, numbers, dtype="i64"):
        array = np.asarray(numbers).astype(DTYPES[dtype])
        self.initializers.append(numpy_helper.from_array(array, self._name("c")))
        return Tensor(self.initializers[-1].name, dtype, array.shape)

    def random_constant(self, dtype, shape):
        style = self.pick(["whole", "ordinary", "whole", "edges"])
        return self.constant(random_array(self.generator, DTYPES[dtype], shape, style), dtype)

    def recent(self):
        """Mostly the newest tensor, to make chains. Sometimes an older one, to share it."""
        return self.pick(self.tensors) if self.one_in(3) else self.tensors[-1]

    def emit(self, op_type, operands, shape, dtype=None, **attributes):
        return self.emit_many(op_type, operands, [shape], dtype, **attributes)[0]

    def emit_many(self, op_type, operands, shapes, dtype=None, **attributes):
        dtype = dtype or operands[data_position(op_type)].dtype
        results = [Tensor(self._name("v"), dtype, tuple(map(int, shape))) for shape in shapes]
        names = [operand.name if operand else "" for operand in operands]
        outputs = [result.name for result in results]
        self.nodes.append(helper.make_node(op_type, names, outputs, self._name("n"), **attributes))
        self.tensors += results
        return results

    def cast(self, x, dtype, **attributes):
        return self.emit("Cast", [x], x.shape, dtype, to=CODES[dtype], **attributes)

    def as_dtype(self, x, dtype):
        return x if x.dtype == dtype else self.cast(x, dtype)

    def admitted(self, op_type, x, among=DTYPES):
        """`x`, cast if need be to a dtype that ONNX allows the op."""
        allowed = [dtype for dtype in among if format_admits(op_type, self.opset, dtype)]
        if x.dtype in allowed:
            return x
        return self.cast(x, self.pick([d for d in self.palette if d in allowed] or allowed))

    def partner(self, dtype, shape, *, broadcasts=True):
        """A second operand: a tensor of the graph, a constant, an input or a transposed input."""
        if broadcasts and self.one_in(2):
            kept = shape[self.integer(0, len(shape)) :]
            shape = tuple(1 if self.one_in(3) else size for size in kept)
        known = [x for x in self.tensors if x.shape == tuple(shape)]
        source = self.pick(["known", "constant", "transposed", "known", "input"])
        if source == "known" and known:
            return self.as_dtype(self.pick(known), dtype)
        if source == "constant":
            return self.random_constant(dtype, shape)
        stored = self.pick([dtype, *self.palette])
        if (
            source == "input"
            or len(shape) < 2
            or not format_admits("Transpose", self.opset, stored)
        ):
            return self.as_dtype(self.input(stored, shape), dtype)
        perm = self.permutation(len(shape))
        x = self.input(stored, [shape[perm.index(axis)] for axis in range(len(shape))])
        return self.as_dtype(self.emit("Transpose", [x], shape, perm=perm), dtype)

    def model(self, outputs, symbolic_size=None):
        """Every input dimension of `symbolic_size` is given a name in the place of that size."""

        def declared(x, dims):
            return helper.make_tensor_value_info(x.name, CODES[x.dtype], dims)

        graph = helper.make_graph(
            self.nodes,
            "random",
            [declared(x, ["n" if n == symbolic_size else n for n in x.shape]) for x in self.inputs],
            [declared(x, [None] * x.rank if symbolic_size else x.shape) for x in outputs],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def unread(self):
        read = {name for node in self.nodes for name in node.input}
        return [x for x in self.tensors if x.name not in read and x not in self.inputs]

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"
