"""Model formats. Each is a package whose `program.read` gives a `Program`, imported when needed."""

import os
import stat
from importlib import import_module
from pathlib import Path

from egraph.errors import InputError
from egraph.files import PathLike, check_writable
from egraph.ir import Program

_BY_SUFFIX = {".onnx": "onnx", ".mlir": "tosa", ".mlirbc": "tosa", ".tosa": "tosa", ".pt2": "torch"}
#: Files that other tools would take for what they are not.
_OTHER_SUFFIXES = (".ort", ".tflite", ".pt", ".pte", ".toml", ".npz")
_BY_PACKAGE = {"onnx": "onnx", "onnx_ir": "onnx", "torch": "torch"}
_LFS_POINTER = b"version https://git-lfs"


def read(model: object, *, copy_weights: bool = True) -> Program:
    """Read a path, an `onnx.ModelProto`, an `onnx_ir.Model` or an `ExportedProgram`."""
    if isinstance(model, Program):
        return model
    if isinstance(model, str | os.PathLike):
        model = Path(model)
        name = _format_of_file(model)
    else:
        name = _format_of_object(model)
    program: Program = import_module(f"{__name__}.{name}.program").read(model)
    program.suffix = next(suffix for suffix in _BY_SUFFIX if _BY_SUFFIX[suffix] == name)
    if isinstance(model, Path):
        program.file_bytes = model.stat().st_size + program.external_bytes
    if copy_weights:
        program.copy_weights()
    return program


def check_output(path: PathLike, suffix: str) -> None:
    """Refuse a place where a model cannot be written, if its own files end in `suffix`."""
    check_writable(path)
    given = Path(path).suffix.lower()
    own = [each for each, name in _BY_SUFFIX.items() if name == _BY_SUFFIX.get(suffix)]
    if own and given not in own and given in (*_BY_SUFFIX, *_OTHER_SUFFIXES):
        raise InputError(
            f"{path}: castopt writes the format that it read, and no {given} file. "
            f"End the name in {' or '.join(own)}."
        )


def _format_of_file(path: Path) -> str:
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder. Name the model file inside it.")
        # A pipe could block for ever, and cannot be read twice.
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: this is not a regular file. Save the model to one.")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if not start:
        raise InputError(f"{path}: the file is empty.")
    if start == _LFS_POINTER:
        raise InputError(f"{path}: this is a Git LFS pointer, not a model. Run `git lfs pull`.")
    if path.suffix.lower() not in _BY_SUFFIX:
        raise InputError(f"{path}: unknown format. castopt reads {', '.join(_BY_SUFFIX)} files.")
    return _BY_SUFFIX[path.suffix.lower()]


def _format_of_object(model: object) -> str:
    for base in type(model).__mro__:
        if name := _BY_PACKAGE.get(base.__module__.partition(".")[0]):
            return name
    raise InputError(
        f"cannot read a {type(model).__name__}. Pass a path, an onnx.ModelProto, "
        "an onnx_ir.Model or a torch.export.ExportedProgram."
    )
