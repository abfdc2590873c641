"""Targets: data that says which ops run in which dtypes."""

from egraph.errors import InputError
from egraph.files import PathLike
from egraph.targets import onnxruntime
from egraph.targets.rows import Verdict
from egraph.targets.target import Target

__all__ = ["Target", "Verdict", "load"]


def load(target: PathLike | Target) -> Target:
    if isinstance(target, Target):
        return target
    if str(target).lower() == onnxruntime.NAME:
        return onnxruntime.target()
    if str(target).lower() == "any":
        return Target("any", "", (), Verdict.LEGAL, Verdict.LEGAL, folds_constants=True)
    raise InputError(f"unknown target {target!r}.")
