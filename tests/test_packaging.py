"""The wheel, built and then run from another folder."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
PACKAGES = ("egraph", "extract", "rules")
MODEL = ROOT / "examples" / "models" / "resnet_bf16.onnx"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that the wheel was unpacked into."""
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "packages")
    return folder / "packages"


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
    shipped = files_in(installed)
    inside = {Path("egraph", path) for path in files_in(ROOT) if path.parts[0] == "extract"}
    outside = {path for path in files_in(ROOT) if path.parts[0] != "extract"}
    assert shipped == inside | outside | {Path("extract/__init__.py")}
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == {*PACKAGES}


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


def test_a_folder_of_data_is_no_clash(installed, tmp_path):
    (tmp_path / "extract").mkdir()
    assert python(installed, tmp_path, "-c", "from egraph import ENode").returncode == 0
