"""Running the rules in egglog, under a budget."""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

from egglog import bindings

from egraph.errors import InputError
from egraph.files import draft_in
from egraph.saturation.vocabulary import Rows
from rules import Family
from rules.program import SETTLING, RuleProgram, compile_families

#: Is given each question that a rule asks: its table, and its columns.
Answer = Callable[[str, tuple[int, ...]], None]

#: The improving rules stop after this many rounds,
MAX_ROUNDS = 96
#: or once there are this many e-nodes for each value of the model, and this many more.
NODES_PER_VALUE, SPARE_NODES = 40, 5000
_LEGALIZING_ALLOWANCE = 4

_TERMS = ("Leaf", "Cast", "Transpose", "Reshape", "Apply")
_EVERY_ROW = 1 << 40
# egglog plans a rule's query when it first runs, and a plan made after a push is lost at the pop.
_WARM_UP = f"(run-schedule (run loading) (run everything) {SETTLING})"


@dataclass
class RuleStats:
    matches: int = 0
    seconds: float = 0.0


@dataclass
class Run:
    """What saturation did."""

    #: `saturated`, or the budget that ran out: `round limit`, `node limit` or `time limit`.
    stop_reason: str = "saturated"
    rounds: int = 0
    rules: dict[str, RuleStats] = field(default_factory=dict)
    #: Every batch of facts and every schedule, in order.
    script: list[Rows | str] = field(default_factory=list)


@dataclass(frozen=True)
class Tables:
    """The e-graph as saturation left it."""

    frozen: dict[str, bindings.FrozenFunction]
    #: Reads a number under 2**31, which egglog stores in place and not in the e-graph.
    number: Callable[[bindings.Value], int]

    def take(self, table: str) -> list[bindings.FrozenRow]:
        """The rows of a table, which is then let go."""
        return self.frozen.pop(table).rows if table in self.frozen else []


class Session:
    """One model in an egglog e-graph. It must stay on the thread that made it."""

    def __init__(self, egraph: bindings.EGraph, rules: RuleProgram, scratch: IO[bytes]) -> None:
        self.egraph, self._rules, self._scratch = egraph, rules, scratch
        self.run = Run(rules={name: RuleStats() for name in rules.rule_names})
        self._answered: dict[str, set[str]] = {}

    def saturate(self, take_rows: Callable[[], Rows], answer: Answer, deadline: float) -> None:
        """Legalize to the end, whatever the time, and then improve while the budget lasts."""
        facts = take_rows()
        node_limit = NODES_PER_VALUE * len(facts["value_row"]) + SPARE_NODES
        self._load(facts)
        self._step("loading")
        # Ours end by themselves. Without `chains` they would not, so even they have a limit.
        while self._step("legalizing"):
            if _node_count(self._sizes()) > _LEGALIZING_ALLOWANCE * node_limit:
                break
        while True:
            changed = self._step("everything")
            self.run.rounds += 1
            sizes = self._sizes()
            self._ask(sizes, answer)
            if not (self._load(take_rows()) or changed):
                return
            spent = {
                "round limit": self.run.rounds >= MAX_ROUNDS,
                "node limit": _node_count(sizes) > node_limit,
                "time limit": time.monotonic() > deadline,
            }
            if any(spent.values()):
                self.run.stop_reason = next(name for name, is_spent in spent.items() if is_spent)
                return

    def _execute(self, text: str) -> list[Any]:
        return self.egraph.run_program(*self.egraph.parse_program(text))

    def _step(self, ruleset: str) -> bool:
        command = f"(run-schedule (run {ruleset}) {SETTLING})"
        self.run.script.append(command)
        report = self._execute(command)[0].report
        times = report.search_and_apply_time_per_rule
        for name, matches in report.num_matches_per_rule.items():
            if matches and name not in self._rules.groundwork_names:
                stats = self.run.rules.setdefault(name, RuleStats())
                stats.matches += matches
                stats.seconds += times[name].total_seconds()
        return bool(report.updated)

    def _load(self, facts: Rows) -> bool:
        """Add rows through a file, which is far faster than a command for each."""
        facts = {
            table: rows for table, rows in facts.items() if rows and table in self._rules.tables
        }
        file = self._scratch
        for table, rows in facts.items():
            line = b"\t".join([b"%d"] * len(rows[0])) + b"\n"
            # Overwritten in place: to empty a file, or to make one, takes the disk's time.
            file.seek(0)
            file.write(line * len(rows) % tuple(chain.from_iterable(rows)))
            file.truncate()
            self.egraph.run_program(bindings.Input(bindings.PanicSpan(), table, file.name))
        if facts:
            self.run.script.append(facts)
        return bool(facts)

    def _sizes(self) -> dict[str, int]:
        return dict(self._execute("(print-size)")[0].sizes)

    def _ask(self, sizes: Mapping[str, int], answer: Answer) -> None:
        for table in sorted(name for name in sizes if name.startswith("ask_")):
            answered = self._answered.setdefault(table, set())
            if sizes[table] > len(answered):
                (output,) = self._execute(f"(print-function {table} {_EVERY_ROW})")
                text_of = output.termdag.to_string
                new = {text_of(term) for term, _ in output.terms} - answered
                for question in sorted(tuple(map(int, text[1:-1].split()[1:])) for text in new):
                    answer(table, question)
                answered |= new


def _node_count(sizes: Mapping[str, int]) -> int:
    return sum(sizes.get(table, 0) for table in _TERMS)


def compiled(families: tuple[Family, ...]) -> RuleProgram:
    try:
        return compile_families(families)
    except bindings.EggSmolError as error:
        raise InputError(f"egglog rejects a rule: {error.context}") from None


_idle = threading.local()


def saturate(
    rules: RuleProgram, take_rows: Callable[[], Rows], answer: Answer, deadline: float
) -> tuple[Run, Tables]:
    """A thread compiles the rules once, and reuses its e-graph."""
    known, egraph = vars(_idle).pop("egraph", (None, None))
    if known is not rules:
        egraph = bindings.EGraph()
        egraph.run_program(*egraph.parse_program(rules.text + _WARM_UP))
    egraph.run_program(bindings.Push(1))
    with draft_in(Path(tempfile.gettempdir())) as path, path.open("xb") as scratch:
        session = Session(egraph, rules, scratch)
        del egraph
        try:
            session.saturate(take_rows, answer, deadline)
            frozen = session.egraph.freeze()
            # First, so that the copies which reading takes can have this memory.
            session.egraph.run_program(bindings.Pop(bindings.PanicSpan(), 1))
            _idle.egraph = rules, session.egraph
            return session.run, Tables(frozen.functions, session.egraph.value_to_i64)
        finally:
            # A traceback could carry the session to another thread, which cannot free the e-graph.
            del session.egraph


def as_egg(rules: RuleProgram, run: Run) -> str:
    """A program that egglog runs to the same e-graph."""
    lines = [rules.text]
    for entry in run.script:
        if isinstance(entry, str):
            lines.append(entry)
        else:
            lines += [
                f"({t} {' '.join(map(str, row))})" for t, rows in entry.items() for row in rows
            ]
    return "\n".join(lines) + "\n"
