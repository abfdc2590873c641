"""ONNX Runtime, of whichever build the user has. Its builds overwrite each other's files, so
castopt depends on none."""

from functools import cache
from typing import Any

from egraph.errors import InputError

_OLDEST = (1, 23)


class MissingRuntimeError(InputError):
    """No ONNX Runtime that castopt can use is installed."""


def import_runtime() -> Any:
    """The `onnxruntime` module."""
    module, fault = _imported()
    if fault:
        raise MissingRuntimeError(
            f"this needs ONNX Runtime {'.'.join(map(str, _OLDEST))} or later, and {fault}. "
            "Install castopt with its `onnxruntime` extra, or any one build of the runtime, as "
            "with `pip install onnxruntime`."
        )
    return module


@cache
def _imported() -> tuple[Any, str]:
    try:
        import onnxruntime

        # Removing one of two builds leaves a package with nothing in it.
        version = onnxruntime.__version__
    except (ImportError, AttributeError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime"
        return None, "none is installed" if is_absent else f"yours does not load ({error})"
    is_old = tuple(map(int, version.split(".")[:2])) < _OLDEST
    return onnxruntime, f"yours is {version}" if is_old else ""
