"""The `castopt` command as a user meets it: in this process, or in one of its own."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from egraph.cli import main


def castopt(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["castopt", *map(str, arguments)]),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return subprocess.CompletedProcess(
        arguments, stop.value.code, stdout.getvalue(), stderr.getvalue()
    )


def castopt_process(*arguments, prelude="", stdout=subprocess.PIPE):
    """`prelude` is Python to run first, such as a cap on a resource."""
    script = f"{prelude}\nfrom egraph.cli import main\nmain()"
    # Under a cap on file size, Python could cache bytecode that is cut short.
    command = [sys.executable, "-B", "-P", "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120, check=False
    )


def capped(**limits):
    """A prelude that sets resource limits, named as in `AS=1 << 30`."""
    calls = (f"resource.setrlimit(resource.RLIMIT_{r}, ({n}, {n}))" for r, n in limits.items())
    return "\n".join(["import resource", *calls])


def assert_refused(done, *phrases):
    """Exit 2, and one line on stderr that has every phrase."""
    assert (done.returncode, done.stdout or "") == (2, ""), done.stderr
    assert done.stderr.startswith("castopt: ")
    assert done.stderr.count("\n") == 1, done.stderr
    for phrase in phrases:
        assert phrase in done.stderr, done.stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
