"""The time that each feature takes, through the command line and through Python."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import egraph

from . import tools
from .commands import OUTPUT, command, optimize_command
from .corpus import Model
from .timing import Job, Run, Timing, take_turns

#: An exit code of 1 is a verdict on the model, and takes as long to reach.
_VERDICTS = (0, 1)


@dataclass
class FeatureTime:
    model: str
    #: `command` or `Python`.
    through: str
    feature: str
    timing: Timing


def times(model: Model, runs: int) -> Iterator[FeatureTime]:
    with TemporaryDirectory() as scratch:
        optimized, serialized = Path(scratch, model.name), Path(scratch, "egraph.json")
        result = tools.optimized(model, optimized)
        serialized.write_text(result.space.to_json(), "utf-8")
        del result
        for through, features in _features(model, optimized, serialized).items():
            # A command is always cold, but a function's first call would pay for its imports.
            jobs = [
                Job(
                    run,
                    Path(scratch, through, name, model.name),
                    run if through == "Python" else None,
                )
                for name, run in features.items()
            ]
            for name, timing in zip(features, take_turns(jobs, runs), strict=True):
                yield FeatureTime(model.name, through, name, timing)


def _features(model: Model, optimized: Path, serialized: Path) -> dict[str, dict[str, Run]]:
    source, target = model.path, model.target
    commands = {
        "optimize": optimize_command(model),
        "with report": optimize_command(model, "--report", f"{OUTPUT}.html"),
        "check": command("castopt", "check", source, "--target", target, exits=_VERDICTS),
        "verify": command("castopt", "verify", source, optimized, exits=_VERDICTS),
        "extract": command("castopt", "extract", serialized),
    }
    if model.format == ".mlir":
        commands["lower-casts"] = command("castopt", "lower-casts", optimized, "-o", OUTPUT)
    functions: dict[str, Run] = {
        "optimize": partial(_optimize, model, False),
        "with report": partial(_optimize, model, True),
        "check": partial(_check, model),
        "verify": partial(_verify, source, optimized),
        "extract": partial(_extract, serialized),
    }
    return {"command": commands, "Python": functions}


def _optimize(model: Model, with_report: bool, output: Path) -> None:
    result = tools.optimized(model, output)
    if with_report:
        result.report(f"{output}.html")


def _check(model: Model, _: Path) -> None:
    egraph.check(model.path, model.target)


def _verify(before: Path, after: Path, _: Path) -> None:
    egraph.verify(before, after)


def _extract(serialized: Path, _: Path) -> None:
    from egraph import extract

    extract.solve(extract.from_json(serialized.read_bytes()).problem)
