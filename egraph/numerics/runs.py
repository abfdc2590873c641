"""Running one model so that its run can be compared: with shared draws, and nothing undefined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from egraph.ir import Graph, Node, NotEvaluableError, Program, Role, Value
from egraph.ir.graph import Array
from egraph.numerics.casts import agreed_operands, convert, numpy_dtype
from egraph.numerics.digests import digest
from egraph.numerics.evaluator import Step, evaluate_node, stepping, trace
from egraph.numerics.values import ValueSet

#: An input that is left out takes its default.
Feeds = Mapping[Value, Array]
Arrays: TypeAlias = "Sequence[Array | None]"
#: Sees each node, in bodies too, with its operands and its results, or None if it failed.
Watcher: TypeAlias = "Callable[[Node, Arrays, Arrays | None], None]"


class NodeError(NotEvaluableError):
    """A run stopped at `node`, which is the innermost if it stopped inside a body."""

    def __init__(self, node: Node, cause: NotEvaluableError) -> None:
        super().__init__(f"at {node.name or node.op}: {cause}")
        self.node: Node = cause.node if isinstance(cause, NodeError) else node


class Draw(NamedTuple):
    """What a random node gave the first time that it ran in a trial."""

    node: Node
    #: Its op, attributes and operands.
    distribution: object
    results: Arrays


@dataclass(slots=True)
class Run:
    program: Program
    feeds: Feeds
    #: Random nodes repeat these, then add to them.
    draws: list[Draw]
    #: What an undefined cast gives: zero, or the low or high limit of its dtype.
    filler: str = "zero"
    watcher: Watcher | None = None
    #: A version of the program's main graph, to run in its place.
    graph: Graph | None = None
    #: Runs each node that is not random.
    evaluate: Step = evaluate_node
    #: How many random nodes ran.
    drawn: int = 0
    #: Why the first undefined cast was so.
    undefined: NotEvaluableError | None = None
    #: Why it stopped short, if it did.
    failure: NotEvaluableError | None = None
    _tensors: Iterator[tuple[Value, Array]] | None = field(default=None, init=False)
    _outputs: dict[Value, Any] = field(default_factory=dict, init=False)

    def advance(self, pauses: Callable[[], bool] = lambda: False) -> bool:
        """Goes on until `pauses` says so. False once it has ended or failed."""
        try:
            if self._tensors is None:
                self._outputs = dict.fromkeys(self._main.outputs)
                self._tensors = trace(self._main, self._inputs(), (), self.program)
            with stepping(self._step):
                for value, array in self._tensors:
                    if value in self._outputs:
                        self._outputs[value] = array
                    if pauses():
                        return True
        except NotEvaluableError as error:
            self.failure = error
        return False

    def outputs(self) -> list[Array]:
        self.advance()
        if self.failure:
            raise self.failure
        return [self._outputs[value] for value in self._main.outputs]

    def defined_outputs(self) -> list[Array]:
        """The outputs, if they are the same whatever the undefined casts give.

        Models do compute such casts and then discard them, as T5 does with the logarithm of 0.
        """
        outputs = self.outputs()
        others = (replace(self, filler=filler, drawn=0) for filler in ("low", "high"))
        if self.undefined and any(digest(other.outputs()) != digest(outputs) for other in others):
            raise self.undefined
        return outputs

    def digests(self) -> dict[Value, tuple[tuple[int, ...], bytes]]:
        """The shape and digest of each tensor of the main graph, in the order of the run."""
        with stepping(self._step):
            tensors = trace(self._main, self._inputs(), (), self.program)
            return {v: (x.shape, digest(x)) for v, x in tensors if isinstance(x, np.ndarray)}

    @property
    def _main(self) -> Graph:
        return self.graph or self.program.graphs[0]

    def _inputs(self) -> list[Array]:
        feeds, defaults = self.feeds, self.program.defaults
        return [feeds[v] if v in feeds else defaults[v]() for v in self._main.inputs]

    def _step(self, node: Node, operands: Arrays, program: Program) -> Arrays:
        results = None
        try:
            is_random = node.op.kind.role is Role.RANDOM
            results = (self._draw if is_random else self._compute)(node, operands, program)
        finally:
            if self.watcher:
                self.watcher(node, operands, results)
        return results

    def _compute(self, node: Node, operands: Arrays, program: Program) -> Arrays:
        try:
            return self.evaluate(node, operands, program)
        except NotEvaluableError as error:
            located = NodeError(node, error)
            if (filled := self._filled_cast(node, operands[0] if operands else None)) is None:
                raise located from error
            self.undefined = self.undefined or located
            return [filled]

    def _filled_cast(self, node: Node, array: Array | None) -> Array | None:
        mode = node.attributes.get("mode")
        if node.op.kind.role is not Role.CAST or mode is None or array is None:
            return None
        source, target = node.reads()[0].dtype, node.result.dtype
        if not (source.is_float and target.is_integer):
            return None
        agreed, numbers = agreed_operands(source, target, mode), array.astype(np.float64)
        defined = (numbers >= agreed.least) & (numbers <= agreed.greatest)
        result = convert(np.where(defined, array, np.zeros_like(array)), source, target, mode)
        whole = ValueSet.of(target)
        filler = {"zero": 0, "low": whole.low, "high": whole.high}[self.filler]
        return np.where(defined, result, np.array(filler, numpy_dtype(target)))

    def _draw(self, node: Node, operands: Arrays, program: Program) -> Arrays:
        # RandomNormalLike and its like read only the shape of their operand.
        reads_shape = "like" in node.op.name.lower()
        seen = digest([np.shape(x) if reads_shape else x for x in operands if x is not None])
        distribution = node.op.name, node.fingerprint, seen
        if self.drawn == len(self.draws):
            self.draws.append(Draw(node, distribution, evaluate_node(node, operands, program)))
        first, expected, results = self.draws[self.drawn]
        self.drawn += 1
        if distribution != expected:
            raise NotEvaluableError(
                f"at {node.name or node.op}: it draws from another distribution than "
                f"{first.name or first.op} did, so the two cannot be given the same numbers"
            )
        return [
            convert(array, old.dtype, new.dtype, program.cast_mode)
            if old and new and array is not None
            else None
            for old, new, array in zip(first.results, node.results, results, strict=False)
        ]
