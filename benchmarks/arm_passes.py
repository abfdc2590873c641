"""ExecuTorch's Arm pipeline with castopt's layout pass, and with its own alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .compare import Row
from .timing import Job, needing, take_turns

#: Each is a function of `benchmarks.programs`, and the dtype to give it.
CASES = [("layout", "int16"), ("layout", "int32"), ("encoder", "float32")]
_GROUPS = {"castopt": "ours", "executorch": "peers"}


def compare(scratch: Path, runs: int) -> Iterator[Row]:
    for function, dtype in CASES:
        name, jobs = f"{function}_{dtype}", []
        for tool, group in _GROUPS.items():
            lower = partial(_lower, function, dtype, group == "ours")
            run, judged = (needing("executorch", partial(lower, judge)) for judge in (False, True))
            jobs.append(Job(run, scratch / name / tool / "unused", warm_up=judged))
        for (tool, group), timing in zip(_GROUPS.items(), take_turns(jobs, runs), strict=True):
            yield Row(name, tool, group, timing=timing)


def _lower(function: str, dtype: str, ours: bool, judge: bool, _: Path) -> dict[str, Any]:
    import torch

    from . import arm_backend, programs

    model, example = getattr(programs, function)(dtype)
    lowered = arm_backend.lower(torch.export.export(model, (example,)), ours=ours)
    if not judge:
        return {}
    (actual, casts), expected = arm_backend.run_lowered(lowered, example), model(example)
    return {"casts": casts, "difference": (actual.double() - expected.double()).abs().max().item()}
