"""Running the rules in egglog, under a budget.

egglog finds each rule's matches and their keys. Python works out the right side for each new key,
and egglog then applies it to every match that has that key.
"""

import re
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2s
from math import inf

from egraph.errors import InputError
from egraph.ir.inference import TermTypeError
from egraph.rules import FAMILIES, LEGALIZING
from egraph.rules.language import Family, rules_of
from egraph.rules.terms import NotApplicableError
from egraph.saturation import schema
from egraph.saturation.actions import Actions
from egraph.saturation.analysis import analysis
from egraph.saturation.database import Database, Declaration, Row, connect, relation, rule
from egraph.saturation.lift import Lifted
from egraph.saturation.patterns import CONTEXT_NAME, Pattern
from egraph.saturation.queries import Queries, Query
from egraph.saturation.terms import Terms

#: The improving rules stop after this many iterations,
MAX_ITERATIONS = 128
#: or once there are this many e-nodes for each value of the model, and this many more.
NODES_PER_VALUE, SPARE_NODES = 40, 5000
_LEGALIZING_ALLOWANCE, _MATCHES_PER_NODE = 4, 4

_OURS = (analysis, *FAMILIES.values())
_LEGALIZING = (analysis, *LEGALIZING.values())
#: A run of this many iterations ends when nothing changes.
_UNTIL_DONE = 1 << 30
#: The parts of an iteration. The last hands the new keys to Python.
_PARTS = ("apply", "analyse", "match", "report")


class IllTypedRuleError(InputError):
    """The sides of a rule differ in dtype or shape, or an op does not fit its operands."""


@dataclass
class RuleStats:
    #: How often it was applied.
    matches: int = 0
    #: Python's time on its matches. The times in egglog's reports are a thousand times too short.
    seconds: float = 0.0
    #: Why it could not be applied somewhere that its pattern and guards held.
    refusals: set[str] = field(default_factory=set)


@dataclass
class Run:
    """What saturation did."""

    declared: dict[str, Declaration]
    #: `saturated`, or the budget that ran out: `iteration limit`, `node limit` or `time limit`.
    stop_reason: str = "saturated"
    iterations: int = 0
    rules: dict[str, RuleStats] = field(default_factory=dict)
    #: Every command after the model was loaded, and every table's new rows, in order.
    script: list[str | tuple[str, list[Row]]] = field(default_factory=list)


@dataclass
class _Matches:
    """The table of one query's matches, and the rules that share it."""

    name: str
    atom: str
    patterns: list[Pattern] = field(default_factory=list)


def saturate(
    lifted: Lifted, families: Sequence[Family], deadline: float, iterations: float = inf
) -> tuple[Terms, Run]:
    with connect() as database:
        session = Session(database, lifted)
        session.saturate(families, deadline, min(iterations, MAX_ITERATIONS))
        database.clear_large(("matches_", "rows_"))
        tables = database.tables(("Named", *schema.CONSTRUCTORS))
        number = database.egraph.value_to_i64
    # The e-graph is empty again by now, so that the copies which reading takes can have its memory.
    return Terms(tables, number, lifted), session.run


@lru_cache(64)
def _patterns_of(family: Family) -> list[Pattern]:
    try:
        return [Pattern(each, family) for each in rules_of(family)]
    except TermTypeError as error:
        raise IllTypedRuleError(f"a rule of {family!r} is ill-typed: {error}.") from None


