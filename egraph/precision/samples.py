"""Runs on the user's sample inputs: the range of each value, and the error of a rounded graph."""

from __future__ import annotations

import math
import os
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import repeat
from tempfile import TemporaryFile
from threading import Event, Lock
from typing import NamedTuple, TypeVar

from egraph.errors import InputError
from egraph.ir import DType, Graph, Node, NotEvaluableError, Program, Value, walk
from egraph.ir.graph import Array
from egraph.ir.size_expressions import Bounds
from egraph.ir.sizes import require_within
from egraph.numerics.evaluator import Step, evaluate_node
from egraph.numerics.given import read_given
from egraph.numerics.runs import Draw, Run
from egraph.precision.ranges import Range, divisors
from egraph.precision.request import Batch
from egraph.precision.rounding import NarrowOverflowError, Rounding, relative_error

T = TypeVar("T")

#: Each holds the tensors of one batch.
_MOST_THREADS = 4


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
        self._file, self._offsets = TemporaryFile(), list[int]()  # noqa: SIM115  It lives as long.
        weakref.finalize(self, self._file.close)
        self._file_lock = Lock()
        self._divisors = divisors(graph)
        self._inputs = {v for each in walk([graph]) for v in (*each.inputs, *each.captures)}
        #: For each batch, the random nodes in the order of their draws.
        self._drawing: list[list[Node]] = []
        #: Of each f32 value that is no constant, and that some batch reached.
        self.ranges: dict[Value, Range] = {}
        stages = {n: f"calibrate on batch {n + 1} of {len(batches)}" for n in range(len(batches))}
        for outputs, draws, ranges in self._on_each(stages, partial(self._observed, graph)):
            self._offsets.append(self._file.tell())
            pickle.dump((outputs, [draw[1:] for draw in draws]), self._file, protocol=5)
            self._drawing.append([draw.node for draw in draws])
            self.ranges |= {v: seen | self.ranges.get(v, seen) for v, seen in ranges.items()}

    def measure(
        self, graph: Graph, stage: str, *, only: int | None = None, narrow_sums: bool = False
    ) -> Measurement:
        """Run a version of the graph, in which each f16 and bf16 result is really rounded."""
        stages = {n: f"{stage} on batch {n + 1}" for n in range(len(self._batches))}
        measured = partial(self._measured, graph, narrow_sums)
        measurements = []
        for each in self._on_each(stages if only is None else {only: stage}, measured):
            if each.error == math.inf:
                return each
            measurements.append(each)
        return max(measurements)

    def _on_each(self, stages: Mapping[int, str], run: Callable[[int, Event], T]) -> Iterator[T]:
        """Runs these batches side by side. Threads within an op would change its last bits."""
        stop = Event()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            try:
                results = pool.map(run, stages, repeat(stop))
                for stage in stages.values():
                    self._progress(stage)
                    yield next(results)
            finally:
                stop.set()

    def _observed(
        self, graph: Graph, number: int, stop: Event
    ) -> tuple[list[Array], list[Draw], dict[Value, Range]]:
        ranges: dict[Value, Range] = {}
        draws: list[Draw] = []
        try:
            outputs = self._run(graph, number, draws, partial(self._observing, ranges), stop)
        except NotEvaluableError as error:
            label = _label(self._batches[number])
            raise InputError(f"{label}: the model fails on it, {error}") from error
        return outputs, draws, ranges

    def _measured(self, graph: Graph, narrow_sums: bool, number: int, stop: Event) -> Measurement:
        with self._file_lock:
            self._file.seek(self._offsets[number])
            expected, draws = pickle.load(self._file)
        draws = [Draw(node, *draw) for node, draw in zip(self._drawing[number], draws, strict=True)]
        try:
            outputs = self._run(graph, number, draws, Rounding(narrow_sums), stop)
        except NarrowOverflowError as overflow:
            return Measurement(math.inf, number, str(overflow))
        except NotEvaluableError:
            return Measurement(math.inf, number)
        return Measurement(relative_error(outputs, expected), number)

    def _run(
        self, graph: Graph, number: int, draws: list[Draw], evaluate: Step, stop: Event
    ) -> list[Array]:
        feeds = feeds_of(self._program, graph, self._batches[number])
        run = Run(self._program, feeds, draws, graph=graph, evaluate=evaluate)
        if run.advance(stop.is_set):
            raise CancelledError
        return run.outputs()

    def _observing(
        self,
        ranges: dict[Value, Range],
        node: Node,
        operands: Sequence[Array | None],
        program: Program,
    ) -> Sequence[Array | None]:
        results = evaluate_node(node, operands, program)
        given = zip((*node.operands, *node.captures), operands, strict=True)
        for value, array in (
            *(pair for pair in given if pair[0] in self._inputs),
            *zip(node.results, results, strict=False),
        ):
            if value and value.dtype is DType.F32 and array is not None:
                seen = Range.of(array, with_least=value in self._divisors)
                ranges[value] = seen | ranges.get(value, seen)
        return results


def _label(batch: Batch) -> str:
    return "a batch of inputs" if isinstance(batch, Mapping) else str(batch)
