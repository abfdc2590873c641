"""What the installed ONNX Runtime can run on its CPU provider.

The runtime is asked in a subprocess, because some builds crash when asked, and its table is
cached. Where there is none or it cannot be asked, the snapshot beside this file stands in.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypedDict

from platformdirs import user_cache_path

from egraph.errors import InputError
from egraph.files import replacing
from egraph.ir import DType

SNAPSHOT = Path(__file__).with_name("runtime_snapshot.json")
_PROBE = Path(__file__).with_name("runtime_probe.py")
_PROBE_SECONDS = 120

#: Each type variable's dtypes, separated by spaces.
Variables = dict[str, str]
#: The first opset, the last one if there is one, and a signature as in a target file.
Kernel = tuple[int, int | None, str, Variables]


class Table(TypedDict):
    version: str
    #: Every op that the runtime knows, even if it has no kernel. None if it cannot be judged.
    kernels: dict[str, list[Kernel] | None]
    #: The first opset and the operand and result variables, oldest first.
    contrib_schemas: dict[str, list[tuple[int, list[str], list[str], Variables]]]


class Schema(NamedTuple):
    """The fields of the same names on `Op`."""

    operand_variables: tuple[str, ...]
    result_variables: tuple[str, ...]
    allowed: Mapping[str, frozenset[DType]]


def qualified_name(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def contrib_schema(domain: str, name: str, version: int) -> Schema | None:
    """The schema of an op that the runtime defines and the ONNX standard does not."""
    history = table()["contrib_schemas"].get(qualified_name(domain, name), [])
    for since, operands, results, variables in reversed(history):
        if since <= version:
            allowed = {
                variable: frozenset(map(DType.parse, dtypes.split()))
                for variable, dtypes in variables.items()
            }
            return Schema(tuple(operands) or ("",), tuple(results) or ("",), allowed)
    return None


def table() -> Table:
    return installed_table() or _snapshot()


@cache
def installed_table() -> Table | None:
    """The table of the installed runtime, or None if there is none or the probe fails."""
    spec = find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    cached = user_cache_path("castopt") / f"onnxruntime-{_build_key(Path(spec.origin))}.json"
    with suppress(OSError, ValueError):
        return _parsed(cached.read_bytes())
    try:
        printed = _ask_runtime()
        found = _parsed(printed)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    # A cache that cannot be written only costs time.
    with suppress(OSError, InputError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cached) as file:
            file.write(printed)
    return found


def _parsed(printed: bytes) -> Table | None:
    found: Table | None = json.loads(printed)
    if found:
        # An older runtime lacks the ops that came after it, and a target file may still name them.
        found["kernels"] = {name: [] for name in _snapshot()["kernels"]} | found["kernels"]
    return found


@cache
def _snapshot() -> Table:
    found: Table = json.loads(SNAPSHOT.read_bytes())
    return found


def _build_key(package: Path) -> str:
    """The same in every environment that has this build, this onnx and this probe."""
    standard = find_spec("onnx")
    assert standard is not None
    binaries = [
        *package.parent.glob("capi/*onnxruntime*"),
        *Path(str(standard.origin)).parent.glob("onnx_cpp2py_export.*"),
    ]
    sizes = sorted((file.name, file.stat().st_size) for file in binaries)
    facts = package.read_bytes(), sizes, _PROBE.read_bytes()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _ask_runtime() -> bytes:
    """The table as JSON, or `null` from a build that will crash whenever it is asked."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.{_PROBE.stem}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_SECONDS,
    )
    # The GPU build does so where CUDA's libraries are not on the path.
    if done.returncode == -signal.SIGSEGV:
        return b"null"
    done.check_returncode()
    return done.stdout
