"""The wheel, built and then run from another folder."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("benchmarks", "egraph", "extract", "rules")
MODEL = ROOT / "examples" / "models" / "resnet_bf16.onnx"


def files_in(folder):
    paths = (path for package in PACKAGES for path in (folder / package).rglob("*"))
    return {
        p.relative_to(folder) for p in paths if p.is_file() and p.suffix not in (".pyc", ".pyi")
    }


def python(installed, folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(installed)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_wheel_has_the_packages_whole_and_nothing_else(installed):
    inside = {path if path.parts[0] == "egraph" else "egraph" / path for path in files_in(ROOT)}
    assert files_in(installed) == inside | {Path("extract/__init__.py")}
    assert {p.name for p in installed.iterdir() if p.suffix != ".dist-info"} == {
        "egraph",
        "extract",
    }


def test_the_command_runs_beside_a_users_rules_and_extract(installed, tmp_path):
    for name in ("rules.py", "extract.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module ran')")
    (entry_points,) = installed.glob("*.dist-info/entry_points.txt")
    assert "castopt = egraph.cli:main" in entry_points.read_text()
    # A launcher has its own folder on the import path, and not the working directory.
    launcher = installed.parent / "castopt"
    launcher.write_text("import egraph.cli\nprint(egraph.__file__)\negraph.cli.main()")
    options = ["-o", "out.onnx", "--target", "onnxruntime-cpu", "--report", "page.html"]
    done = python(installed, tmp_path, launcher, "optimize", MODEL, *options)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(str(installed))


SCRIPT = """
{first}
import egraph
from egraph.lang import Tensor, equality, op
import extract, rules

def twice(x: Tensor):
    yield equality("double-negation", op("neg", op("neg", x)), x)

assert egraph.optimize({model!r}, "onnxruntime-cpu", rules=[twice]).changed
assert (rules.MINE, extract.MINE) == (1, 1)
"""


@pytest.mark.parametrize("first", ["", "import extract, rules"])
def test_the_api_runs_beside_a_users_rules_and_extract(installed, tmp_path, first):
    for name in ("rules.py", "extract.py"):
        (tmp_path / name).write_text("MINE = 1")
    (tmp_path / "main.py").write_text(SCRIPT.format(first=first, model=str(MODEL)))
    done = python(installed, tmp_path, "main.py")
    assert (done.returncode, done.stderr) == (0, "")


def test_extract_is_one_package_under_both_its_names(installed, tmp_path):
    code = "import extract, egraph.extract as ours; assert extract is ours; print(ours.__file__)"
    assert python(installed, tmp_path, "-c", code).stdout.startswith(str(installed))


def test_the_command_prints_its_version(installed, tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    done = python(installed, tmp_path, "-c", "import egraph.cli; egraph.cli.main()", "--version")
    assert done.stdout == f"castopt {declared}\n"
