"""Running one model so that its run can be compared: with shared draws, and nothing undefined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from egraph.ir import Node, NotEvaluableError, Program, Role, Value
from egraph.numerics.casts import agreed_operands, convert, numpy_dtype
from egraph.numerics.evaluator import evaluate_graph, evaluate_node, stepping, trace
from egraph.numerics.values import ValueSet
from egraph.verification.comparison import digest

if TYPE_CHECKING:
    from egraph.ir.graph import Array

    Arrays = Sequence[Array | None]
    #: Sees each node, in bodies too, with its operands and its results, or None if it failed.
    Watcher = Callable[[Node, Arrays, Arrays | None], None]


class NodeError(NotEvaluableError):
    """A run stopped at `node`, which is the innermost if it stopped inside a body."""

    def __init__(self, node: Node, cause: NotEvaluableError) -> None:
        super().__init__(f"at {node.name or node.op}: {cause}")
        self.node: Node = cause.node if isinstance(cause, NodeError) else node


@dataclass(frozen=True, slots=True)
class Draw:
    """What a random node gave the first time that it ran in a trial."""

    node: Node
    operands: bytes
    results: Arrays


def run(program: Program, inputs: Sequence[Array], draws: list[Draw]) -> tuple[list[Array], int]:
    """The outputs, and how many random nodes ran. These repeat `draws`, then add to them.

    Models do compute undefined casts and then discard them, as T5 does with the logarithm of 0.
    Such a run counts if the outputs are the same whatever those casts give.
    """
    first, *others = (_Stepper(draws, filler) for filler in ("zero", "low", "high"))
    outputs = first.outputs(program, inputs)
    if first.undefined and any(
        digest(other.outputs(program, inputs)) != digest(outputs) for other in others
    ):
        raise first.undefined
    return outputs, first.drawn


def watch(program: Program, inputs: Sequence[Array], watcher: Watcher) -> None:
    """Run once, whatever undefined casts give."""
    stepper = _Stepper([], "zero")

    def step(node: Node, operands: Arrays, program: Program) -> Arrays:
        results = None
        try:
            results = stepper(node, operands, program)
        finally:
            watcher(node, operands, results)
        return results

    with stepping(step):
        evaluate_graph(program.graphs[0], inputs, (), program)


def digests(
    program: Program, inputs: Sequence[Array], draws: list[Draw]
) -> list[tuple[Value, tuple[int, ...], bytes]]:
    """Each tensor of the main graph in the order of a run, with its shape and digest."""
    with stepping(_Stepper(draws, "zero")):
        return [
            (value, array.shape, digest(array))
            for value, array in trace(program.graphs[0], inputs, (), program)
            if isinstance(array, np.ndarray)
        ]


class _Stepper:
    def __init__(self, draws: list[Draw], filler: str) -> None:
        self._draws = draws
        self.drawn = 0
        self._filler = filler
        #: Why the first undefined cast was so.
        self.undefined: NotEvaluableError | None = None

    def outputs(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        with stepping(self):
            return evaluate_graph(program.graphs[0], inputs, (), program)

    def __call__(self, node: Node, operands: Arrays, program: Program) -> Arrays:
        if node.op.kind.role is Role.RANDOM:
            return self._draw(node, operands, program)
        try:
            return evaluate_node(node, operands, program)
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
        filler = {"zero": 0, "low": whole.low, "high": whole.high}[self._filler]
        return np.where(defined, result, np.array(filler, numpy_dtype(target)))

    def _draw(self, node: Node, operands: Arrays, program: Program) -> Arrays:
        # RandomNormalLike and its like read only the shape of their operand.
        reads_shape = "like" in node.op.name.lower()
        seen = digest([np.shape(x) if reads_shape else x for x in operands if x is not None])
        if self.drawn == len(self._draws):
            self._draws.append(Draw(node, seen, evaluate_node(node, operands, program)))
        draw = self._draws[self.drawn]
        self.drawn += 1
        first = draw.node
        if (first.op.name, first.fingerprint, draw.operands) != (
            node.op.name,
            node.fingerprint,
            seen,
        ):
            raise NotEvaluableError(
                f"at {node.name or node.op}: it draws from another distribution than "
                f"{first.name or first.op} did, so the two cannot be given the same numbers"
            )
        return [
            convert(array, old.dtype, new.dtype, program.cast_mode)
            if old and new and array is not None
            else None
            for old, new, array in zip(first.results, node.results, draw.results, strict=False)
        ]
