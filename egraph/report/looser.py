"""The same model optimized at each later numerics level, to see what stays there."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from egraph.errors import NoLegalProgramError
from egraph.passes.levels import Numerics
from egraph.pipeline import saturate_levels, select
from egraph.selection.saturated import Selection
from egraph.stages import Stages

_LEVELS = list(Numerics)
#: For each saturation and each extraction.
_SECONDS = 10


def looser_levels(level: Numerics) -> list[Numerics]:
    """Those after it that drop roundings."""
    return [each for each in _LEVELS[_LEVELS.index(level) + 1 :] if each.drops_roundings]


def looser_results(result: Selection) -> Iterator[Selection]:
    space, target = result.space, result.target
    levels = looser_levels(result.numerics)
    if result.numerics is Numerics.RUNTIME and space.prepared.support.leaves_widened_ops:
        levels.insert(0, Numerics.EXACT)
    # Another level would not have the roundings that `precision` chose.
    for level in () if result.precision else levels:
        options, deadline = replace(space.options, numerics=level), time.monotonic() + _SECONDS
        with suppress(NoLegalProgramError):
            looser = next(saturate_levels(space.program, [target], options, Stages(), deadline))
            yield select(looser, target, result.cost_model, Stages(), _SECONDS, None)
