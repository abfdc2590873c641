"""Small graphs on which rules can fire: common ops in pairs, and the patterns that go wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count, product
from pathlib import Path

import numpy as np

from egraph.formats.onnx.builder import GraphBuilder, Tensor

_Step = Callable[[Tensor], Tensor]

_SHAPE = (4, 4, 4)
_SOURCES = ("f64", "f32", "f16", "bf16", "i64", "i32", "i8")
_DTYPES = (*_SOURCES, "bool", "f8e5m2")

_MOVES: Sequence[_Step] = (
    lambda x: x.transpose(1, 2, 0),
    lambda x: x.transpose(0, 2, 1),
    lambda x: x.reshape(2, -1, 4),
    lambda x: x.op("Slice", [1], [3], [1]),
    lambda x: x.op("Gather", [1, 0], axis=2),
    lambda x: x.op("Pad", [0, 1, 0, 0, 0, 2]),
    lambda x: x.op("Tile", [1, 2, 1]),
    lambda x: x.op("Concat", x, axis=0),
    lambda x: x.graph.ops("Split", x, results=2, axis=0, num_outputs=2)[1],
)
_FUNCTIONS: Sequence[_Step] = (
    lambda x: -x,
    lambda x: x + x,
    lambda x: x * 3,
    lambda x: x.op("Abs"),
    lambda x: x.op("Relu"),
    lambda x: x.op("Max", 2),
)


@cache
def sample_models() -> list[object]:
    models: list[object] = [*sorted(Path(__file__).parent.glob("*.mlir"))]
    for outputs in (
        _cast_chains,
        _function_pairs,
        _casts_and_ops,
        _layouts,
        _quantizations,
        _lacking,
    ):
        graph = GraphBuilder()
        models.append(graph.build(**{f"y{n}": y for n, y in enumerate(outputs(graph))}))
    return models


def _inputs(graph: GraphBuilder) -> Callable[..., Tensor]:
    """Makes a new input each time, so that no two patterns meet."""
    names = (f"x{number}" for number in count())
    return lambda dtype, shape=_SHAPE: graph.input(next(names), dtype, shape)


def _cast_chains(graph: GraphBuilder) -> Iterator[Tensor]:
    for source in (*_SOURCES, "bool", "f8e5m2"):
        x = graph.input(source, source, [256])
        firsts = [x.cast(middle) for middle in _DTYPES]
        yield from firsts
        # The same chains on an operand that nothing else reads.
        for middle in _DTYPES:
            first = graph.input(f"{source}>{middle}", source, [256]).cast(middle)
            yield from (first.cast(last) for last in ("f32", "bf16", "i8", "bool", source))


def _function_pairs(graph: GraphBuilder) -> Iterator[Tensor]:
    fresh = _inputs(graph)
    for dtype, first in product(("f16", "i8"), _FUNCTIONS):
        once = first(fresh(dtype))
        yield from (second(once) for second in _FUNCTIONS)


def _casts_and_ops(graph: GraphBuilder) -> Iterator[Tensor]:
    fresh = _inputs(graph)
    for step, (source, result) in product(
        (*_MOVES, *_FUNCTIONS), [("f32", "bf16"), ("f32", "i32")]
    ):
        yield step(fresh(source).cast(result))
        yield step(fresh(source)).cast(result)
    for step in (_MOVES[0], _MOVES[2], *_FUNCTIONS):
        yield step(fresh("bf16").cast("f32")).cast("bf16")
        yield step(fresh("i64")).cast("i8")
    left, right = (fresh("f32").cast("f16") for _ in range(2))
    yield from (left + right, left.op("Concat", right, axis=0))
    yield fresh("f32").cast("f16").op("Shape")
    yield fresh("f32").cast("f16").op("Floor").cast("f32")
    yield fresh("f32").cast("f16").op("IsInf")
    yield fresh("f8e5m2", [256]).cast("f8e5m2")
    yield fresh("f32").cast("bool")
    yield (fresh("f32") + fresh("f32")).cast("f16")
    condition = fresh("bool")
    yield graph.op("Where", condition, fresh("bf16"), fresh("bf16"))
    x = fresh("f32")
    yield graph.op("Where", x.op("Abs").op("Less", 100), x, graph.constant(0, "f32")).cast("i8")


def _layouts(graph: GraphBuilder) -> Iterator[Tensor]:
    fresh = _inputs(graph)
    reductions: Sequence[_Step] = (
        lambda x: x.op("ReduceMax", [1], keepdims=0),
        lambda x: x.op("ReduceMax", [0, 2]),
        lambda x: x.op("ArgMax", axis=2),
        lambda x: x.op("ReduceSum", [0, 1], keepdims=0),
    )
    broadcasts: Sequence[_Step] = (lambda x: x + fresh("f32", [4]), lambda x: x * fresh("f32"))
    for step in (*_MOVES, *reductions, *broadcasts):
        yield step(fresh("f32").transpose(2, 0, 1))
        after = step(fresh("f32"))
        yield after.transpose(*np.roll(range(len(after.shape or ())), 1).tolist())
    yield fresh("f32").transpose(2, 0, 1) + fresh("f32").transpose(2, 0, 1)
    yield fresh("f32").transpose(0, 1, 2)
    yield fresh("f32").op("Unsqueeze", [1]).op("Flatten", axis=3)
    yield fresh("f32").reshape(*_SHAPE)
    yield fresh("f32").reshape(16, 4).reshape(8, 8)
    yield fresh("f32", [2, 1, 3]).transpose(1, 0, 2)
    yield fresh("f32").reshape(16, 4).transpose(1, 0)
    yield fresh("f32").transpose(1, 0, 2).reshape(4, 2, 8).transpose(1, 0, 2)
    for product_op in ("Gemm", "MatMul"):
        left, right = (fresh("f32", [4, 4]).transpose(1, 0) for _ in range(2))
        yield left.op(product_op, right)
    yield fresh("f32").reshape(4, 2, 8).op("Slice", [1], [2], [1])
    yield fresh("f32").op("Abs").reshape(16, 4)
    yield fresh("f32").op("Softmax").reshape(8, 8)
    yield fresh("i32").op("ReduceSum", [0])
    yield fresh("f32").op("ReduceMax", [2])
    # The same moves on operands of another shape.
    yield fresh("f32", [2, 2, 3]).transpose(1, 0, 2)
    yield fresh("f32", [8, 2, 4]).transpose(1, 0, 2).reshape(4, 2, 8).transpose(1, 0, 2)
    yield fresh("f32", [4, 2, 8]).reshape(16, 4).transpose(1, 0)


def _quantizations(graph: GraphBuilder) -> Iterator[Tensor]:
    fresh = _inputs(graph)

    def converter(name: str, scale: float | list[float], **axis: int) -> _Step:
        zero = graph.constant(np.full(np.shape(scale), 3), "i8")
        return lambda x: x.op(name, graph.constant(scale, "f32"), zero, **axis)

    quantize, dequantize = (converter(name, 0.1) for name in ("QuantizeLinear", "DequantizeLinear"))
    by_channel = converter("DequantizeLinear", [0.1, 0.2, 0.3, 0.4], axis=1)
    for move, convert in product(
        (_MOVES[0], _MOVES[2], _MOVES[4], _MOVES[5]), (dequantize, by_channel)
    ):
        yield move(convert(fresh("i8")))
    for move in (_MOVES[0], _MOVES[2], _MOVES[4], _MOVES[5]):
        yield quantize(move(fresh("f32")))
    pads, fill = [0, 1, 0, 0, 0, 2], graph.constant(1.3, "f32")
    yield from (quantize(fresh("f32").op("Pad", pads, fill, mode=m)) for m in ("constant", "edge"))
    yield converter("QuantizeLinear", [0.1, 0.2, 0.3, 0.4], axis=0)(
        fresh("f32").op("Pad", pads, fill)
    )
    yield by_channel(fresh("i8").transpose(1, 2, 0))
    yield by_channel(fresh("i8", [4, 4, 4]).reshape(2, 4, 8))
    yield by_channel(fresh("i8").op("Gather", [1, 0, 3, 2], axis=1))
    yield by_channel(fresh("i8")).op("Gather", [1, 0, 3, 2], axis=1)
    yield quantize(dequantize(fresh("i8")))
    yield dequantize(quantize(fresh("f32")))
    half = graph.constant(0.5, "f32")
    for dtype in ("u8", "i8"):
        yield fresh(dtype).op("DequantizeLinear", half).op("QuantizeLinear", half)
    yield quantize(converter("DequantizeLinear", 0.3)(fresh("i8")))
    yield by_channel(fresh("i8")).reshape(2, 8, 4)
    yield converter("QuantizeLinear", 0.7)(dequantize(fresh("i8")))


def _lacking(graph: GraphBuilder) -> Iterator[Tensor]:
    """Ops that one of the targets has only by way of others."""
    fresh = _inputs(graph)
    for dtype in ("f32", "i32", "i64"):
        yield from (fresh(dtype, [256]).cast("bool"), fresh("bool").cast(dtype))
        yield from (fresh(dtype).op(name) for name in ("Relu", "Neg", "NonZero"))
        yield from (fresh(dtype).op(name, fresh(dtype)) for name in ("Less", "Equal"))
    yield from (fresh(dtype).op("PRelu", fresh(dtype)) for dtype in ("bf16", "u32"))
    yield from (fresh("f64", [256]).cast("bool"), fresh("f64", [256]).op("NonZero"))
    few = fresh("i32").op("Mod", 3)
    yield from (few.op("ArgMax", axis=1), few.op("ArgMin", axis=2, keepdims=0))
    yield fresh("i32").op("GreaterOrEqual", -(2**24) - 1)
    for move in _MOVES:
        yield _MOVES[0](move(fresh("i32")))
    for shape, attributes in (([], {}), ([4], {"axis": 1}), ([4, 2, 4], {"block_size": 2})):
        yield fresh("bf16").op(
            "QuantizeLinear", graph.constant(np.full(shape, 0.3), "bf16"), **attributes
        )
