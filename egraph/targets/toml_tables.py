"""The TOML that targets and cost tables share: a version, some keys, then `[[row]]` tables.

A schema gives the type of each key, and msgspec checks the values against it.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import EnumType
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from egraph.errors import InputError, did_you_mean

MAX_BYTES = 4 << 20
_LONGEST_LINE = 100

Schema = Mapping[str, Any]

_ROW_HEADER = re.compile(r"""\s*\[\[\s*["']?row["']?\s*\]\]""", re.IGNORECASE)
_ROWS = Annotated[list[dict[str, Any]], Meta(description="tables headed [[row]]")]
_STRINGS = Annotated[list[str] | str, Meta(description="a list of strings")]


class Names(NamedTuple):
    """Annotates the type of a key that holds a list of names, or one name."""

    parse: Callable[[str], Any] = str
    collect: Callable[[list[Any]], Any] = tuple
    may_be_empty: bool = False


def one_of(noun: str, known: Iterable[str]) -> Callable[[str], str]:
    """A parser of these words, in any letter case."""
    words = tuple(known)

    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in words:
            hint = did_you_mean(word, words) or f" Give one of {', '.join(words)}."
            raise InputError(f"unknown {noun} {text!r}.{hint}")
        return word

    return parse


class Table(NamedTuple):
    """A TOML table whose errors name a line. Keys are in any letter case."""

    items: dict[str, Any]
    path: Path
    lines: list[str]
    start: int = 0

    def parse(self, schema: Schema, hint: str) -> dict[str, Any]:
        """The value of each key. `hint` follows an unknown key that is near no known one."""
        values = {}
        for key, value in self.items.items():
            name = key if key in schema else key.lower()
            if name not in schema:
                raise self.error(key, f"unknown key {key!r}.{did_you_mean(key, schema) or hint}")
            if name in values:
                raise self.error(key, f"{name!r} is given twice.")
            values[name] = self._convert(name, value, schema[name])
        return values

    def get(self, key: str, type_: Any, default: Any = None) -> Any:
        """One value, ahead of the rest."""
        found = (value for name, value in self.items.items() if name.lower() == key)
        return next((self._convert(key, value, type_) for value in found), default)

    def error(self, word: str, message: str) -> InputError:
        """An error at the first line of the table that holds `word`."""
        pattern = re.compile(rf"(?<![\w.]){re.escape(word)}(?![\w.])", re.IGNORECASE)
        lines = range(self.start, len(self.lines))
        found = (at for at in lines if word and pattern.search(self.lines[at].partition("#")[0]))
        return InputError(f"{self.path}:{next(found, self.start) + 1}: {message}")

    @contextmanager
    def errors_at(self, word: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(word, str(error)) from error

    def _convert(self, key: str, value: Any, type_: Any) -> Any:
        [note] = getattr(type_, "__metadata__", [None])
        if isinstance(note, Names):
            texts = self._convert(key, value, _STRINGS)
            if texts == [] and not note.may_be_empty:
                raise self.error(key, f"{key!r} is empty. Fill it in, or leave it out.")
            names = []
            for text in [texts] if isinstance(texts, str) else texts:
                with self.errors_at(text):
                    names.append(note.parse(text))
            return note.collect(names)
        if isinstance(type_, EnumType):
            with self.errors_at(key):
                value = one_of(f"{key!r} value", msgspec.to_builtins(list(type_)))(str(value))
        try:
            return msgspec.convert(value, type_)
        except msgspec.ValidationError as error:
            fault = f"must be {note.description}" if note else f"has a bad value. {error}"
            raise self.error(key, f"{key!r} {fault}.") from error


def read(
    path: Path, noun: str, version: int, schema: Schema
) -> tuple[Table, dict[str, Any], list[Table]]:
    """The top of the file, its values, and its rows. `noun` is for messages."""
    text = _text(path, noun)
    lines = text.split("\n")
    try:
        top = Table(tomllib.loads(text), path, lines)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error
    except RecursionError:
        raise InputError(f"{path}: its lists nest too deeply for a {noun}.") from None
    number = Annotated[int, Meta(description=f"a number, as in `version = {version}`")]
    if (given := top.get("version", number, version)) != version:
        raise top.error("version", f"this castopt reads {noun}s of version {version}, not {given}.")
    values = top.parse({**schema, "version": number, "row": _ROWS}, f" Is this a {noun}?")
    if not values.pop("version", None):
        raise top.error("", f"a {noun} starts with `version = {version}`.")
    starts = (at for at, line in enumerate(lines) if _ROW_HEADER.match(line))
    return top, values, [Table(row, path, lines, next(starts, 0)) for row in values.pop("row", ())]


def dumps(top: dict[str, Any], rows: Iterable[dict[str, Any]]) -> str:
    """Keys whose value is None or empty are left out."""
    import tomlkit

    def filled(table: dict[str, Any]) -> dict[str, Any]:
        plain = msgspec.to_builtins(table)
        items = {key: tomlkit.item(v) for key, v in plain.items() if v not in (None, "", (), [])}
        for item in items.values():
            if isinstance(item, tomlkit.items.Array):
                item.multiline(len(item.as_string()) > _LONGEST_LINE)
        return items

    tables = [filled(top), *({"row": [filled(row)]} for row in rows)]
    text = "\n".join(map(tomlkit.dumps, tables)).rstrip()
    # Text in ASCII stays UTF-8 when a shell of any locale redirects it to a file.
    return re.sub(r"[^\n -~]", lambda match: f"\\U{ord(match[0]):08x}", text)


def _text(path: Path, noun: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: a {noun} can be {MAX_BYTES >> 20} MiB at most.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from error
