"""The names that a row may use: kinds, and ops with their dialect in front."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from egraph.errors import InputError, did_you_mean
from egraph.formats.onnx import runtime_table
from egraph.ir import KINDS
from egraph.targets import tosa_facts


def row_name(text: str) -> str:
    """The kind or op that `text` names, in any letter case."""
    word = text.strip()
    if word.lower() in KINDS:
        return word.lower()
    dialect, _, op = word.partition(".")
    dialect = dialect.lower()
    if dialect == "aten" and op:
        return _aten_name(op)
    known = _known_ops()
    if word.lower() in known:
        return known[word.lower()]
    if dialect == "onnx" and "." in op and _is_custom_domain(op.rpartition(".")[0]):
        return f"onnx.{op}"
    prefixed = [
        known[name] for prefix in ("onnx", "tosa") if (name := f"{prefix}.{word.lower()}") in known
    ]
    hint = did_you_mean(word, prefixed or [*KINDS, *known.values()])
    raise InputError(f"unknown op or kind {text!r}.{hint}")


@cache
def _known_ops() -> dict[str, str]:
    names = [f"onnx.{name}" for name in runtime_table.table()["kernels"]]
    return {name.lower(): name for name in names + tosa_facts.op_names()}


def _is_custom_domain(domain: str) -> bool:
    """The ops of such a domain are the user's own, so there is nothing to check them against."""
    known = {name.rpartition(".")[0] for name in runtime_table.table()["kernels"]} | {"ai.onnx"}
    return not get_close_matches(domain.lower(), known, cutoff=0.9)


def _aten_name(op: str) -> str:
    name, _, overload = op.partition(".")
    full = f"aten.{name}.{overload or 'default'}"
    # Without PyTorch, no model can hold an ATen op.
    if find_spec("torch") is None:
        return full
    aten = import_module("torch").ops.aten
    packet = getattr(aten, name, None)
    if hasattr(packet, "overloads"):
        valid = [f"aten.{name}.{each}" for each in getattr(aten, name).overloads()]
    else:
        valid = [f"aten.{each}.{overload or 'default'}" for each in aten]
    if full not in valid:
        raise InputError(f"unknown op 'aten.{op}'.{did_you_mean(full, valid)}")
    return full
