"""Choosing the sizes that the user left open, so that the model runs and no tensor is empty.

Shapes that inference could not find hide empty tensors, so the model is run to find them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from egraph.ir import Node, Value
from egraph.numerics.runs import Arrays
from egraph.verification.flow import downstream, is_filter
from egraph.verification.pairing import Pairing
from egraph.verification.result import format_sizes
from egraph.verification.trials import Trials

#: Small sizes are quick. Most vision transformers run on only one of 224, 256 and 384.
_SIZES = (16, 32, 64, 128, 224, 256, 384, 512, 1024, 2048, 4096, 8192, 16384)
#: The size of any dimension, and that of a batch. Some exports run on no batch but 1.
_GUESSES = ((8, 1), (8, 8), *((size, 1) for size in _SIZES))
#: Growth stops before inputs of this many elements, and after a run that computed this many.
_MOST_INPUTS, _MOST_WORK = 2**24, 2**26
#: A model may be undefined on one kind of random values, whatever their sizes.
_ATTEMPTS = 3


class Sizing(NamedTuple):
    trials: Trials
    #: Why a pass on these trials would prove nothing.
    objection: str | None = None
    note: str | None = None


@dataclass(slots=True)
class _Probe:
    """What the first model did on one guess."""

    trials: Trials
    ran: bool = False
    #: Values that were empty though no operand was, in the order of the run.
    emptied: list[Value] = field(default_factory=list)
    #: Values that were not empty, and those of a node that these sizes made fail.
    filled: set[Value] = field(default_factory=set)
    #: The elements of every tensor that can grow with the guess.
    work: int = 0

    def watch(self, node: Node, operands: Arrays, results: Arrays | None) -> None:
        if results is None:
            self.filled.update(filter(None, node.results))
            return
        reads = zip(node.operands, operands, strict=False)
        inherits = any(v and not v.load and _size(x) == 0 for v, x in reads)
        for value, array in zip(node.results, results, strict=False):
            if value is None or 0 in (value.shape or ()):
                continue
            if size := _size(array):
                self.filled.add(value)
                self.work += size if value.static_shape is None else 0
            elif size == 0 and not inherits and not is_filter(node):
                self.emptied.append(value)


def choose_sizes(pairing: Pairing, trials_at: Callable[[int, int], Trials]) -> Sizing:
    """The least guess that runs, and fills each tensor that any guess fills."""
    first = trials_at(*_GUESSES[0])
    if not first.guessed:
        return Sizing(first)
    filtered = downstream(pairing.before, is_filter)
    probes = []
    for probe in _probes(pairing, trials_at):
        excused = probe.filled | filtered
        probe.emptied = [value for value in probe.emptied if value not in excused]
        if probe.ran and not probe.emptied:
            return Sizing(probe.trials)
        probes.append(probe)

    largest = format_sizes(probes[-1].trials.guessed)
    fillable = set().union(*(probe.filled for probe in probes))
    candidates = [probe for probe in probes if probe.ran] or probes[:1]
    for probe in candidates:
        if not fillable.isdisjoint(probe.emptied):
            continue
        if not probe.ran:
            return Sizing(probe.trials, note=f"Larger sizes were tried too, up to {largest}.")
        note = f"Tensor {probe.emptied[0].name} was empty at every size, up to {largest}."
        return Sizing(probe.trials, note=note)
    name = next(value.name for value in candidates[0].emptied if value in fillable)
    return Sizing(
        candidates[0].trials,
        f"these sizes leave tensor {name} empty, and no guess that fills it lets "
        f"{pairing.before_label} run. Give its real sizes with --dim or --inputs.",
    )


def _probes(pairing: Pairing, trials_at: Callable[[int, int], Trials]) -> Iterator[_Probe]:
    tried: list[dict[str, int]] = []
    for guess in _GUESSES:
        trials = trials_at(*guess)
        if trials.guessed in tried:
            continue
        if tried and sum(map(math.prod, trials.shapes.values())) > _MOST_INPUTS:
            return
        tried.append(trials.guessed)
        for trial in islice(trials(edge_values=False), _ATTEMPTS):
            probe = _Probe(trials)
            probe.ran = pairing.probe(trial, probe.watch)
            if probe.ran:
                break
        yield probe
        if probe.work > _MOST_WORK and guess[1] == 1:
            return


def _size(array: object) -> int | None:
    return array.size if isinstance(array, np.ndarray) else None
