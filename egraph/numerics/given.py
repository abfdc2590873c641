"""The user's own inputs."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from egraph.errors import InputError
from egraph.files import PathLike
from egraph.ir import DType, Value
from egraph.ir.graph import Array
from egraph.numerics.casts import numpy_dtype


def read_given(
    source: PathLike | Mapping[str, Any], inputs: Sequence[Value]
) -> tuple[dict[Value, Array], list[str]]:
    """An array for each input that `source` has one for, and the names of its other arrays."""
    label = "inputs" if isinstance(source, Mapping) else str(source)
    arrays = dict(source) if isinstance(source, Mapping) else _load(source)
    given = {}
    for position, value in enumerate(inputs):
        # `numpy.savez` calls its positional arguments arr_0, arr_1, and so on.
        name = value.name if value.name in arrays else f"arr_{position}"
        if name in arrays:
            given[value] = _as_input(np.asarray(arrays.pop(name)), value, f"{label}: {name!r}")
    if not given:
        names = ", ".join(value.name for value in inputs) or "none"
        raise InputError(f"{label}: no array is named after an input. The inputs are: {names}.")
    return given, list(arrays)


def _load(path: PathLike) -> dict[str, Array]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (BadZipFile, ValueError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path}: cannot read arrays from it ({error}). Write it with numpy.savez."
        ) from error


def _as_input(array: Array, value: Value, label: str) -> Array:
    if value.shape is not None and (
        len(value.shape) != array.ndim
        or any(
            isinstance(dim, int) and dim != size
            for dim, size in zip(value.shape, array.shape, strict=True)
        )
    ):
        raise InputError(f"{label} has shape {list(array.shape)}, but the model takes {value}.")
    converted = _converted(array, value.dtype)
    if converted is None:
        raise InputError(f"{label} holds {array.dtype} values that {value.dtype} cannot hold.")
    return converted


def _converted(array: Array, dtype: DType) -> Array | None:
    """Floats are rounded. Anything else must keep its value."""
    held = numpy_dtype(dtype)
    if array.dtype.type is np.void:
        # An .npz file keeps only the width of a dtype that NumPy lacks, such as bf16.
        is_raw = array.itemsize == held.itemsize and not issubclass(held.type, np.number)
        return array.view(held) if is_raw and dtype.is_numeric else None
    if dtype.is_numeric and array.dtype.kind in "cOSU":
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(held)
    must_keep = dtype.is_numeric and not dtype.is_float
    return None if must_keep and (converted != array).any() else converted
