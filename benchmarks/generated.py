"""Seeded bf16 ONNX graphs of any size, in the shapes that are hard for an extractor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 32
DENSE_BLOCK_LAYERS = 24


class Builder:
    """Adds ops on bf16 matrices of `WIDTH` rows and columns."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def op(self, name: str, *operands: str, **attributes: Any) -> str:
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, operands, [result], result, **attributes))
        return result

    def weight(self, rows: int) -> str:
        values = self.random.normal(scale=0.5 / rows**0.5, size=(rows, WIDTH))
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(ml_dtypes.bfloat16), name))
        return name

    def layer(self, *inputs: str) -> str:
        """Differs from one call to the next, so that a tool gains little from repetition."""
        x = self.op("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        x = self.op("MatMul", x, self.weight(WIDTH * len(inputs)))
        for _ in range(self.random.integers(3)):
            if self.random.random() < 0.5:
                x = self.op("Transpose", x, perm=[1, 0])
            else:
                x = self.op("Mul", x, self.op("Tanh", x))
        return self.op("Tanh", x)

    def model(self, output: str, width: int = WIDTH) -> onnx.ModelProto:
        x, y = (
            helper.make_tensor_value_info(name, TensorProto.BFLOAT16, [WIDTH, width])
            for name in ("x", output)
        )
        graph = helper.make_graph(self.nodes, "generated", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def residual(graph: Builder, ops: int) -> str:
    x = "x"
    while len(graph.nodes) < ops:
        x = graph.op("Tanh", graph.op("Add", x, graph.layer(graph.layer(x))))
    return x


def unet(graph: Builder, ops: int) -> str:
    skips = ["x"]
    while len(graph.nodes) < ops * 0.44:
        skips.append(graph.layer(skips[-1]))
    x = skips.pop()
    while skips:
        x = graph.layer(x, skips.pop())
    return x


def densenet(graph: Builder, ops: int) -> str:
    block = ["x"]
    while len(graph.nodes) < ops:
        x = graph.layer(*block)
        block = [*block, x] if len(block) < DENSE_BLOCK_LAYERS else [x]
    return block[-1]


def wide_concat(graph: Builder, ops: int) -> str:
    branches = []
    while len(graph.nodes) < ops:
        branches.append(graph.layer("x"))
    return graph.layer(*branches)


def cast_chain(graph: Builder, ops: int) -> str:
    """Exact round trips with transposes inside them, and now and then an op that ends the run."""
    x = "x"
    while len(graph.nodes) < ops:
        for _ in range(graph.random.integers(1, 20)):
            wide = graph.random.choice([TensorProto.FLOAT, TensorProto.DOUBLE])
            x = graph.op("Transpose", graph.op("Cast", x, to=int(wide)), perm=[1, 0])
            x = graph.op("Cast", x, to=TensorProto.BFLOAT16)
        x = graph.op("Tanh", x)
    return x


FAMILIES: dict[str, Callable[[Builder, int], str]] = {
    family.__name__: family for family in (residual, unet, densenet, wide_concat, cast_chain)
}


def write_graph(family: str, ops: int, folder: Path) -> Path:
    graph = Builder()
    path = folder / f"{family}_{ops}.onnx"
    onnx.save(graph.model(FAMILIES[family](graph, ops)), path)
    return path


def write_heavy_model(size: int, folder: Path, width: int = 4096) -> Path:
    """A chain of matrix products with over `size` bytes of external weights."""
    graph, x = Builder(), "x"
    path = folder / f"weights_{size // 10**6}MB.onnx"
    data = path.with_suffix(".data")
    values = (graph.random.normal(size=(width, width)) / width**0.5).astype(ml_dtypes.bfloat16)
    with data.open("wb") as file:
        while file.tell() <= size:
            layer = len(graph.weights)
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.BFLOAT16, dims=[width] * 2)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(np.roll(values, layer).tobytes())
            graph.weights.append(weight)
            x = graph.op("Tanh", graph.op("MatMul", x, weight.name))
    onnx.save(graph.model(x, width), path)
    return path
