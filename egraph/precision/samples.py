"""Runs on the user's sample inputs: the range of each value, and the error of a rounded graph."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from egraph.errors import InputError
from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Role, Value, walk
from egraph.ir.edit import in_dtypes
from egraph.ir.graph import Array
from egraph.ir.size_expressions import Bounds
from egraph.ir.sizes import require_within
from egraph.numerics.arrays import in_row_order
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import Step, evaluate_node
from egraph.numerics.given import read_given
from egraph.numerics.runs import Draw, Run
from egraph.numerics.variants import HALF_FLOATS, half_floats
from egraph.precision.ranges import Range, divisors, largest
from egraph.precision.request import Batch
from egraph.precision.retyping import signature_in_f32

#: A number this large in an output stands for infinity, and would hide all other error.
_MASKED = 2.0**100


def feeds_of(program: Program, graph: Graph, batch: Batch) -> dict[Value, Array]:
    feeds = read_given(batch, graph.inputs)[0]
    for value in graph.inputs:
        if value not in feeds and value not in program.defaults:
            raise InputError(
                f"{_label(batch)} has no array for the input {value.name!r}. "
                "Ranges come from real inputs only, so give them all."
            )
    return feeds


def sizes_in(
    program: Program, batches: Sequence[Batch], bounds: Mapping[str, Bounds]
) -> dict[str, int]:
    """The largest size of each open dimension of the inputs."""
    sizes: dict[str, int] = {}
    for batch in batches:
        for value, array in feeds_of(program, program.graphs[0], batch).items():
            for dim, size in zip(value.shape or (), array.shape, strict=False):
                if isinstance(dim, str):
                    require_within(_label(batch), dim, size, bounds)
                    sizes[dim] = max(size, sizes.get(dim, 0))
    return sizes


class Measurement(NamedTuple):
    #: The relative L2 error of the worst output on the worst batch. An overflow makes it infinite.
    error: float
    batch: int
    #: The first value that overflowed, if any did.
    overflow: str | None = None


class Calibration:
    """One run of the wide graph on each batch. Its outputs wait on disk."""

    def __init__(
        self,
        program: Program,
        graph: Graph,
        batches: Sequence[Batch],
        progress: Callable[[str], None],
    ) -> None:
        self._program, self._batches, self._progress = program, batches, progress
        self._folder = TemporaryDirectory(prefix="castopt-")
        self._divisors = divisors(graph)
        self._inputs = {v for each in walk([graph]) for v in (*each.inputs, *each.captures)}
        #: For each batch, the random nodes in the order of their draws.
        self._drawing: list[list[Node]] = []
        #: Of each f32 value that is no constant, and that some batch reached.
        self.ranges: dict[Value, Range] = {}
        for number, batch in enumerate(batches):
            progress(f"calibrate on batch {number + 1} of {len(batches)}")
            draws: list[Draw] = []
            try:
                outputs = self._run(graph, batch, draws, self._observing)
            except NotEvaluableError as error:
                raise InputError(f"{_label(batch)}: the model fails on it, {error}") from error
            with self._file(number).open("wb") as file:
                pickle.dump((outputs, [draw[1:] for draw in draws]), file, protocol=5)
            self._drawing.append([draw.node for draw in draws])

    def measure(self, graph: Graph, stage: str = "measure", only: int | None = None) -> Measurement:
        """Run a version of the graph, in which each f16 and bf16 result is really rounded."""
        measurements = []
        for number in range(len(self._batches)) if only is None else [only]:
            self._progress(stage if only is not None else f"{stage} on batch {number + 1}")
            with self._file(number).open("rb") as file:
                expected, draws = pickle.load(file)
            pairs = zip(self._drawing[number], draws, strict=True)
            draws = [Draw(node, *draw) for node, draw in pairs]
            try:
                outputs = self._run(graph, self._batches[number], draws, _rounding)
            except _Overflow as overflow:
                return Measurement(math.inf, number, str(overflow))
            except NotEvaluableError:
                return Measurement(math.inf, number)
            measurements.append(Measurement(relative_error(outputs, expected), number))
        return max(measurements)

    def _file(self, number: int) -> Path:
        return Path(self._folder.name, str(number))

    def _run(self, graph: Graph, batch: Batch, draws: list[Draw], evaluate: Step) -> list[Array]:
        feeds = feeds_of(self._program, graph, batch)
        return Run(self._program, feeds, draws, graph=graph, evaluate=evaluate).outputs()

    def _observing(
        self, node: Node, operands: Sequence[Array | None], program: Program
    ) -> Sequence[Array | None]:
        results = evaluate_node(node, operands, program)
        given = zip((*node.operands, *node.captures), operands, strict=True)
        for value, array in (
            *(pair for pair in given if pair[0] in self._inputs),
            *zip(node.results, results, strict=False),
        ):
            if value and value.dtype is DType.F32 and array is not None:
                seen = Range.of(array, with_least=value in self._divisors)
                self.ranges[value] = seen | self.ranges.get(value, seen)
        return results


class _Overflow(Exception):
    """Names a value that its dtype cannot hold."""


def _rounding(
    node: Node, operands: Sequence[Array | None], program: Program
) -> Sequence[Array | None]:
    """Runs a narrow op in f32, so that an overflow shows before its result is rounded."""
    is_narrow = node.op.kind.role is not Role.LAYOUT and half_floats(node.results)
    if not (is_narrow and (signature := signature_in_f32(node))):
        return evaluate_node(node, operands, program)
    wide = in_dtypes(node, signature)
    results = evaluate_node(wide, list(map(_as, operands, wide.operands)), program)
    pairs = zip(node.results, results, strict=False)
    for value, array in ((v, x) for v, x in pairs if v and x is not None):
        if value.dtype in HALF_FLOATS and Range.of(array).peak > largest(value.dtype):
            raise _Overflow(value.name)
    return list(map(_as, results, node.results))


def _as(array: Array | None, value: Value | None) -> Array | None:
    if array is None or value is None or not value.dtype.is_float:
        return array
    return in_row_order(array, numpy_dtype(value.dtype))


def relative_error(outputs: Any, expected: Any) -> float:
    """Of the worst output. For integers and strings it is the share that differs."""
    if isinstance(expected, dict):
        outputs, expected = np.array([*outputs.values()]), np.array([*expected.values()])
    if isinstance(expected, list):
        is_whole = len(outputs) == len(expected)
        return max(map(relative_error, outputs, expected), default=0.0) if is_whole else math.inf
    found, wanted = np.asarray(outputs), np.asarray(expected)
    if found.shape != wanted.shape:
        return math.inf
    if wanted.dtype.kind not in "fV":
        return np.count_nonzero(found != wanted) / (wanted.size or 1)
    found, wanted = (x.astype(np.float64).ravel() for x in (found, wanted))
    if not (is_number := np.abs(wanted) < _MASKED).all():
        if (np.abs(found[~is_number]) < _MASKED).any():
            return math.inf
        found, wanted = found[is_number], wanted[is_number]
    distance, length = (float(np.linalg.norm(x)) for x in (found - wanted, wanted))
    return distance and (distance / length if length and distance < math.inf else math.inf)


def _label(batch: Batch) -> str:
    return "a batch of inputs" if isinstance(batch, Mapping) else str(batch)
