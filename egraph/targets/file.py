"""Target files: TOML in, and TOML out."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from egraph.errors import InputError, did_you_mean
from egraph.ir import KINDS
from egraph.ir.catalogue import FORMS
from egraph.targets import toml_tables
from egraph.targets.names import row_name
from egraph.targets.rows import (
    Change,
    Pattern,
    Row,
    Trigger,
    Verb,
    Verdict,
    labels,
    parse_dtypes,
    words,
)
from egraph.targets.target import Target
from egraph.targets.toml_tables import Table

VERSION = 1

_VERBS: tuple[Verb, ...] = get_args(Verb)
_DEFAULTS = ("unlisted_ops", "unlisted_casts")
_FLAGS = (
    "folds_constants",
    "copies_outputs",
    "fuses_quantized",
    "merges_casts",
    "moves_transposes",
)
_KEYS = (
    "version",
    "name",
    "description",
    "extends",
    "runtime",
    "stores",
    "widens",
    *_DEFAULTS,
    *_FLAGS,
    "row",
)
_DEPARTURE_KEYS = ("on", "varies_with")
_ROW_KEYS = (
    *_VERBS,
    "signatures",
    "dtypes",
    "accumulators",
    "since",
    "until",
    "only_as",
    *_DEPARTURE_KEYS,
)


def read(path: Path, load_base: Callable[[str], Target]) -> Target:
    """`load_base` gives the target that the file extends."""
    top, rows = toml_tables.read(path, "target file", VERSION, _KEYS)
    target = replace(_base(top, load_base), name=path.stem, description="")
    return replace(target, rows=(*target.rows, *map(_row, rows)), **_settings(top))


def dumps(target: Target) -> str:
    """A file that stands alone, and gives the same verdicts as `target`."""
    top: dict[str, Any] = {"version": VERSION, "name": target.name}
    top["description"] = target.description or None
    top["runtime"] = target.runtime or None
    top["stores"] = None if target.storable is None else labels(target.storable)
    top["widens"] = labels(target.widens) or None
    top |= {key: getattr(target, key).value for key in _DEFAULTS}
    top |= {key: getattr(target, key) for key in _FLAGS}
    return toml_tables.dumps(top, map(_row_fields, target.rows))


def _base(top: Table, load_base: Callable[[str], Target]) -> Target:
    name = top.get("extends", str, "the name or the path of a target")
    if name and not name.isprintable():
        raise top.error("extends", f"{name!r} is not a name. Write a path with forward slashes.")
    with top.blaming("extends"):
        return Target("") if name is None else load_base(name)


def _settings(top: Table) -> dict[str, Any]:
    """The fields of `Target` that the file sets."""
    settings = {key: top.get(key, str, "a string") or None for key in ("name", "description")}
    settings["runtime"] = top.get("runtime", str, "a string")
    settings |= {key: top.get(key, bool, "true or false") for key in _FLAGS}
    for key, field in (("stores", "storable"), ("widens", "widens")):
        settings[field] = parse_dtypes(top.dtypes(key)) if top.has(key) else None
    verdicts = {verdict.value: verdict for verdict in Verdict}
    expected = "'legal', 'illegal' or 'unchecked'"
    for key in filter(top.has, _DEFAULTS):
        word = top.get(key, str, expected).strip().lower()
        if word not in verdicts:
            raise top.error(key, f"{key!r} must be {expected}.{did_you_mean(word, verdicts)}")
        settings[key] = verdicts[word]
    return {key: value for key, value in settings.items() if value is not None}


def _row(table: Table) -> Row:
    slots = {word for text in table.names("signatures", str) for word in words(text)}
    declared = [key for key in table.items if key in slots and key.lower() not in _ROW_KEYS]
    table.refuse_other_keys(
        (*_ROW_KEYS, *declared),
        " A row holds only its own keys, and the type variables that its signatures use.",
    )
    verbs = list(filter(table.has, _VERBS))
    if len(verbs) != 1:
        raise table.error(
            "", "a row needs exactly one of 'allow', 'also_allow', 'deny' and 'departs'."
        )
    for key in filter(table.has, _DEPARTURE_KEYS if verbs != ["departs"] else ()):
        raise table.error(key, f"only a 'departs' row takes {key!r}.")
    if table.has("signatures") and table.has("dtypes"):
        raise table.error("dtypes", "a row takes 'dtypes' or 'signatures', not both.")
    since, until = (table.get(key, int, "an opset number") for key in ("since", "until"))
    if since is not None and until is not None and until < since:
        raise table.error("until", "'until' is before 'since'.")
    variables = tuple((key, table.dtypes(key)) for key in declared)

    def signature(text: str) -> str:
        Pattern.parse(text, variables)
        return text

    return Row(
        verbs[0],
        table.names(verbs[0], row_name),
        table.names("signatures", signature),
        variables,
        table.dtypes("dtypes"),
        table.dtypes("accumulators"),
        since,
        until,
        _words(table, "only_as", "kind", (*KINDS, *FORMS)),
        _words(table, "on", "class of values", get_args(Trigger)),
        _words(table, "varies_with", "change", get_args(Change)) or get_args(Change),
    )


def _words(table: Table, key: str, noun: str, known: tuple[str, ...]) -> tuple[Any, ...]:
    def word(text: str) -> str:
        if text.strip().lower() not in known:
            raise InputError(f"unknown {noun} {text!r}.{did_you_mean(text, known)}")
        return text.strip().lower()

    return table.names(key, word)


def _row_fields(row: Row) -> dict[str, Any]:
    lists = {row.verb: row.names, "only_as": row.only_as, "signatures": row.signatures}
    if row.verb == "departs":
        lists |= {"on": row.on, "varies_with": row.varies_with}
    texts = {**dict(row.variables), "dtypes": row.dtypes, "accumulators": row.accumulators}
    fields = {key: list(items) for key, items in lists.items()}
    fields |= {key: text.split() for key, text in texts.items()}
    return {key: items or None for key, items in fields.items()} | {
        "since": row.since,
        "until": row.until,
    }
