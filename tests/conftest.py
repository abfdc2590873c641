"""What all tests share. Those whose oracle is not installed are left out."""

import os
import shutil
import signal
import zipfile
from importlib.util import find_spec

import pytest
from hatchling.builders.wheel import WheelBuilder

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
#: The time-out of a slow test. `pyproject.toml` has that of the others.
_SLOW_SECONDS = 6 * 3600

collect_ignore_glob = [pattern for oracle in _MISSING for pattern in _NEEDS[oracle]]


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and so would each process of a test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if _MISSING and os.environ.get("CASTOPT_REQUIRE_ORACLES"):
        raise pytest.UsageError(f"these oracles are not installed: {', '.join(_MISSING)}")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(_SLOW_SECONDS))


def pytest_terminal_summary(terminalreporter):
    for oracle in _MISSING:
        terminalreporter.write_line(f"Left out, as {oracle} is missing: {' '.join(_NEEDS[oracle])}")


@pytest.fixture(scope="session")
def installed(tmp_path_factory, pytestconfig):
    """The folder that the wheel was unpacked into."""
    folder = tmp_path_factory.mktemp("site")
    builder = WheelBuilder(str(pytestconfig.rootpath))
    (wheel,) = builder.build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "packages")
    return folder / "packages"
