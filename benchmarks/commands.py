"""Command lines, as runs to time from the start of their process to its end."""

import os
import shutil
import subprocess
import sysconfig
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .timing import Run, needing

if TYPE_CHECKING:
    from .corpus import Model

#: Stands for the path that a run is given.
OUTPUT = "<output>"


def command(name: str, *arguments: str | Path, exits: tuple[int, ...] = (0,)) -> Run:
    """A program beside this Python comes before one on the PATH."""
    program = shutil.which(name, path=sysconfig.get_path("scripts")) or name
    return needing(program, partial(_run, [program, *map(str, arguments)], exits))


def optimize_command(model: "Model", *options: str) -> Run:
    options += ("--target", model.target) + ("--allow-lossy",) * model.allow_lossy
    return command("castopt", "optimize", model.path, "-o", OUTPUT, *options)


def _run(words: list[str], exits: tuple[int, ...], output: Path) -> None:
    words = [word.replace(OUTPUT, str(output)) for word in words]
    # pip compiles the peers' sources as it installs them. A checkout's are compiled by a first run.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, errors="replace")
    # A Python program that raises exits with 1 too.
    if done.returncode not in exits or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}")
