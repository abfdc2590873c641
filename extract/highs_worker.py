"""The script that runs HiGHS for `extract.highs`. It speaks pickle on its standard streams."""

import os
import pickle
import sys
from math import inf
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO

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
    requests: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(requests,), daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as reports:
        # Whatever native code prints must not land among the reports.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        while True:
            _solve(reports, *requests.get())


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        # The parent has gone, so nobody waits for a solve that is under way.
        os._exit(0)


def _solve(reports: BinaryIO, program: Any, known: list[int]) -> None:
    def report(bound: float, values: Any = None, *, final: bool = False) -> None:
        ones = None if values is None else np.flatnonzero(np.asarray(values) > 0.5).tolist()
        pickle.dump((bound, ones, final), reports)
        reports.flush()

    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    count = len(program.costs)
    every = np.arange(count, dtype=np.int32)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, every, program.costs)
    matrix = (len(program.columns), program.starts, program.columns, program.weights)
    highs.addRows(len(program.starts), program.lower, program.upper, *matrix)
    highs.changeColsIntegrality(count, every, np.ones(count, np.uint8))
    highs.setSolution(count, every, np.isin(every, known).astype(float))
    bound = -inf

    def report_bound(event: Any) -> None:
        nonlocal bound
        if event.data_out.mip_dual_bound > bound:
            bound = event.data_out.mip_dual_bound
            report(bound)

    highs.cbMipInterrupt += report_bound
    highs.cbMipImprovingSolution += lambda event: report(bound, event.data_out.mip_solution)
    highs.run()
    if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
        report(highs.getInfo().mip_dual_bound, highs.getSolution().col_value, final=True)
    else:
        report(-inf, final=True)


if __name__ == "__main__":
    main()
