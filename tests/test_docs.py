"""The manual's snippets and commands, the docstrings' examples and the example scripts all run."""

import doctest
import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from egraph.rules import FAMILIES
from egraph.rules.language import rules_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a model of the reader's, or the executorch package.
NOT_RUN = {"pytorch.md"}


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [found[1] for line in lines if (found := re.match(r"(?:.*/bin/)?(castopt .*)", line))]


def pages_with(parts):
    chosen = [page for page in PAGES if parts(page) and page.name not in NOT_RUN]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pages_with(lambda page: blocks(page, "python"))
def test_python_snippets(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(blocks(page, "python")), "utf-8")
    runpy.run_path(str(script))


@pages_with(commands)
def test_commands(page):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in commands(page):
        done = subprocess.run(
            command, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        # `check` is shown on models that a target cannot run.
        allowed = (0, 1) if command.startswith("castopt check") else (0,)
        assert done.returncode in allowed, f"{command}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_scripts_run_on_the_wheel_outside_the_checkout(script, installed, tmp_path):
    copy = shutil.copytree(script.parent, tmp_path / "copy") / script.name
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, copy], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for package in ("egraph", "extract")
        for path in sorted((ROOT / package).rglob("*.py"))
        if ">>> " in path.read_text("utf-8")
    ],
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed


def test_every_rule_is_listed():
    page = (ROOT / "docs" / "rules.md").read_text("utf-8")
    names = [rule.name for family in FAMILIES.values() for rule in rules_of(family)]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_every_link_leads_somewhere():
    links = [
        page.parent / target
        for page in (*PAGES, ROOT / "CONTRIBUTING.md")
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert [link for link in links if not link.exists()] == []
