"""The names that a row may use: kinds, and ops with their dialect in front."""

from collections.abc import Collection

from egraph.errors import InputError, did_you_mean
from egraph.formats.onnx import runtime_table
from egraph.ir import KINDS


def row_name(text: str) -> str:
    """The kind or op that `text` names, in any letter case."""
    dialect, dot, name = text.strip().partition(".")
    dialect = dialect.lower()
    if not dot and dialect in KINDS:
        return dialect
    known = _ops(dialect) if dot else ()
    for op in known:
        if op.lower() == name.lower():
            return f"{dialect}.{op}"
    valid = [*KINDS, *(f"onnx.{op}" for op in _ops("onnx"))]
    raise InputError(f"unknown op or kind {text!r}.{did_you_mean(text, valid)}")


def _ops(dialect: str) -> Collection[str]:
    return runtime_table.table()["kernels"] if dialect == "onnx" else ()
