"""The TOML that targets and cost tables share: a version, some keys, then `[[row]]` tables."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType

MAX_BYTES = 4 << 20

_ROW_HEADER = re.compile(r"""\s*\[\[\s*["']?row["']?\s*\]\]""", re.IGNORECASE)
_LINE_WIDTH = 100


class Table:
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


def read(path: Path, noun: str, version: int, keys: tuple[str, ...]) -> tuple[Table, list[Table]]:
    """The top of the file, which may hold only `keys`, and its rows. `noun` is for messages."""
    text = _text(path, noun)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error
    except RecursionError:
        raise InputError(f"{path}: its lists nest too deeply for a {noun}.") from None
    lines = text.split("\n")
    top = Table(document, path, lines)
    given = top.get("version", int, f"a number, as in `version = {version}`")
    if given not in (None, version):
        raise top.error("version", f"this castopt reads {noun}s of version {version}, not {given}.")
    top.refuse_other_keys(keys, f" Is this a {noun}?")
    if given is None:
        raise top.error("", f"a {noun} starts with `version = {version}`.")
    rows = top.get("row", list, "tables headed [[row]]") or []
    if not all(isinstance(row, dict) for row in rows):
        raise top.error("row", "'row' must be tables headed [[row]].")
    starts = (at for at, line in enumerate(lines) if _ROW_HEADER.match(line))
    return top, [Table(row, path, lines, next(starts, 0)) for row in rows]


def dumps(top: dict[str, Any], rows: Iterable[dict[str, Any]]) -> str:
    """Keys whose value is None are left out."""
    return "\n\n".join([_spell(top), *(f"[[row]]\n{_spell(row)}" for row in rows)])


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
