"""What `verify` found, as an object, as text and as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    """From best to worst."""

    SAME_BITS = "same bits"
    WITHIN_TOLERANCE = "within tolerance"
    NOT_VERIFIED = "not verified"
    DIFFERENT = "different"
    #: The target's runtime does not load the second model, or fails where the first model ran.
    FAILED = "failed"

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


@dataclass(frozen=True, slots=True)
class OutputReport:
    """How one output compared, in the trial where it did worst."""

    name: str
    outcome: Outcome
    #: Infinite where only one side is NaN or infinite, or where the shapes differ.
    largest_error: float = 0.0
    #: The element with the largest error, or why there is none to show.
    detail: str = ""
    trial: str = ""
    #: The first tensor on the way to this output that both models name, and whose values differ.
    parts_at: str | None = None
    #: The L2 norm of the error over that of the first model's output, at its worst in any trial.
    relative_error: float = 0.0

    def __str__(self) -> str:
        line = f"{self.name}: {self.outcome}"
        if self.outcome is Outcome.SAME_BITS:
            return line
        if self.outcome is Outcome.NOT_VERIFIED:
            return f"{line}: {self.detail}"
        line += f", largest error {self.largest_error:.3g}, relative {self.relative_error:.3g}"
        line += f"\n  on {self.trial}: {self.detail}"
        return f"{line}\n  the two first part at {self.parts_at}" if self.parts_at else line


@dataclass(frozen=True, slots=True)
class Measurement:
    """What one model costs on the runtime, or why that is not known."""

    #: The median of the runs.
    latency_seconds: float | None = None
    #: Of a process that loads and runs only this model.
    peak_memory_bytes: int | None = None
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class Runs:
    """Both models on a target's real runtime."""

    name: str
    version: str
    #: Where the first model's outputs came from: `runtime`, or else castopt's `evaluator`.
    reference: str
    #: The trial that was timed.
    trial: str
    before: Measurement
    after: Measurement

    def table(self, outputs: Sequence[OutputReport]) -> str:
        old, new = self.before, self.after
        rows = [
            ["", "before", "after", ""],
            ["latency, ms", *_cells(old.latency_seconds, new.latency_seconds, 1e-3)],
            ["peak memory, MB", *_cells(old.peak_memory_bytes, new.peak_memory_bytes, 1e6)],
        ]
        if compared := [each for each in outputs if each.outcome is not Outcome.NOT_VERIFIED]:
            largest = max(report.largest_error for report in compared)
            relative = max(report.relative_error for report in compared)
            rows.append(["largest error", "", f"{largest:.3g}", ""])
            rows.append(["relative error", "", f"{relative:.3g}", ""])
        lines = ["  {:<15} {:>10} {:>10} {:>7}".format(*row).rstrip() for row in rows]
        return "\n".join([f"On {self.name} ({self.version}), timed on {self.trial}:", *lines])


@dataclass(frozen=True, slots=True)
class Verification:
    """True only if the two models were compared and agreed."""

    outcome: Outcome
    outputs: Sequence[OutputReport] = ()
    #: What kept the comparison from being complete, if anything did.
    reason: str | None = None
    #: How many sets of inputs both models ran on.
    trials: int = 0
    #: How many were dropped, because the first model is undefined on them.
    dropped_trials: int = 0
    #: The dimensions that were given no size, with the size that they took.
    guessed_sizes: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    #: None unless a target was named.
    runtime: Runs | None = None

    @property
    def passed(self) -> bool:
        return self.outcome in (Outcome.SAME_BITS, Outcome.WITHIN_TOLERANCE)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [*map(str, self.outputs)]
        if self.runtime and not (self.runtime.before.failure and self.runtime.after.failure):
            lines.append(self.runtime.table(self.outputs))
        lines += self.notes
        if self.guessed_sizes:
            lines.append(f"Sizes: {format_sizes(self.guessed_sizes)}. Set others with --dim.")
        if self.dropped_trials and self.trials:
            lines.append(f"Trials dropped as undefined in the first model: {self.dropped_trials}.")
        verdict = self.outcome.capitalize()
        if self.reason:
            lines.append(f"{verdict}: {self.reason}")
        else:
            lines.append(f"{verdict}, over {self.trials} trial{'s' * (self.trials != 1)}.")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """The same facts, for `json.dumps`. JSON has no infinity, so that error is None."""
        facts = asdict(self)
        for output in facts["outputs"]:
            output.update({key: None for key, fact in output.items() if fact == math.inf})
        return {"passed": self.passed, **facts}


def _cells(before: float | None, after: float | None, unit: float) -> list[str]:
    """Both amounts and their ratio."""
    amounts = [amount and amount / unit for amount in (before, after)]
    cells = [(f"{x:,.0f}" if x >= 100 else f"{x:.3g}") if x else "-" for x in amounts]
    return [*cells, f"{after / before:.2f}x" if before and after else ""]


def format_sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
