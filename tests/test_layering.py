"""Which packages may import which, and what the quick commands may load."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

from tests.robustness.command import castopt_process

ROOT = Path(__file__).parents[1]
PACKAGES = {"egraph", "extract", "rules"}


def imports_of(package):
    """The top-level names that its modules import, inside functions too."""
    names = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize("package", ["extract", "rules"])
def test_the_package_stands_alone(package):
    assert imports_of(package) & {*PACKAGES, "benchmarks", "tests"} <= {package}


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [group for name, group in project["optional-dependencies"].items() if name != "test"]
    requirements = [text for group in (project["dependencies"], *extras) for text in group]
    declared = {re.match(r"[\w-]+", text)[0].lower().replace("-", "_") for text in requirements}
    # onnx brings protobuf, and only ExecuTorch itself calls the module that imports it.
    implied = {"executorch", "google"}
    imported = set().union(*map(imports_of, PACKAGES))
    assert imported - PACKAGES - sys.stdlib_module_names - declared - implied == set()


@pytest.mark.parametrize("arguments", [["--help"], ["optimize", "--help"], ["targets"]])
def test_a_quick_command_imports_nothing_heavy(arguments):
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = castopt_process(*arguments, prelude=prelude)
    loaded = set(done.stderr.split())
    assert (done.returncode, "typer" in loaded) == (0, True)
    assert not loaded & {"egglog", "highspy", "numpy", "onnx", "onnxruntime", "torch"}
