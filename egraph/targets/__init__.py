"""Targets: data that says which ops run in which dtypes."""

import os
from functools import lru_cache
from pathlib import Path

from egraph.errors import InputError, did_you_mean
from egraph.files import PathLike
from egraph.targets import file, onnxruntime, tosa
from egraph.targets.rows import Verdict
from egraph.targets.target import Target

__all__ = ["LISTED", "Target", "Verdict", "load"]

#: The built-in targets. TOSA takes any other profiles and extensions too.
LISTED = (
    "any",
    onnxruntime.NAME,
    "onnxruntime-webgpu",
    "onnxruntime-cuda",
    "TOSA-1.0+INT",
    "TOSA-1.0+FP",
    "TOSA-1.0+INT+FP+bf16",
    "TOSA-1.1+INT+FP+int64",
    "ethos-u55",
    "ethos-u85",
    "ascend-910b",
    "ascend-950",
)
_MAX_BASES = 32


def load(target: PathLike | Target) -> Target:
    """A built-in target by its name, in any letter case, or a target file by its path.

    >>> load("tosa-1.0+fp+BF16")
    <Target TOSA-1.0+FP+bf16>
    """
    if isinstance(target, Target):
        return target
    return _named(target, ()) if isinstance(target, str) else _read(Path(target), ())


def _named(name: str, extenders: tuple[Path, ...]) -> Target:
    """`extenders` are the files being read, each of which extends the next."""
    key = name.strip().lower()
    path = extenders[-1].parent / name if extenders else Path(name)
    if key in LISTED:
        return _built_in(key)
    if key.endswith(".toml") or os.path.isfile(path):  # noqa: PTH113  Path.is_file can raise.
        return _read(path, extenders)
    if key.startswith("tosa"):
        return _built_in(name)
    raise InputError(
        f"unknown target {name!r}.{did_you_mean(key, LISTED)} "
        "`castopt targets` lists the names, and a .toml file works too."
    )


@lru_cache(maxsize=64)
def _built_in(name: str) -> Target:
    if name == onnxruntime.NAME:
        return onnxruntime.target()
    if name in LISTED and not name.startswith("TOSA"):
        return _read(Path(__file__).with_name("data") / f"{name}.toml", ())
    return tosa.target(name)


def _read(path: Path, extenders: tuple[Path, ...]) -> Target:
    if any(path.resolve() == earlier.resolve() for earlier in extenders):
        raise InputError(f"{path} extends itself, or is its own fallback. Name another target.")
    if len(extenders) > _MAX_BASES:
        raise InputError(f"more than {_MAX_BASES} files extend one another. Merge some.")
    return file.read(path, lambda base: _named(base, (*extenders, path)))
