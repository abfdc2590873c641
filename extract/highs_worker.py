"""The script that runs HiGHS for `extract.highs`. It speaks pickle on its standard streams."""

import os
import pickle
import sys
from math import inf
from queue import SimpleQueue
from threading import Thread
from typing import Any

import highspy
import numpy as np

_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,
    # The defaults stop within 0.01% of the optimum.
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
}


def main() -> None:
    requests: SimpleQueue[dict[str, Any]] = SimpleQueue()
    Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        _solve(**requests.get())


def _listen(requests: SimpleQueue[dict[str, Any]]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        # The parent has gone, so nobody waits for a solve that is under way.
        os._exit(0)


def _report(bound: float, values: Any = None, *, final: bool = False) -> None:
    ones = None if values is None else np.flatnonzero(np.asarray(values) > 0.5).tolist()
    pickle.dump((bound, ones, final), sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _solve(
    costs: list[float],
    starts: list[int],
    columns: list[int],
    weights: list[int],
    lower: list[float],
    upper: list[float],
    known: list[int],
) -> None:
    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    count = len(costs)
    every = np.arange(count, dtype=np.int32)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, every, costs)
    highs.addRows(len(starts), lower, upper, len(columns), starts, columns, weights)
    highs.changeColsIntegrality(count, every, np.ones(count, np.uint8))
    highs.setSolution(count, every, np.isin(every, known).astype(float))
    bound = -inf

    def report_bound(event: Any) -> None:
        nonlocal bound
        if event.data_out.mip_dual_bound > bound:
            bound = event.data_out.mip_dual_bound
            _report(bound)

    highs.cbMipInterrupt += report_bound
    highs.cbMipImprovingSolution += lambda event: _report(bound, event.data_out.mip_solution)
    highs.run()
    if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
        _report(highs.getInfo().mip_dual_bound, highs.getSolution().col_value, final=True)
    else:
        _report(-inf, final=True)


if __name__ == "__main__":
    main()
