"""How long the stages may take, how long each took, and which one is running."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from egraph.errors import InputError

#: Seconds for saturation and extraction together, unless the caller says otherwise.
DEFAULT_TIME_LIMIT = 60.0


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector finds nothing here, and adds up to 40% once PyTorch is loaded."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def checked_time_limit(seconds: float) -> float:
    if not seconds > 0:
        raise InputError(f"the time limit must be more than 0 seconds, not {seconds}.")
    return seconds


@dataclass
class Stages:
    #: Called with the name of each stage as it starts.
    progress: Callable[[str], None] | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        if self.progress:
            self.progress(stage)
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start

    def branch(self) -> "Stages":
        """A copy, to which one extraction adds its own stages."""
        return Stages(self.progress, dict(self.seconds))
