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
#: The parts of an iteration. The last hands the new keys to Python.
_PARTS = ("apply", "analyse", "match", "report")


class IllTypedRuleError(InputError):
    """The sides of a rule differ in dtype or shape, or an op does not fit its operands."""


@dataclass
class RuleStats:
    #: How often it was applied, and how long egglog took for that.
    matches: int = 0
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
    keys: list[tuple[int, ...]] = field(default_factory=list)


def saturate(lifted: Lifted, families: Sequence[Family], deadline: float) -> tuple[Terms, Run]:
    with connect() as database:
        session = Session(database, lifted)
        session.saturate(families, deadline)
        frozen, number = database.egraph.freeze().functions, database.egraph.value_to_i64
    # The e-graph is empty again by now, so that the copies which reading takes can have its memory.
    tables = {
        n: table for n, table in frozen.items() if n.startswith(("Named", *schema.CONSTRUCTORS))
    }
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

    def saturate(self, families: Sequence[Family], deadline: float) -> None:
        """Legalize to the end, whatever the time, and then improve while the budget lasts."""
        patterns = [pattern for family in (analysis, *families) for pattern in _patterns_of(family)]
        self.run.rules = {p.name: RuleStats() for p in patterns if p.family is not analysis}
        context = {CONTEXT_NAME: self._lifted}
        patterns = [p for p in patterns if all(holds(context) for holds in p.preconditions)]
        legalizing = [p for p in patterns if p.family in (analysis, *LEGALIZING.values())]
        node_limit = NODES_PER_VALUE * len(self._lifted.values) + SPARE_NODES
        # Ours end by themselves. Without `chains` they would not, so even they have a limit.
        while self._iterate(legalizing, _LEGALIZING_ALLOWANCE * node_limit, inf):
            pass
        self.run.stop_reason = "saturated"
        while self._iterate(patterns, node_limit, deadline):
            self.run.iterations += 1
            if self.run.iterations >= MAX_ITERATIONS:
                self.run.stop_reason = "iteration limit"
                return

    def _iterate(self, patterns: Sequence[Pattern], node_limit: int, deadline: float) -> bool:
        """Whether to go on: something is new, and the budget lasts."""
        for pattern in patterns:
            for query in self._queries.new_for(pattern):
                self._add_query(pattern, query)
        for table, rows in self._rows.items():
            self._database.insert(table, rows)
        self.run.script += self._rows.items()
        self._rows.clear()
        changed, sizes = self._step(), self._database.sizes()

        def rows_in(*tables: str) -> int:
            return sum(size for name, size in sizes.items() if name.startswith(tables))

        # Matches are counted before they are applied, as one step can make ten times the e-nodes.
        if max(rows_in(*schema.CONSTRUCTORS), rows_in("matches_") / _MATCHES_PER_NODE) > node_limit:
            self.run.stop_reason = "node limit"
            return False
        new_keys = self._database.texts("new_keys") if sizes["new_keys"] else []
        for name, *numbers in sorted(map(str.split, new_keys)):
            if time.monotonic() > deadline:
                break
            matches = self._matches[name]
            matches.keys.append(tuple(map(int, numbers)))
            for pattern in matches.patterns:
                self._derive(pattern, matches, matches.keys[-1])
        if changed and time.monotonic() > deadline:
            self.run.stop_reason = "time limit"
            return False
        return changed or bool(self._rows)

    def _step(self) -> bool:
        commands = []
        for part, rules in self._rulesets.items():
            name = f"{part}_{len(rules)}"
            combined = f"(unstable-combined-ruleset {name} {' '.join(rules)})"
            commands += [combined] * (combined not in self._combined)
            self._combined.add(combined)
            commands.append(f"(run-schedule ({'saturate' if part == 'analyse' else 'run'} {name}))")
        self.run.script += [command for command in commands if " report_" not in command]
        reports = [output.report for output in self._database.execute("".join(commands))]
        times = reports[0].search_and_apply_time_per_rule
        for name, matches in reports[0].num_matches_per_rule.items():
            if matches and (stats := self._rulesets["apply"][name]):
                stats.matches += matches
                stats.seconds += times[name].total_seconds()
        return any(report.updated for report in reports)

    def _add_query(self, pattern: Pattern, query: Query) -> None:
        # A rule that leaves Python nothing to work out is a plain egglog rule.
        direct = [] if pattern.key else list(self._actions(pattern, ()))
        if direct and not any(actions.row for actions in direct):
            for actions in direct:
                self._add_right_side(pattern, query.atoms, actions)
            return
        name = _digest(*query.atoms, *pattern.key_columns)
        columns = " ".join(f"?{each}" for each in query.sorts)
        matches = self._matches.setdefault(name, _Matches(name, f"(matches_{name} {columns})"))
        self._database.declare(
            f"matches_{name}", relation(f"matches_{name}", [*query.sorts.values()])
        )
        key = f'({self._keys_table(pattern.key_sorts)} "{name}" {" ".join(pattern.key_columns)})'
        part = "analyse" if pattern.family is analysis else "match"
        self._add_rule(part, f"match_{name}", query.atoms, [matches.atom, key])
        matches.patterns.append(pattern)
        for known in matches.keys:
            self._derive(pattern, matches, known)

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
        part = "analyse" if pattern.family is analysis else "apply"
        label = re.sub(r"[^A-Za-z-]", "_", pattern.name)
        name = f"rule_{label}_{_digest(*query, *actions.lines)}"
        self._add_rule(part, name, query + actions.atoms, actions.lines)
        self._rulesets[part][name] = self.run.rules.get(pattern.name)

    def _add_rule(self, part: str, name: str, query: list[str], actions: list[str]) -> None:
        self._database.declare(name, rule(name, query, actions))
        self._rulesets[part].setdefault(name)


def _digest(*texts: str) -> str:
    """Equal rules have one name in every model, so a thread declares each once."""
    return blake2s("\n".join(texts).encode(), digest_size=6).hexdigest()
