"""Leaves out the tests whose oracle is not installed. `.ci/run` installs them all."""

import os
import shutil
from importlib.util import find_spec

import pytest

_NEEDS = {
    "torch": ["formats/torch/*", "test_ascend.py", "test_executorch.py"],
    "mlir-opt-22": [
        "benchmarks/test_oracles.py",
        "benchmarks/test_compare.py",
        "formats/tosa/*",
        "targets/test_tosa_validator.py",
    ],
}
_INSTALLED = {"torch": find_spec("torch"), "mlir-opt-22": shutil.which("mlir-opt-22")}
_MISSING = [oracle for oracle in _NEEDS if not _INSTALLED[oracle]]

collect_ignore_glob = [pattern for oracle in _MISSING for pattern in _NEEDS[oracle]]


def pytest_configure():
    if _MISSING and os.environ.get("CASTOPT_REQUIRE_ORACLES"):
        raise pytest.UsageError(f"these oracles are not installed: {', '.join(_MISSING)}")


def pytest_terminal_summary(terminalreporter):
    for oracle in _MISSING:
        terminalreporter.write_line(f"Left out, as {oracle} is missing: {' '.join(_NEEDS[oracle])}")
