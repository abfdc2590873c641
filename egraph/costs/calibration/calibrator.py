"""Measuring every probe in every dtype that the runtime has a kernel for."""

import platform
from collections.abc import Callable, Iterable, Iterator
from statistics import median

import numpy as np

from egraph import formats, targets
from egraph.costs import file as cost_file
from egraph.costs.calibration.fit import fit_prices, rounded
from egraph.costs.calibration.probes import Probe, probes
from egraph.costs.calibration.timing import fastest_run, model_of
from egraph.costs.models import ENode
from egraph.costs.pricing import ENodeBuilder
from egraph.costs.table import HELD_PRICE, CostRow, CostTable
from egraph.errors import InputError
from egraph.files import PathLike, check_writable
from egraph.formats.onnx.runtime_import import import_runtime
from egraph.ir import DType
from egraph.ir.sizes import Sizes
from egraph.targets import Target, Verdict

#: Each timing is repeated seconds apart, so that a burst of other work spoils only one.
PASSES = 3
MAX_THREADS = 1024

_MICROSECONDS = 1e6
#: No op is faster, whatever noise makes of a difference between two timings.
_SHORTEST = 0.01
#: A small op is copied until the copies do this much work, to outweigh the call to the runtime.
_WORK_A_RUN = 1 << 18
_MAX_COPIES = 24


class _Kernel:
    """One op in one dtype, and the fastest run so far of each of its uses."""

    def __init__(self, probe: Probe, dtype: DType, nodes: list[ENode]) -> None:
        self.probe, self.dtype, self.nodes = probe, dtype, nodes
        work = np.array([node.bytes + node.flops + 1 for node in nodes])
        self._copies = np.clip(_WORK_A_RUN // work, 1, _MAX_COPIES)
        self._seconds = np.full(len(nodes), np.inf)

    def measure(self, threads: int) -> None:
        for at, use in enumerate(self.probe.uses):
            model, feeds = model_of(self.probe, use, self.dtype, self._copies[at])
            seconds = fastest_run(model, feeds, threads, optimized=self.probe.needs_optimizer)
            self._seconds[at] = min(self._seconds[at], seconds)

    def prices(self, idle_seconds: float) -> dict[str, float]:
        times = _MICROSECONDS * (self._seconds - idle_seconds) / self._copies
        return fit_prices(self.nodes, times.clip(_SHORTEST).tolist(), self.probe.prices)


def calibrate(
    output: PathLike | None = None,
    *,
    threads: int = 1,
    progress: Callable[[str], None] | None = None,
) -> CostTable:
    """Measure ops and casts on ONNX Runtime's CPU provider, for a cost model in microseconds.

    Args:
        output: A TOML file to write the table to, for `cost=` and `--cost`.
        threads: How many threads one op may use. Give the number that you deploy with.
        progress: Called with what is being measured.
    """
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}.")
    if output is not None:
        check_writable(output)
    table = measure(probes(), threads, progress)
    if output is not None:
        cost_file.write(table, output)
    return table


def measure(
    chosen: Iterable[Probe], threads: int, progress: Callable[[str], None] | None = None
) -> CostTable:
    target = targets.load("onnxruntime-cpu")
    kernels = [kernel for probe in chosen for kernel in _kernels(probe, target)]
    first = kernels[0]
    idle, idle_seconds = model_of(first.probe, first.probe.uses[0], first.dtype, copies=0), np.inf
    for number in range(1, PASSES + 1):
        idle_seconds = min(idle_seconds, fastest_run(*idle, threads, optimized=False))
        for kernel in kernels:
            if progress:
                progress(f"pass {number} of {PASSES}: {kernel.probe.op} in {kernel.dtype}")
            kernel.measure(threads)
    description = (
        f"Microseconds on ONNX Runtime {import_runtime().__version__}, CPU provider, "
        f"{platform.machine()}, {threads} thread{'s' * (threads > 1)}."
    )
    return _table([(kernel, kernel.prices(idle_seconds)) for kernel in kernels], description)


def _kernels(probe: Probe, target: Target) -> Iterator[_Kernel]:
    for dtype in probe.dtypes:
        nodes = []
        for use in probe.uses:
            program = formats.read(model_of(probe, use, dtype, copies=1)[0])
            graphs = program.graphs
            node, view = next(ENodeBuilder(target, Sizes(graphs)).nodes(graphs))
            is_legal = target.judge(node.op, node.signature) is Verdict.LEGAL
            if program.repairs or not (is_legal and node.op.admits(node.signature)):
                break
            nodes.append(view)
        else:
            yield _Kernel(probe, dtype, nodes)


def _table(priced: list[tuple[_Kernel, dict[str, float]]], description: str) -> CostTable:
    """An op that was not measured has the median cost for an op, and for a byte of a large one."""
    per_byte, rows, seen = [], [], set()
    for kernel, prices in priced:
        probe = kernel.probe
        largest = max(kernel.nodes, key=lambda node: node.bytes)
        per_byte.append(CostTable(prices)(largest) / max(largest.bytes, 1))
        dtypes = (kernel.dtype.label,) if probe.to or probe.op in seen else ()
        seen.add(probe.op)
        # A price that was left out would come from an earlier row, or from the table.
        complete = dict.fromkeys(("per_op", "per_byte", *probe.prices), 0.0) | prices
        to = (probe.to.label,) if probe.to else ()
        rows.append(CostRow(complete, probe.stands_for, dtypes, to))
    per_op = median(prices["per_op"] for _, prices in priced)
    defaults = {"per_op": rounded(per_op), "per_byte": rounded(median(per_byte))}
    defaults[HELD_PRICE] = defaults["per_byte"]
    return CostTable(defaults, tuple(rows), description)