class Session:
    def __init__(self, database: Database, lifted: Lifted) -> None:
        self._database, self._lifted, self.run = database, lifted, Run(database.declared)
        #: What egglog has yet to be given.
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._matches: dict[str, _Matches] = {}
        self._right_sides: dict[tuple[str, ...], str] = {}
        self._fixed: dict[Pattern, Actions] = {}
        #: The egglog rules of each part of an iteration, with the statistics that each adds to.
        self._rulesets: dict[str, dict[str, RuleStats | None]] = {part: {} for part in _PARTS}
        self._combined: set[str] = set()
        schema.load(database, lifted.rows)
        self._queries = Queries(database, lifted, self._rows)
        database.declare("new_keys", relation("new_keys", ["String"]))
        self._add_rule("report", "forget", ["(new_keys ?k)"], ["(delete (new_keys ?k))"])

    def saturate(self, families: Sequence[Family], deadline: float, iterations: float) -> None:
        """Legalize to the end, whatever the time, and then improve while the budget lasts."""
        patterns = [pattern for family in (analysis, *families) for pattern in _patterns_of(family)]
        self.run.rules = {p.name: RuleStats() for p in patterns if p.family is not analysis}
        context = {CONTEXT_NAME: self._lifted}
        patterns = [p for p in patterns if all(holds(context) for holds in p.preconditions)]
        legalizing = [p for p in patterns if p.family in _LEGALIZING]
        node_limit = NODES_PER_VALUE * len(self._lifted.values) + SPARE_NODES
        # Ours end by themselves. Without `chains` they would not, so even they have a limit.
        while self._iterate(legalizing, _LEGALIZING_ALLOWANCE * node_limit, inf):
            pass
        while self.run.stop_reason == "saturated":
            if self.run.iterations >= iterations:
                self.run.stop_reason = "iteration limit"
            elif self._iterate(patterns, node_limit, deadline):
                self.run.iterations += 1
            else:
                return

    def _iterate(self, patterns: Sequence[Pattern], node_limit: int, deadline: float) -> bool:
        """Whether to go on: something is new, and the budget lasts.

        egglog cannot be interrupted, and either half of an iteration can make ten times the rows
        that it starts with. So each starts only within the budget.
        """
        for pattern in patterns:
            for query in self._queries.new_for(pattern):
                self._add_query(pattern, query)
        for table, rows in self._rows.items():
            self._database.insert(table, rows)
        self.run.script += self._rows.items()
        self._rows.clear()

        changed = self._step("apply")
        if self._is_over(schema.CONSTRUCTORS, node_limit, deadline if changed else inf):
            return False
        self._database.clear_large("matches_")
        changed |= self._step("analyse", "match", "report")
        if self._is_over("matches_", _MATCHES_PER_NODE * node_limit, deadline if changed else inf):
            return False
        for name, *numbers in sorted(map(str.split, self._database.texts("new_keys"))):
            if time.monotonic() > deadline:
                self.run.stop_reason = "time limit"
                return False
            matches = self._matches[name]
            for pattern in matches.patterns:
                start = time.perf_counter()
                self._derive(pattern, matches, tuple(map(int, numbers)))
                if stats := self.run.rules.get(pattern.name):
                    stats.seconds += time.perf_counter() - start
        return changed or bool(self._rows)

    def _is_over(self, tables: str | tuple[str, ...], most_rows: int, deadline: float) -> bool:
        if self._database.count(tables) > most_rows:
            self.run.stop_reason = "node limit"
        elif time.monotonic() > deadline:
            self.run.stop_reason = "time limit"
        return self.run.stop_reason != "saturated"

    def _step(self, *parts: str) -> bool:
        commands = []
        for part in parts:
            name = f"{part}_{len(rules := self._rulesets[part])}"
            combined = f"(unstable-combined-ruleset {name} {' '.join(rules)})"
            commands += [combined] * (combined not in self._combined)
            self._combined.add(combined)
            commands.append(f"(run {name} {_UNTIL_DONE if part == 'analyse' else 1})")
        self.run.script += [command for command in commands if " report_" not in command]
        reports = self._database.run("".join(commands))
        if "apply" in parts:
            for name, matches in reports[0].num_matches_per_rule.items():
                if matches and (stats := self._rulesets["apply"][name]):
                    stats.matches += matches
        return any(report.updated for report in reports)

    def _add_query(self, pattern: Pattern, query: Query) -> None:
        # A rule that leaves Python nothing to work out is a plain egglog rule.
        direct = [] if pattern.key else list(self._actions(pattern, ()))
        if direct and not any(actions.row for actions in direct):
            for actions in direct:
                self._add_right_side(pattern, query.atoms, actions)
            return
        # A rule that starts later could not share a table whose matches are gone.
        name = _digest(*query.atoms, *pattern.key_columns, str(pattern.family in _LEGALIZING))
        columns = " ".join(f"?{each}" for each in query.sorts)
        matches = self._matches.setdefault(name, _Matches(name, f"(matches_{name} {columns})"))
        self._database.declare(
            f"matches_{name}", relation(f"matches_{name}", [*query.sorts.values()])
        )
        key = f'({self._keys_table(pattern.key_sorts)} "{name}" {" ".join(pattern.key_columns)})'
        part = "analyse" if pattern.family is analysis else "match"
        self._add_rule(part, f"match_{name}", query.atoms, [matches.atom, key])
        matches.patterns.append(pattern)

    def _keys_table(self, sorts: list[str]) -> str:
        """With a rule that hands its new rows over as text, since reading a table copies it all."""
        name, numbers = "_".join(["keys", *sorts]), [f"?{at}" for at in range(len(sorts))]
        self._database.declare(name, relation(name, ["String", *sorts]))
        text = " ".join(f'" " (to-string {number})' for number in numbers)
        found = f"({name} ?matches {' '.join(numbers)})"
        self._add_rule("report", f"report_{name}", [found], [f"(new_keys (+ ?matches {text}))"])
        return name

    def _derive(self, pattern: Pattern, matches: _Matches, key: tuple[int, ...]) -> None:
        """Right sides that differ only in their numbers share a table, and one rule applies it."""
        for actions in self._actions(pattern, key):
            form = pattern.name, matches.name, *actions.atoms, *actions.lines
            if (table := self._right_sides.get(form)) is None:
                table = self._right_sides[form] = f"derived_{_digest(*form)}"
                self._database.declare(table, relation(table, pattern.key_sorts + actions.sorts))
                columns = [*pattern.key_columns, *(f"?.{at}" for at in range(len(actions.row)))]
                query = [matches.atom, f"({table} {' '.join(columns)})"]
                self._add_right_side(pattern, query, actions)
            self._rows[table].append((*key, *actions.row))

    def _actions(self, pattern: Pattern, key: tuple[int, ...]) -> Iterator[Actions]:
        items = self._lifted.numbering.items
        bindings = {name: items[number] for name, number in zip(pattern.key, key, strict=False)}
        bindings[CONTEXT_NAME] = self._lifted
        try:
            for equation in pattern.equations(bindings):
                actions = self._fixed.get(pattern) or Actions(self._lifted, pattern, equation)
                if pattern.is_fixed:
                    self._fixed[pattern] = actions
                yield actions
        except TermTypeError as error:
            # Only a model whose shapes contradict each other gets one of ours here.
            if pattern.family not in _OURS:
                raise IllTypedRuleError(f"rule {pattern.name!r} is ill-typed: {error}.") from None
        except NotApplicableError as error:
            if error.args:
                refusals = self.run.rules[pattern.name].refusals
                if not (refusals or pattern.family in _OURS):
                    warnings.warn(f"rule {pattern.name!r} was not applied: {error}.", stacklevel=1)
                refusals.update(error.args)

    def _add_right_side(self, pattern: Pattern, query: list[str], actions: Actions) -> None:
        for arity in sorted(actions.arities):
            schema.declare_arity(self._database, arity)
        label = re.sub(r"[^A-Za-z-]", "_", pattern.name)
        name = f"rule_{label}_{_digest(*query, *actions.lines)}"
        self._add_rule("apply", name, query + actions.atoms, actions.lines)
        self._rulesets["apply"][name] = self.run.rules.get(pattern.name)
        if pattern.family is analysis:
            self._rulesets["analyse"][name] = None

    def _add_rule(self, part: str, name: str, query: list[str], actions: list[str]) -> None:
        self._database.declare(name, rule(name, query, actions))
        self._rulesets[part].setdefault(name)


def _digest(*texts: str) -> str:
    """Equal rules have one name in every model, so a thread declares each once."""
    return blake2s("\n".join(texts).encode(), digest_size=6).hexdigest()
