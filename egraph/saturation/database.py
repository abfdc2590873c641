"""An egglog e-graph that one thread uses for one model after another."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from egglog import bindings

from egraph.files import draft_in
from egraph.saturation.forks import refuse_to_hang

Row = tuple[int | str, ...]
SORTS = ("Conversion", "Elements", "Op", "Original", "Permutation", "Rounding", "Shape", "Value")

#: A thread starts afresh after this many declarations, since idle tables cost a little too.
_MOST_DECLARATIONS = 700
_EVERY_ROW = 1 << 40
_LARGE_TABLE = 5000
#: What egglog's next step may take: at least, for each row, and for each row that is new.
_SPARE_BYTES, _ROW_BYTES, _NEW_ROW_BYTES = 1 << 24, 128, 2048
_idle = threading.local()


class Declaration(NamedTuple):
    """A command with a `{}` for each of these sorts."""

    template: str
    sorts: Sequence[str] = ()

    def text(self, sort_name: Callable[[str], str]) -> str:
        return self.template.format(*map(sort_name, self.sorts)) if self.sorts else self.template


def relation(name: str, sorts: Sequence[str]) -> Declaration:
    return Declaration(f"(relation {name} ({' '.join(['{}'] * len(sorts))}))", sorts)


def rule(name: str, query: Sequence[str], actions: Sequence[str]) -> Declaration:
    """In a ruleset of its own, so that each model runs only the rules that it needs."""
    body = f"({' '.join(query)})\n      ({' '.join(actions)})"
    return Declaration(f'(ruleset {name})\n(rule {body}\n      :ruleset {name} :name "{name}")')


class Database:
    """It must stay on the thread that made it."""

    def __init__(self, egraph: bindings.EGraph, known: set[str], scratch: IO[bytes]) -> None:
        self.egraph, self._known, self._scratch = egraph, known, scratch
        self.declared: dict[str, Declaration] = {}
        #: The rows of each table after the last run, their sum, and how many of them were new.
        self._sizes: dict[str, int] = {}
        self._rows = self._new_rows = 0

    def declare(self, name: str, declaration: Declaration) -> None:
        if name not in self.declared:
            self.declared[name] = declaration
            if name not in self._known:
                self.execute(declaration.text(_as_number))

    def execute(self, text: str) -> list[Any]:
        return self.egraph.run_program(*self.egraph.parse_program(text))

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Through a file, which is far faster than a command for each row."""
        self._new_rows += len(rows)
        _require_memory(self._rows, len(rows))
        file, line = self._scratch, "\t".join(["%s"] * len(rows[0])) + "\n"
        # Overwritten in place: to empty a file, or to make one, takes the disk's time.
        file.seek(0)
        file.write((line * len(rows) % tuple(chain.from_iterable(rows))).encode())
        file.truncate()
        self.egraph.run_program(bindings.Input(bindings.PanicSpan(), table, file.name))

    def run(self, commands: str) -> list[Any]:
        """The report of each schedule. Raises `MemoryError` if they might not fit."""
        _require_memory(self._rows, self._new_rows)
        reports = [output.report for output in self.execute(commands)]
        self._sizes = dict(self.execute("(print-size)")[0].sizes)
        rows = sum(self._sizes.values())
        self._rows, self._new_rows = rows, max(rows - self._rows, 0)
        return reports

    def count(self, prefixes: str | tuple[str, ...]) -> int:
        """The rows of the tables whose names start so."""
        return sum(size for name, size in self._sizes.items() if name.startswith(prefixes))

    def tables(self, prefixes: tuple[str, ...]) -> dict[str, bindings.FrozenFunction]:
        _require_memory(self._rows, 0)
        frozen = self.egraph.freeze().functions
        return {name: table for name, table in frozen.items() if name.startswith(prefixes)}

    def clear_large(self, prefixes: str | tuple[str, ...]) -> None:
        """Empty those of these relations that were large enough for that to pay."""
        for name, size in self._sizes.items():
            if size > _LARGE_TABLE and name.startswith(prefixes):
                columns = (f"?{at}" for at in range(len(self.declared[name].sorts)))
                row = f"({name} {' '.join(columns)})"
                self.declare(f"clear_{name}", rule(f"clear_{name}", [row], [f"(delete {row})"]))
                self.execute(f"(run clear_{name} 1)")
                self._rows -= size

    def texts(self, table: str) -> list[str]:
        """Those in a relation of one string."""
        if not self._sizes[table]:
            return []
        (output,) = self.execute(f"(print-function {table} {_EVERY_ROW})")
        text_of = output.termdag.to_string
        return [text_of(term).split('"')[1] for term, _ in output.terms]


@contextmanager
def connect() -> Iterator[Database]:
    """Empty, but with what earlier models declared, which takes longer than a small model does."""
    refuse_to_hang()
    _require_memory(0, 0)
    egraph, known, pending = vars(_idle).pop("state", None) or (bindings.EGraph(), set(), {})
    known.update(pending)
    with draft_in(Path(tempfile.gettempdir())) as path, path.open("xb") as scratch:
        opened = Database(egraph, known, scratch)
        del egraph
        try:
            # One at a time, as parsing takes memory by the square of a text's length.
            for name, declaration in pending.items():
                opened.execute(declaration.text(_as_number))
                # egglog plans a query when it first runs, and a plan is lost at the next pop.
                if "(ruleset" in declaration.template:
                    opened.execute(f"(run {name} 1)")
            opened.execute("(push)")
            yield opened
            opened.execute("(pop)")
            pending = {name: new for name, new in opened.declared.items() if name not in known}
            if len(known) + len(pending) < _MOST_DECLARATIONS:
                _idle.state = opened.egraph, known, pending
        finally:
            # A traceback could carry this to another thread, which cannot free the e-graph.
            del opened.egraph


def _require_memory(rows: int, new_rows: int) -> None:
    """egglog aborts the process if it gets no memory. To ask for some and not use it is free."""
    np.empty(_SPARE_BYTES + _ROW_BYTES * rows + _NEW_ROW_BYTES * new_rows, np.uint8)


def _as_number(sort: str) -> str:
    return "i64" if sort in SORTS else sort
