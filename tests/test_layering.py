"""Which packages may import which, and what the quick commands may load."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

from tests.robustness.command import castopt_process

ROOT = Path(__file__).parents[1]
PACKAGES = ("egraph", "extract", "rules")
#: The parts of `egraph`. Each imports only from those before it.
LAYERS = [
    *("errors", "files", "stages", "extract", "ir", "numerics", "formats", "targets", "rules"),
    *(
        "passes",
        "saturation",
        "costs",
        "precision",
        "selection",
        "extractors",
        "pipeline",
        "report",
        "api",
    ),
    *("lang", "verification", "soundness", "experiments", "executorch", "benchmarks", "cli"),
]


def modules_imported(path):
    """Inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(package):
    paths = (ROOT / package).rglob("*.py")
    return {name.partition(".")[0] for path in paths for name in modules_imported(path)}


def layers_used_by(layer):
    paths = [*ROOT.glob(f"egraph/{layer}.py"), *ROOT.glob(f"egraph/{layer}/**/*.py")]
    paths += [path for path in ROOT.glob(f"{layer}/*.py") if path.name != "__main__.py"]
    names = (name for path in paths for name in modules_imported(path))
    return {name.split(".")[1] for name in names if name.startswith("egraph.")} & {*LAYERS}


def test_every_part_has_a_layer():
    parts = {path.stem for path in (ROOT / "egraph").iterdir() if path.suffix in ("", ".py")}
    assert {part for part in parts if not part.startswith("_")} == {*LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    assert layers_used_by(layer) <= {*LAYERS[: LAYERS.index(layer) + 1]}


def test_no_rule_knows_a_target_or_a_format():
    assert layers_used_by("rules") == {"errors", "ir", "numerics"}


def test_extraction_knows_no_tensors():
    assert not layers_used_by("extract")


@pytest.mark.parametrize("package", [*PACKAGES, "benchmarks"])
def test_nothing_imports_a_name_that_a_users_file_could_hide(package):
    assert not imports_of(package) & {"benchmarks", "extract", "rules", "tests"}


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [group for name, group in project["optional-dependencies"].items() if name != "test"]
    requirements = [text for group in (project["dependencies"], *extras) for text in group]
    declared = {re.match(r"[\w-]+", text)[0].lower().replace("-", "_") for text in requirements}
    # onnx brings protobuf, and only ExecuTorch itself calls the module that imports it.
    implied = {"executorch", "google"}
    imported = set().union(*map(imports_of, PACKAGES))
    assert imported - {*PACKAGES} - sys.stdlib_module_names - declared - implied == set()


@pytest.mark.parametrize("arguments", [["--help"], ["optimize", "--help"], ["targets"]])
def test_a_quick_command_imports_nothing_heavy(arguments):
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = castopt_process(*arguments, prelude=prelude)
    loaded = set(done.stderr.split())
    assert (done.returncode, "typer" in loaded) == (0, True)
    assert not loaded & {"egglog", "highspy", "numpy", "onnx", "onnxruntime", "torch"}
