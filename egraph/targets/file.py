"""Target files: TOML in, and TOML out. The keys are the fields of `Target` and of `Row`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

from egraph.targets import toml_tables
from egraph.targets.rows import DTypeText, OpNames, Pattern, Row, Verb, labels, words
from egraph.targets.target import Target
from egraph.targets.toml_tables import Table

VERSION = 1

_VERBS = get_args(Verb)
_ONLY_WITH = {
    "on": "departs",
    "varies_with": "departs",
    "operands": "in_host_memory",
    "results": "in_host_memory",
}
_KEYS = get_type_hints(Target, include_extras=True)
del _KEYS["rows"], _KEYS["host"]
_KEYS["stores"] = _KEYS.pop("storable")
_ROW_KEYS = {
    field: type_
    for field, type_ in get_type_hints(Row, include_extras=True).items()
    if field not in ("verb", "names", "variables")
}


def read(path: Path, load: Callable[[str], Target]) -> Target:
    """`load` gives a target that the file names, as its base or its fallback."""
    top, values, rows = toml_tables.read(path, "target file", VERSION, _KEYS | {"extends": str})
    for key in ("extends", "fallback", "cost"):
        if not (name := values.get(key, "")).isprintable():
            raise top.error(key, f"{name!r} is not a name. Write a path with forward slashes.")
    with top.errors_at("extends"):
        base = load(values.pop("extends")) if "extends" in values else Target("")
    if (name := values.pop("fallback", None)) is not None:
        with top.errors_at("fallback"):
            base = base.with_fallback(_from_anywhere(name, path), load(name))
    if "cost" in values:
        values["cost"] = _from_anywhere(values["cost"], path)
    values["name"] = values.get("name") or path.stem
    values.setdefault("description", "")
    values["storable"] = values.pop("stores", base.storable)
    return replace(base, rows=(*base.rows, *map(_row, rows)), **values)


def _from_anywhere(name: str, file: Path) -> str:
    """A name, or a path from the file's folder, as it holds in any folder."""
    beside = file.parent / name
    return beside.resolve().as_posix() if os.path.isfile(beside) else name  # noqa: PTH113  Path.is_file can raise.


def dumps(target: Target) -> str:
    """A file that needs no other but its fallback, and gives the same verdicts as `target`."""
    top: dict[str, Any] = {"version": VERSION}
    for key in _KEYS:
        value = getattr(target, "storable" if key == "stores" else key)
        top[key] = labels(value) if isinstance(value, frozenset) else value
    return toml_tables.dumps(top, map(_row_values, target.rows))


def _row(table: Table) -> Row:
    signatures = table.get("signatures", _ROW_KEYS["signatures"], ())
    slots = {word for text in signatures for word in words(text)}
    schema = _ROW_KEYS | dict.fromkeys(_VERBS, OpNames)
    declared = [key for key in table.items if key in slots and key.lower() not in schema]
    values = table.parse(
        schema | dict.fromkeys(declared, DTypeText),
        " A row holds only its own keys, and the type variables that its signatures use.",
    )
    verbs = [verb for verb in _VERBS if verb in values]
    if len(verbs) != 1:
        raise table.error("", f"a row needs exactly one of {', '.join(map(repr, _VERBS))}.")
    variables = tuple((key, values.pop(key)) for key in declared)
    row = Row(verbs[0], values.pop(verbs[0]), variables=variables, **values)
    for key, verb in _ONLY_WITH.items():
        if key in values and row.verb != verb:
            raise table.error(key, f"only a row with {verb!r} takes {key!r}.")
    if row.signatures and row.dtypes:
        raise table.error("dtypes", "a row takes 'dtypes' or 'signatures', not both.")
    if row.since is not None and not row.covers_opset(row.since):
        raise table.error("until", "'until' is before 'since'.")
    for text in signatures:
        with table.errors_at(text):
            Pattern.parse(text, variables)
    return row


def _row_values(row: Row) -> dict[str, Any]:
    values: dict[str, Any] = {row.verb: row.names}
    for key, type_ in _ROW_KEYS.items():
        if (value := getattr(row, key)) != Row._field_defaults[key]:
            values[key] = value.split() if type_ == DTypeText else value
    return values | {variable: dtypes.split() for variable, dtypes in row.variables}
