"""What Arm's Vela compiler makes of a `.tosa` file. It is run as a command."""

import csv
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

#: The commands that it takes to compile a model, and their packages.
TOOLS = {"vela": "ethos-u-vela", "tosa-translate": "tosa-tools"}


@dataclass(frozen=True, order=True)
class Estimate:
    """Vela's own figures for one inference."""

    cycles: int
    sram_bytes: int

    def is_within(self, other: "Estimate") -> bool:
        return self.cycles <= other.cycles and self.sram_bytes <= other.sram_bytes


@dataclass(frozen=True)
class Estimates:
    """What Vela says of a model before and after castopt."""

    #: None if it does not compile, or Vela was not run.
    before: Estimate | None = None
    after: Estimate | None = None
    #: How many kinds of change were left out as it showed no gain, or as it was not asked.
    rejected: int = 0
    untried: int = 0
    #: One of the `TOOLS` that is not on the PATH.
    missing: str = ""
    #: Why it compiles not even the input, once that is legal.
    refusal: str = ""

    def notes(self) -> Iterator[str]:
        if self.refusal:
            yield f"Not confirmed, as Vela cannot compile the input: {self.refusal.rstrip('.')}."
        if self.rejected:
            yield f"Kinds of change left out, as Vela showed no gain: {self.rejected}."
        if self.untried and self.missing:
            yield (
                f"Changes that may save cycles were left out, as {self.missing} is not on the PATH "
                f"to confirm them. Install it with `pipx install {TOOLS[self.missing]}`."
            )


class RefusedError(Exception):
    """Vela does not compile the model. Holds the end of what it printed."""


def estimate(path: Path, options: Sequence[str], timeout: float | None = None) -> Estimate:
    (totals,) = report("summary", path, options, timeout)
    kibibytes = float(totals["sram_memory_used"])
    return Estimate(round(float(totals["cycles_total"])), round(kibibytes * 1024))


def report(
    name: str, path: Path, options: Sequence[str], timeout: float | None = None
) -> list[dict[str, str]]:
    """The rows of `summary`, or of `per-layer`, which needs `--verbose-performance`."""
    with TemporaryDirectory() as folder:
        command = ["vela", str(path), *options, "--output-format", "raw", "--output-dir", folder]
        done = subprocess.run(command, capture_output=True, timeout=timeout)
        table = next(Path(folder).glob(f"*_{name}*.csv"), None)
        if done.returncode or not table:
            lines = (done.stdout + done.stderr).decode(errors="replace").splitlines()
            causes = [line.strip() for line in lines if line and not line.startswith("Warning")]
            raise RefusedError(" ".join(causes[-2:]) or f"it ended with status {done.returncode}")
        return list(csv.DictReader(table.read_text("utf-8").splitlines()))
