"""TOSA flatbuffers and MLIR bytecode, to text and back, by Arm's `tosa-translate` and `tosa-opt`.

They are run as commands, since their package pins an old NumPy.
"""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from egraph.errors import InputError
from egraph.formats.tosa.portable import portably_edited
from egraph.formats.tosa.syntax import Document

_IS_TOSA_1_0 = re.compile(r'tosa\.fbs_version = "1\.0\b')


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in (".tosa", ".mlirbc")


def decoded(path: Path) -> str:
    """The model in generic syntax, which every version of MLIR reads."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if path.suffix.lower() == ".tosa":
        data = _run(path, "read", data, "tosa-translate", "--deserialize")
    return _run(path, "read", data, "tosa-opt", "--mlir-print-op-generic").decode()


def encoded(text: str, path: Path) -> bytes:
    """The model in the form that `path` names."""
    data = "".join(portably_edited(Document(text, str(path)), ())).encode()
    if path.suffix.lower() == ".mlirbc":
        return _run(path, "write", data, "tosa-opt", "--emit-bytecode")
    if _IS_TOSA_1_0.search(text) and "tosa.target_env" not in text:
        # Or the file would claim the draft of 1.1, which readers of 1.0 refuse.
        attach = "--tosa-attach-target=specification_version=1.0"
        data = _run(path, "write", data, "tosa-opt", attach)
    keep_names = "--retain-graph-input-output-names"
    return _run(path, "write", data, "tosa-translate", "--serialize", keep_names)


def _run(path: Path, verb: str, data: bytes, tool: str, *flags: str) -> bytes:
    with TemporaryDirectory() as folder:
        output = Path(folder, "model")  # The tools print their warnings on standard output.
        try:
            done = subprocess.run([tool, *flags, "-o", output], input=data, capture_output=True)
        except OSError as error:
            raise InputError(
                f"{path}: castopt needs Arm's {tool} on the PATH to {verb} a {path.suffix} file "
                f"({error.strerror}). Install it with `pipx install 'tosa-tools>=2026.11'`."
            ) from error
        if done.returncode == 0 and output.exists():
            return output.read_bytes()
    lines = (done.stderr + done.stdout).decode(errors="replace").splitlines()
    causes = (line for line in lines if line and not line.startswith(("INFO", "WARNING")))
    cause = next(causes, f"it ended with status {done.returncode}")
    raise InputError(f"{path}: {tool} cannot {verb} this model: {cause[:300]}")
