"""egglog 13 starts a thread as it is imported. A fork lacks it, and would wait for ever."""

import os
import sys

from egraph.errors import CastoptError

_inherited: list[bool] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.append("egglog.bindings" in sys.modules))


def egglog_would_hang() -> bool:
    if not any(_inherited):
        return False
    from importlib.metadata import version

    return version("egglog").startswith("13.")


def refuse_to_hang() -> None:
    if egglog_would_hang():
        raise CastoptError(
            "egglog 13 cannot run in a fork of a process that has imported it. Start the workers "
            'with `multiprocessing.get_context("spawn")`, or use `egraph.sweep`, or install '
            "egglog 14, which needs Python 3.12."
        )
