"""Target files: TOML in, and TOML out."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from egraph.errors import InputError, did_you_mean
from egraph.ir import KINDS, DType
from egraph.targets.names import row_name
from egraph.targets.rows import Pattern, Row, Verb, Verdict, labels, parse_dtypes, words
from egraph.targets.target import Target

VERSION = 1
MAX_BYTES = 4 << 20

_VERBS: tuple[Verb, ...] = get_args(Verb)
_DEFAULTS = ("unlisted_ops", "unlisted_casts")
_FLAGS = ("folds_constants", "copies_outputs", "fuses_quantized")
_KEYS = (
    "version",
    "name",
    "description",
    "extends",
    "stores",
    "widens",
    *_DEFAULTS,
    *_FLAGS,
    "row",
)
_ROW_KEYS = (*_VERBS, "signatures", "dtypes", "accumulators", "since", "until", "only_as")
_ROW_HEADER = re.compile(r"""\s*\[\[\s*["']?row["']?\s*\]\]""", re.IGNORECASE)
_LINE_WIDTH = 100


def read(path: Path, load_base: Callable[[str], Target]) -> Target:
    """`load_base` gives the target that the file extends."""
    text = _text(path)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error
    except RecursionError:
        raise InputError(f"{path}: its lists nest too deeply for a target file.") from None
    lines = text.split("\n")
    top = _Table(document, path, lines)
    _check_version(top)
    top.refuse_other_keys(_KEYS)
    target = replace(_base(top, load_base), name=path.stem, description="")
    starts = [at for at, line in enumerate(lines) if _ROW_HEADER.match(line)]
    rows = []
    for index, table in enumerate(top.get("row", list, "tables headed [[row]]") or ()):
        if not isinstance(table, dict):
            raise top.error("row", "'row' must be tables headed [[row]].")
        rows.append(_row(_Table(table, path, lines, starts[index] if index < len(starts) else 0)))
    return replace(target, rows=(*target.rows, *rows), **_settings(top))


def dumps(target: Target) -> str:
    """A file that stands alone, and gives the same verdicts as `target`."""
    top: dict[str, Any] = {"version": VERSION, "name": target.name}
    top["description"] = target.description or None
    top["stores"] = None if target.storable is None else labels(target.storable)
    top["widens"] = labels(target.widens) or None
    top |= {key: getattr(target, key).value for key in _DEFAULTS}
    top |= {key: getattr(target, key) for key in _FLAGS}
    tables = [f"[[row]]\n{_spell(_row_fields(row))}" for row in target.rows]
    return "\n\n".join([_spell(top), *tables])


class _Table:
    """A TOML table whose errors name a line. Keys are in any letter case."""

    def __init__(self, items: dict[str, Any], path: Path, lines: list[str], start: int = 0) -> None:
        self.items = items
        self._path, self._lines, self._start = path, lines, start

    def get(self, key: str, type_: type, expected: str) -> Any:
        value = self._value(key)
        if value is not None and type(value) is not type_:
            raise self.error(key, f"{key!r} must be {expected}.")
        return value

    def names(self, key: str, parse: Callable[[str], str]) -> tuple[str, ...]:
        """A list of strings, or one string, each checked and respelled by `parse`."""
        value = self._value(key)
        texts = [] if value is None else value if isinstance(value, list) else [value]
        if value == [] and key != "widens":
            raise self.error(key, f"{key!r} is empty. Fill it in, or leave it out.")
        if not all(isinstance(text, str) for text in texts):
            raise self.error(key, f"{key!r} must be a list of strings.")
        parsed = []
        for text in texts:
            with self.blaming(text):
                parsed.append(parse(text))
        return tuple(parsed)

    def dtypes(self, key: str) -> str:
        return " ".join(self.names(key, lambda text: DType.parse(text).label))

    def has(self, key: str) -> bool:
        return self._value(key) is not None

    def refuse_other_keys(self, valid: tuple[str, ...], hint: str = "") -> None:
        seen = set()
        for key in self.items:
            name = key if key in valid else key.lower()
            if name not in valid:
                raise self.error(key, f"unknown key {key!r}.{did_you_mean(key, valid) or hint}")
            if name in seen:
                raise self.error(key, f"{name!r} is given twice.")
            seen.add(name)

    def error(self, word: str, message: str) -> InputError:
        """An error at the first line of the table that holds `word`."""
        pattern = re.compile(rf"(?<![\w.]){re.escape(word)}(?![\w.])", re.IGNORECASE)
        lines = range(self._start, len(self._lines))
        found = (at for at in lines if word and pattern.search(self._lines[at].partition("#")[0]))
        return InputError(f"{self._path}:{next(found, self._start) + 1}: {message}")

    @contextmanager
    def blaming(self, word: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(word, str(error)) from error

    def _value(self, key: str) -> Any:
        in_any_case = (value for name, value in self.items.items() if name.lower() == key)
        return self.items[key] if key in self.items else next(in_any_case, None)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: a target file can be {MAX_BYTES >> 20} MiB at most.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from error


def _check_version(top: _Table) -> None:
    version = top.get("version", int, f"a number, as in `version = {VERSION}`")
    if version is None:
        top.refuse_other_keys(_KEYS, " Is this a target file?")
        raise top.error("", f"a target file starts with `version = {VERSION}`.")
    if version != VERSION:
        raise top.error(
            "version", f"this castopt reads target files of version {VERSION}, not {version}."
        )


def _base(top: _Table, load_base: Callable[[str], Target]) -> Target:
    name = top.get("extends", str, "the name or the path of a target")
    if name and not name.isprintable():
        raise top.error("extends", f"{name!r} is not a name. Write a path with forward slashes.")
    with top.blaming("extends"):
        return Target("") if name is None else load_base(name)


def _settings(top: _Table) -> dict[str, Any]:
    """The fields of `Target` that the file sets."""
    settings = {key: top.get(key, str, "a string") or None for key in ("name", "description")}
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


def _row(table: _Table) -> Row:
    slots = {word for text in table.names("signatures", str) for word in words(text)}
    declared = [key for key in table.items if key in slots and key.lower() not in _ROW_KEYS]
    table.refuse_other_keys(
        (*_ROW_KEYS, *declared),
        " A row holds only its own keys, and the type variables that its signatures use.",
    )
    verbs = list(filter(table.has, _VERBS))
    if len(verbs) != 1:
        raise table.error("", "a row needs exactly one of 'allow', 'also_allow' and 'deny'.")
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
        table.names("only_as", _kind),
    )


def _kind(text: str) -> str:
    if text.strip().lower() not in KINDS:
        raise InputError(f"unknown kind {text!r}.{did_you_mean(text, KINDS)}")
    return text.strip().lower()


def _row_fields(row: Row) -> dict[str, Any]:
    lists = {row.verb: row.names, "only_as": row.only_as, "signatures": row.signatures}
    texts = {**dict(row.variables), "dtypes": row.dtypes, "accumulators": row.accumulators}
    fields = {key: list(items) for key, items in lists.items()}
    fields |= {key: text.split() for key, text in texts.items()}
    return {key: items or None for key, items in fields.items()} | {
        "since": row.since,
        "until": row.until,
    }


def _spell(fields: dict[str, Any]) -> str:
    """TOML libraries put each item of a list on a line of its own, which triples a target."""
    lines = []
    for key, value in fields.items():
        if value is None:
            continue
        line = f"{key} = {_literal(value)}"
        if len(line) > _LINE_WIDTH and isinstance(value, list):
            filled = [""]
            for item in map(_literal, value):
                if filled[-1] and len(filled[-1]) + len(item) + 5 > _LINE_WIDTH:
                    filled.append("")
                filled[-1] += f" {item},"
            line = "\n".join([f"{key} = [", *(f"   {text}" for text in filled), "]"])
        lines.append(line)
    return "\n".join(lines)


def _literal(value: object) -> str:
    # JSON spells these values as TOML does, but for DEL and surrogate pairs. Text in ASCII stays
    # UTF-8 when a shell of any locale redirects it to a file.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", text)
