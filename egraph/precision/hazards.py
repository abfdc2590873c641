"""The values that must stay in f32, each with the reason why."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from math import prod
from typing import NamedTuple

from egraph.ir import DType, Graph, Node, Role, Trait, Value, walk
from egraph.ir.catalogue import ELEMENT_ATTRIBUTES
from egraph.ir.sizes import Sizes
from egraph.numerics.values import ValueSet
from egraph.precision.ranges import Range, largest, smallest_normal
from egraph.precision.webs import Web

#: The kinds whose result turns on the last bits of a large operand, or jumps.
_SENSITIVE = ("floor", "ceil", "round", "sin", "cos", "mod", "fmod", "floor_div", "range")
_AVERAGES = ("reduce_mean", "avg_pool")
#: A tensor keeps its precision if its peak is this far above the subnormals.
_ABOVE_SUBNORMAL = 16
#: From which position on a kind only adds its operands.
_ADDENDS = {"add": 0, "sub": 0, "gemm": 2, "conv": 2, "normalize": 2}


class Cause(StrEnum):
    """Why a value stays in f32."""

    RANGE = "range"
    UNDERFLOW = "underflow"
    SQUARES = "squares"
    SENSITIVE = "sensitive"
    UNSEEN = "unseen"
    KEPT = "kept"
    HOST = "host"
    KERNEL = "kernel"
    FUSED = "fused"
    ERROR = "error"
    COST = "cost"


class Hazard(NamedTuple):
    cause: Cause
    text: str


_SQUARES = Hazard(Cause.SQUARES, "a sum of squares needs twice the range")


def structural_hazards(graph: Graph, dtype: DType) -> Iterator[tuple[Value, Hazard]]:
    """What samples may not show: inputs that are longer, emptier or larger than theirs."""
    for each in walk([graph]):
        producers = {value: node for node in each.nodes for value in node.results}
        yield from ((value, Hazard(Cause.KEPT, "--keep names it")) for value in each.kept)
        for node in each.nodes:
            hazard = _of_results(node, producers, dtype)
            yield from ((value, hazard) for value in node.results if value and hazard)
            if dtype is DType.F16 and (square := _summed_square(node, producers)):
                yield square, _SQUARES
        yield from _sensitive(each.nodes)


def _of_results(node: Node, producers: Mapping[Value | None, Node], dtype: DType) -> Hazard | None:
    kind, reads = node.op.kind, node.reads()
    is_sum = kind.name.startswith("reduce_") and kind.role is Role.ARITHMETIC
    is_norm = is_sum and ("nonstandard" in node.attributes or _summed_square(node, producers))
    if is_norm and dtype is DType.F16:
        return _SQUARES
    source = reads[0].dtype if kind.role is Role.CAST else dtype
    if source.is_integer and not ValueSet.of(source).fits(dtype):
        return Hazard(Cause.SENSITIVE, f"it holds integers, of which {dtype} has too few")
    if kind.name in ("range", "dequantize"):
        return Hazard(Cause.SENSITIVE, f"{node.op.name} gives it on a grid that {dtype} lacks")
    numbers = [node.attributes.get(name, 0) for name in ELEMENT_ATTRIBUTES]
    if kind.name in ("add", "maximum", "clamp"):
        numbers += [v.load().item() for v in reads if v.load and set(v.shape or ()) <= {1}]
    if tiny := [number for number in numbers if 0 < abs(number) < smallest_normal(dtype)]:
        return Hazard(Cause.UNDERFLOW, f"{tiny[0]:.3g} keeps it from zero, and is subnormal")
    return None


def _summed_square(node: Node, producers: Mapping[Value | None, Node]) -> Value | None:
    if node.op.kind.name not in ("reduce_sum", *_AVERAGES):
        return None
    producer = producers.get(operand := node.reads()[0])
    kind = producer and producer.op.kind.name
    is_square = producer and (kind == "pow" or (kind == "mul" and len({*producer.reads()}) == 1))
    return operand if is_square else None


def _sensitive(nodes: Sequence[Node]) -> Iterator[tuple[Value, Hazard]]:
    """What decides an index, an angle or a size, back to the last sum of products."""
    found: dict[Value, Hazard] = {}
    for node in reversed(nodes):
        kind, op = node.op.kind, node.op
        floats = [(at, v) for at, v in enumerate(node.operands) if v and v.dtype is DType.F32]
        if not floats or kind.role in (Role.SHAPE, Role.OPAQUE, Role.FIXED):
            continue
        own = Hazard(Cause.SENSITIVE, f"{op.name} turns on its last bits")
        later = next((found[value] for value in node.results if value in found), None)
        is_outer_product = kind.name == "matmul" and (
            "nonstandard" in node.attributes or (floats[0][1].likely_shape or ())[-1:] == (1,)
        )
        if Trait.CONTRACTION in kind.traits and not is_outer_product:
            later = None
        is_to_integer = kind.role is Role.CAST and node.result.dtype.is_integer
        for at, value in floats:
            is_setting = not op.operand_variable(at) or (kind.name, at) == ("pow", 1)
            if is_to_integer or is_setting or kind.name in _SENSITIVE:
                found[value] = own
            elif later:
                found.setdefault(value, later)
    return iter(found.items())


def range_hazards(
    graph: Graph, ranges: Mapping[Value, Range], dtype: DType, sizes: Sizes
) -> Iterator[tuple[Value, Hazard]]:
    """The values that come too near an end of the dtype's range."""
    for value, (peak, least, headroom) in ranges.items():
        if peak * headroom > largest(dtype):
            yield value, Hazard(Cause.RANGE, f"it reaches {peak:.3g}")
        elif least / headroom < smallest_normal(dtype):
            yield value, Hazard(Cause.UNDERFLOW, f"it falls to {least:.3g}, where its error grows")
    for node in (node for each in walk([graph]) for node in each.nodes):
        may_sum_narrow = node.attributes.get("accumulator") is not DType.F32
        if node.op.kind.name in _AVERAGES and may_sum_narrow and (seen := ranges.get(node.result)):
            read, written = (prod(sizes.of(v.likely_shape)) for v in (node.reads()[0], node.result))
            if (total := seen.peak * read / (written or 1)) * seen.headroom > largest(dtype):
                yield node.result, Hazard(Cause.RANGE, f"its sum reaches {total:.3g}")


def smallness_hazard(
    peak: float, readers: Sequence[tuple[Node, int]], dtype: DType
) -> Hazard | None:
    """For a tensor that is small throughout. A small addend loses nothing that the sum keeps."""
    if peak >= smallest_normal(dtype) * _ABOVE_SUBNORMAL:
        return None
    if all(at >= _ADDENDS.get(node.op.kind.name, at + 1) for node, at in readers):
        return None
    return Hazard(Cause.UNDERFLOW, f"it stays below {peak:.3g}, near the subnormals")


def zero_hazards(web: Web) -> Iterator[tuple[Value, Hazard]]:
    """For a tensor that is zero or empty on all samples. A cache or a state is so at first."""
    sums = [node.result for node, _ in web.readers if node.op.kind.name in ("add", "sub")]
    if sums or any(node.op.kind.role is not Role.CAST for node in web.producers):
        yield web.values[0], Hazard(Cause.UNSEEN, "no sample makes it other than zero")
    hazard = Hazard(Cause.UNSEEN, f"no sample shows what {web.values[0].name!r} adds to it")
    yield from ((value, hazard) for value in sums)
