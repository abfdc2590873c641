"""The Vela table: Arm's own estimate of cycles and SRAM, before and after castopt."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

import egraph
from egraph import formats, targets
from egraph.formats.tosa import vela
from egraph.formats.tosa.vela import Estimate
from egraph.numerics.casts import numpy_dtype

NPUS = ("ethos-u55", "ethos-u85")


def estimate(path: Path, target: str) -> Estimate | None:
    """Vela's cycles and SRAM for a `.tosa` file, or None if it does not compile."""
    try:
        return vela.estimate(path, targets.load(target).vela)
    except vela.RefusedError:
        return None


def reference_outputs(path: Path) -> list[bytes]:
    """What the TOSA reference model gives on random integers."""
    text = subprocess.check_output(["tosa-translate", "--deserialize", path], text=True)
    header = next(line for line in text.splitlines() if "func.func" in line)
    names = re.findall(r'tosa\.tensor_name = "(.*?)"', header)
    inputs, random = formats.read(path).graphs[0].inputs, np.random.default_rng(0)
    files = [f"{number}.npy" for number in range(len(names))]
    with TemporaryDirectory() as folder:
        for value, file in zip(inputs, files, strict=False):
            dtype = numpy_dtype(value.dtype)
            np.save(
                Path(folder, file), random.integers(-128, 128, value.static_shape).astype(dtype)
            )
        command = ["tosa_reference_model", "--tosa_file", str(path.resolve())]
        command += ["--flatbuffer_dir", folder, "--output_dir", folder]
        for side, part in (("ifm", slice(len(inputs))), ("ofm", slice(len(inputs), None))):
            command += [f"--{side}_name", ",".join(names[part])]
            command += [f"--{side}_file", ",".join(files[part])]
        subprocess.run(command, check=True, capture_output=True)
        return [np.load(Path(folder, file)).tobytes() for file in files[len(inputs) :]]


@dataclass(frozen=True)
class Compiled:
    model: str
    target: str
    before: Estimate | None
    after: Estimate | None
    #: By the fitted costs alone.
    unconfirmed: Estimate | None
    same_bits: bool


def compare(model: Path) -> Iterator[Compiled]:
    expected = reference_outputs(model)
    with TemporaryDirectory() as folder:
        ours, unconfirmed = Path(folder, "ours.tosa"), Path(folder, "unconfirmed.tosa")
        for name in NPUS:
            egraph.optimize(model, name).save(ours)
            egraph.optimize(model, name, cost=name).save(unconfirmed)
            before, after, alone = (estimate(path, name) for path in (model, ours, unconfirmed))
            same_bits = reference_outputs(ours) == expected
            yield Compiled(model.stem, name, before, after, alone, same_bits)


def table(rows: Sequence[Compiled]) -> str:
    """A table for each NPU. A gain is the input's cycles over the result's."""
    return "\n\n".join(_table([row for row in rows if row.target == name]) for name in NPUS)


def _table(rows: Sequence[Compiled]) -> str:
    def gain(before: Estimate | None, after: Estimate | None) -> float | None:
        return before.cycles / after.cycles if before and after else None

    lines: list[list[object]] = [
        [
            row.model,
            *(f"{each.cycles:,}" if each else "refused" for each in (row.before, row.after)),
            gain(row.before, row.after),
            *(each and f"{each.sram_bytes:,}" for each in (row.before, row.after)),
            "same" if row.same_bits else "differ",
            gain(row.before, row.unconfirmed),
            row.unconfirmed and f"{row.unconfirmed.sram_bytes:,}",
        ]
        for row in rows
    ]
    confirmed, alone = (
        geometric_mean([*filter(None, (gain(row.before, after(row)) for row in rows))] or [1])
        for after in (attrgetter("after"), attrgetter("unconfirmed"))
    )
    lines.append(["geometric mean", "", "", confirmed, "", "", "", alone, ""])
    headers = [rows[0].target, "Cycles", "After", "Gain", "SRAM bytes", "After", "Bits"]
    headers += ["Gain by costs alone", "SRAM by costs alone"]
    cells = [[f"{x:.2f}" if isinstance(x, float) else x or "" for x in line] for line in lines]
    return tabulate(cells, headers, "github", disable_numparse=True)
