"""Where a runtime puts each node of a target with a fallback, and what it then has to copy.

The rules are ONNX Runtime's. `step` is the whole of them for one node, and `place` walks a model.
Unless the target has `shapes_on_host`, an op with a kernel always runs on the device, and `HOST`
and `SHAPE` differ only in what is reported.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from egraph.ir import Graph, Node, Role, Value
from egraph.ir.edit import gives_static_sizes, has_effects
from egraph.targets.rows import Verdict
from egraph.targets.target import Target

#: A constant with more elements keeps its reader out of shape arithmetic.
_SMALL = 100
#: Equal constants of up to so many elements are one.
_SHARED = 8


class Home(Enum):
    """Where a value lives."""

    DEVICE = "device"
    #: On the host, as the result of an op that fell back.
    HOST = "host"
    #: On the host, and made there from sizes.
    SHAPE = "shape"
    #: A graph's input, which the runtime puts wherever it is read.
    INPUT = "input"
    #: Put wherever it is read too, once, as the model loads.
    CONSTANT = "constant"


_ON_HOST = (Home.HOST, Home.SHAPE)


class Step(NamedTuple):
    """What the runtime does with one node."""

    #: `DEVICE`; `HOST`, for lack of a kernel; `SHAPE`, on the host as shape arithmetic; or
    #: `CONSTANT`, where it is folded.
    runs: Home
    results: tuple[Home, ...]
    #: The positions of the operands that it reads from the host's memory, wherever they live.
    host_reads: tuple[int, ...] = ()
    #: The positions of the operands that are copied. All readers of a value share one copy.
    to_host: tuple[int, ...] = ()
    to_device: tuple[int, ...] = ()


def step(target: Target, node: Node, homes: Sequence[Home | None]) -> Step:
    """`homes` has one entry for each operand, and None where the operand is None."""
    given = {at: home for at, home in enumerate(homes) if home}
    if _is_folded(target, node, set(given.values())):
        return Step(Home.CONSTANT, (Home.CONSTANT,) * len(node.results))
    host_operands, host_results = target.host_memory(node.op, node.signature)

    def suits_the_host(at: int, value: Value) -> bool:
        if value.dtype.is_float and value.dtype.bits < 32:
            return False
        if given[at] is Home.CONSTANT:
            return _size(value) <= _SMALL
        return given[at] is Home.INPUT or (given[at] is Home.SHAPE and at not in host_operands)

    follows_sizes = target.shapes_on_host and Home.SHAPE in homes
    if not target.has_kernel(node.op, node.signature):
        reads_sizes = node.op.kind.role is Role.SHAPE and Home.DEVICE not in homes
        is_shape = reads_sizes or {*given.values()} - {Home.CONSTANT} == {Home.SHAPE}
        runs = Home.SHAPE if is_shape else Home.HOST
    elif follows_sizes and all(suits_the_host(at, v) for at, v in enumerate(node.operands) if v):
        runs = Home.SHAPE
    else:
        runs = Home.DEVICE
    if runs is Home.DEVICE:
        results = [Home.SHAPE if at in host_results else runs for at in range(len(node.results))]
        host_reads = tuple(at for at in given if at in host_operands)
    else:
        # The runtime follows sizes through an op with no kernel, whatever else that op reads.
        results = [Home.SHAPE if follows_sizes else runs] * len(node.results)
        host_reads = tuple(given)
    to_host = tuple(at for at in host_reads if given[at] is Home.DEVICE)
    to_device = tuple(at for at in given if at not in host_reads and given[at] in _ON_HOST)
    return Step(runs, tuple(results), host_reads, to_host, to_device)


def _is_folded(target: Target, node: Node, homes: set[Home]) -> bool:
    if not (target.folds_constants and target.host):
        return False
    if node.op.kind.name == "shape" and gives_static_sizes(node):
        return True
    if has_effects(node) or (node.op.kind.name == "dequantize" and target.fuses_quantized):
        return False
    return homes <= {Home.CONSTANT} and target.host.judge(node.op, node.signature) is Verdict.LEGAL


class Copy(NamedTuple):
    value: Value
    #: The node that gives the value, or None for a graph's input.
    producer: Node | None
    #: The nodes that read the copy.
    readers: list[Node]


@dataclass
class Placement:
    #: The nodes that the runtime folds, merges or drops have no step.
    steps: dict[Node, Step] = field(default_factory=dict)
    #: Each of these waits for all that the device has queued.
    to_host: list[Copy] = field(default_factory=list)
    to_device: list[Copy] = field(default_factory=list)


def place(graphs: Sequence[Graph], target: Target) -> Placement:
    """Where a model runs. A copy in the body of a loop or a branch counts once."""
    placement = Placement()
    if target.host:
        _place(graphs[0], target, {}, placement)
    return placement


def _place(graph: Graph, target: Target, homes: dict[Value, Home], placement: Placement) -> None:
    """`homes` starts with the captures that are constant. The others are as inputs."""
    producers: dict[Value | None, Node] = {}
    host_readers: dict[Value, list[Node]] = defaultdict(list)
    device_readers: dict[Value, list[Node]] = defaultdict(list)

    def home(value: Value) -> Home:
        return Home.CONSTANT if value.load else homes.get(value, Home.INPUT)

    for node, operands in _as_loaded(graph.nodes, {}, {}):
        taken = step(target, node, [home(value) if value else None for value in operands])
        homes.update((v, h) for v, h in zip(node.results, taken.results, strict=True) if v)
        if taken.runs is Home.CONSTANT:
            continue
        placement.steps[node] = taken
        producers.update(dict.fromkeys(node.results, node))
        for at, value in enumerate(operands):
            if value:
                (host_readers if at in taken.host_reads else device_readers)[value].append(node)
        for body in node.bodies:
            pairs = zip(body.captures, node.captures, strict=True)
            constants = {inner: Home.CONSTANT for inner, v in pairs if home(v) is Home.CONSTANT}
            _place(body, target, constants, placement)
    placement.to_host += [
        Copy(value, producers[value], readers)
        for value, readers in host_readers.items()
        if home(value) is Home.DEVICE
    ]
    placement.to_device += [
        Copy(value, producers.get(value), readers)
        for value, readers in device_readers.items()
        if home(value) in _ON_HOST or (home(value) is Home.INPUT and value in host_readers)
    ]


def _as_loaded(
    nodes: Iterable[Node], same: dict[Value | None, Value | None], seen: dict[Hashable, Node]
) -> Iterator[tuple[Node, list[Value | None]]]:
    """Each node with what it reads, once calls are inlined and idle or repeated nodes are gone."""
    for node in nodes:
        operands = [same.get(value, value) for value in node.operands]
        role = node.op.kind.role
        results: Sequence[Value | None]
        if callee := getattr(node.source, "callee", None):
            new = {value: value and replace(value) for n in callee.nodes for value in n.results}
            new.update(zip(callee.inputs, [*operands, *[None] * len(callee.inputs)], strict=False))
            inlined = [
                replace(
                    n,
                    operands=[new.get(v, v) for v in n.operands],
                    results=[*map(new.get, n.results)],
                )
                for n in callee.nodes
            ]
            yield from _as_loaded(inlined, same, seen)
            results = [
                same.get(new.get(value, value), new.get(value, value)) for value in callee.outputs
            ]
        elif node.op.kind.name == "identity" or (
            role is Role.CAST and node.reads()[0].dtype is node.result.dtype
        ):
            results = operands
        elif has_effects(node) or (twin := seen.setdefault(_key(node, operands), node)) is node:
            yield node, operands
            continue
        else:
            results = twin.results
        same.update(pair for pair in zip(node.results, results, strict=False) if pair[0])


def _key(node: Node, operands: Sequence[Value | None]) -> Hashable:
    reads = [
        (v.shape, v.load().tobytes()) if v and v.load and _size(v) <= _SHARED else v
        for v in operands
    ]
    return node.op, node.signature, node.fingerprint, frozenset(node.attributes.items()), *reads


def _size(constant: Value) -> int:
    return math.prod(constant.static_shape or ())
