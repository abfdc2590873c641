"""Running the rules in egglog, under a budget.

egglog finds each rule's matches and their keys. Python works out the right side for each new key,
and egglog then applies it to every match that has that key.
"""

import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2s
from itertools import product
from typing import Any

from egglog import bindings

from egraph.errors import InputError
from egraph.ir import Value
from egraph.ir.inference import TermTypeError
from egraph.rules import FAMILIES, LEGALIZING
from egraph.rules.expressions import Expr, evaluator, variables_in
from egraph.rules.language import CONTEXT, Family, rules_of
from egraph.rules.ops import Op, Original
from egraph.rules.terms import NotApplicableError
from egraph.saturation.actions import Actions
from egraph.saturation.analysis import analysis
from egraph.saturation.database import Database, Declaration, Row, database, relation, rule
from egraph.saturation.lift import Lifted
from egraph.saturation.nodes import UNARY
from egraph.saturation.patterns import IT, Pattern, Slot

#: The improving rules stop after this many iterations,
MAX_ITERATIONS = 128
#: or once there are this many e-nodes for each value of the model, and this many more.
NODES_PER_VALUE, SPARE_NODES = 40, 5000
_LEGALIZING_ALLOWANCE = 4

(_CONTEXT,) = variables_in(CONTEXT)
_OURS = (analysis, *FAMILIES.values())
_SORTS = {"Op": Op, "Original": Original, "Value": Value}
_PRELUDE = Declaration(
    """(sort Tensor)
(constructor Leaf ({}) Tensor)
(constructor Cast ({} Tensor) Tensor)
(constructor Transpose ({} Tensor) Tensor)
(constructor Reshape ({} Tensor) Tensor)
(function elements (Tensor) i64 :merge (min old new))
(function shape (Tensor) {} :merge old)
(function unrounded (Tensor {}) Tensor :merge old)""",
    ("Value", *(sort for _, sort in UNARY.values()), "Shape", "Rounding"),
)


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

    #: `saturated`, or the budget that ran out: `iteration limit`, `node limit` or `time limit`.
    stop_reason: str = "saturated"
    iterations: int = 0
    rules: dict[str, RuleStats] = field(default_factory=lambda: defaultdict(RuleStats))
    declared: Mapping[str, Declaration] = field(default_factory=dict)
    #: Every command after the model was loaded, and every table's new rows, in order.
    script: list[str | tuple[str, list[Row]]] = field(default_factory=list)


@dataclass(frozen=True)
class Tables:
    """The e-graph as saturation left it."""

    frozen: dict[str, bindings.FrozenFunction]
    #: Reads a number under 2**31, which egglog stores in place and not in the e-graph.
    number: Callable[[bindings.Value], int]


@dataclass
class _Candidates:
    """The ops or constants that pass some guards."""

    name: str
    guards: list[Callable[[Mapping[str, Any]], Any]]
    tested: int = 0
    arities: set[int] = field(default_factory=set)


@dataclass
class _Matcher:
    """A query for ops of fixed arities, and the rules that share it."""

    name: str
    columns: str
    patterns: list[tuple[Pattern, Family]] = field(default_factory=list)
    keys: list[tuple[int, ...]] = field(default_factory=list)


@lru_cache(64)
def patterns_of(family: Family) -> list[Pattern]:
    try:
        return list(map(Pattern, rules_of(family)))
    except TermTypeError as error:
        raise InputError(f"a rule of {family!r} is ill-typed: {error}.") from None


def saturate(lifted: Lifted, families: Sequence[Family], deadline: float) -> tuple[Run, Tables]:
    with database() as opened:
        session = Session(opened, lifted)
        session.saturate(families, deadline)
        frozen, number = opened.egraph.freeze().functions, opened.egraph.value_to_i64
        kept = {name: frozen[name] for name in ("Named", *_constructors(opened))}
    return session.run, Tables(kept, number)


class Session:
    def __init__(self, opened: Database, lifted: Lifted) -> None:
        self._database, self._lifted = opened, lifted
        self.run = Run(declared=opened.declared)
        self._patterns: list[tuple[Pattern, Family]] = []
        self._candidates: dict[tuple[str, tuple[Expr, ...]], _Candidates] = {}
        self._by_slot: dict[int, _Candidates] = {}
        self._instances: set[tuple[Pattern, tuple[int, ...]]] = set()
        self._matchers: dict[str, _Matcher] = {}
        self._rows: dict[str, list[Row]] = defaultdict(list)
        #: The egglog rules of each part of an iteration, and the name of ours behind each.
        self._rulesets: dict[str, dict[str, str | None]] = {
            "apply": {},
            "analyse": {},
            "match": {},
            "report": {},
        }
        self._counts: tuple[int, ...] = ()
        self._combined: set[str] = set()
        self._tables: dict[tuple[str, ...], str] = {}
        self._fixed: dict[Pattern, Actions] = {}
        self._node_count = 0

    def saturate(self, families: Sequence[Family], deadline: float) -> None:
        """Legalize to the end, whatever the time, and then improve while the budget lasts."""
        node_limit = NODES_PER_VALUE * len(self._lifted.values) + SPARE_NODES
        self._load()
        self._enable([analysis, *(f for f in families if f in LEGALIZING.values())])
        # Ours end by themselves. Without `chains` they would not, so even they have a limit.
        while self._iterate() and self._node_count <= _LEGALIZING_ALLOWANCE * node_limit:
            pass
        self._enable([family for family in families if family not in LEGALIZING.values()])
        while self._iterate():
            self.run.iterations += 1
            spent = {
                "iteration limit": self.run.iterations >= MAX_ITERATIONS,
                "node limit": self._node_count > node_limit,
                "time limit": time.monotonic() > deadline,
            }
            if any(spent.values()):
                self.run.stop_reason = next(name for name, is_spent in spent.items() if is_spent)
                break
        self.run.rules = dict(self.run.rules)

    def _load(self) -> None:
        declare = self._database.declare
        declare("prelude", _PRELUDE)
        declare("Named", Declaration("(constructor Named (i64) Tensor)"))
        declare("new_keys", relation("new_keys", ["String"]))
        declare("forget", rule("forget", ["(new_keys ?k)"], ["(delete (new_keys ?k))"]))
        self._rulesets["report"]["forget"] = None
        for sort in _SORTS:
            declare(f"passes_{sort}", relation(f"passes_{sort}", ["String", sort]))
        # In a fixed order, so that a result does not depend on the models that came before.
        for arity in sorted({*range(4), *(len(r[0]) - 2 for r in self._lifted.rows.values())}):
            self._declare_arity(arity)
        for constructor, rows in self._lifted.rows.items():
            operands = [f"?{at}" for at in range(len(rows[0]) - 2)]
            named = " ".join(f"(Named {operand})" for operand in operands)
            action = {
                "Analyses": "(set (elements (Named ?y)) ?head) (set (shape (Named ?y)) ?0)",
                "Copy": "(union (Named ?y) (Named ?0))",
                f"Original{len(operands)}": f"({constructor} ?head (Named ?y) {named})",
            }.get(constructor, f"(union (Named ?y) ({constructor} ?head {named}))")
            table = f"rows_{constructor}"
            query = f"({table} ?y ?head {' '.join(operands)})"
            declare(table, relation(table, ["i64"] * len(rows[0])))
            declare(f"load_{constructor}", rule(f"load_{constructor}", [query], [action]))
            self._database.insert(table, rows)
        names = " ".join(f"load_{constructor}" for constructor in self._lifted.rows)
        self._database.execute(f"(unstable-combined-ruleset loading {names}) (run loading 1)")

    def _declare_arity(self, arity: int) -> None:
        self._database.arities.add(arity)
        apply, original, tensors = f"Apply{arity}", f"Original{arity}", ["Tensor"] * arity
        template = f"(constructor {apply} ({' '.join(['{}', *tensors])}) Tensor)"
        self._database.declare(apply, Declaration(template, ["Op"]))
        self._database.declare(original, relation(original, ["Original", "Tensor", *tensors]))

    def _enable(self, families: Sequence[Family]) -> None:
        self._patterns += [
            (pattern, family) for family in families for pattern in patterns_of(family)
        ]
        for pattern, family in self._patterns:
            if family is not analysis:
                self.run.rules.setdefault(pattern.name, RuleStats())

    def _iterate(self) -> bool:
        """Whether anything is new."""
        by_type = self._lifted.numbering.by_type
        counts = len(self._patterns), *(len(by_type[sort]) for sort in _SORTS.values())
        for pattern, family in self._patterns if counts != self._counts else ():
            for lengths in self._lengths(pattern):
                self._instantiate(pattern, family, lengths)
        self._counts = counts
        rows, self._rows = self._rows, defaultdict(list)
        for table, new in rows.items():
            self._database.insert(table, new)
        self.run.script += rows.items()
        changed = self._step()
        sizes = self._database.sizes()
        self._node_count = sum(sizes[name] for name in _constructors(self._database))
        new_keys = self._database.texts("new_keys") if sizes["new_keys"] else []
        for name, *numbers in sorted(map(str.split, new_keys)):
            matcher, key = self._matchers[name], tuple(map(int, numbers))
            matcher.keys.append(key)
            for pattern, family in matcher.patterns:
                self._derive(pattern, family, matcher, key)
        return changed or bool(self._rows)

    def _step(self) -> bool:
        commands = []
        for part, rules in self._rulesets.items():
            name = f"{part}_{len(rules)}"
            if rules and name not in self._combined:
                self._combined.add(name)
                commands.append(f"(unstable-combined-ruleset {name} {' '.join(rules)})")
            if rules:
                commands.append(
                    f"(run-schedule ({'saturate' if part == 'analyse' else 'run'} {name}))"
                )
        self.run.script += [command for command in commands if " report_" not in command]
        reports = [output.report for output in self._database.execute("".join(commands))]
        report = reports[0]
        times = report.search_and_apply_time_per_rule
        for name, matches in report.num_matches_per_rule.items():
            if matches and (ours := self._rulesets["apply"].get(name)):
                self.run.rules[ours].matches += matches
                self.run.rules[ours].seconds += times[name].total_seconds()
        return any(report.updated for report in reports)

    def _lengths(self, pattern: Pattern) -> Iterator[dict[str, int]]:
        """Each number of operands that the pattern's lists could have, if its ops occur at all."""
        choices: dict[str, set[int]] = {}
        for slot in pattern.slots:
            arities = self._passing(slot, pattern.sorts[slot.variable.name]).arities
            lengths = {
                arity - len(slot.operands) for arity in arities if arity >= len(slot.operands)
            }
            if slot.rest:
                lengths = choices[slot.rest] = lengths & choices.get(slot.rest, lengths)
            if not (lengths if slot.rest else 0 in lengths):
                return
        for chosen in product(*map(sorted, choices.values())):
            if (pattern, chosen) not in self._instances:
                self._instances.add((pattern, chosen))
                yield dict(zip(choices, chosen, strict=True))

    def _passing(self, slot: Slot, sort: str) -> _Candidates:
        """Tests the slot's guards on whatever has been numbered since it last did."""
        found = self._by_slot.get(id(slot)) or self._candidates.get((sort, slot.guards))
        if found is None:
            names = [getattr(guard.function, "__name__", "").strip("_") for guard in slot.guards]
            name = f"{'+'.join(names)}-{len(self._candidates)}"
            found = _Candidates(name, list(map(evaluator, slot.guards)))
            self._candidates[sort, slot.guards] = found
        self._by_slot[id(slot)] = found
        numbering = self._lifted.numbering
        numbers, bindings = numbering.by_type[_SORTS[sort]], {_CONTEXT: self._lifted}
        for number in numbers[found.tested :]:
            item = bindings[IT.name] = numbering.items[number]
            for guard in found.guards:
                if not guard(bindings):
                    break
            else:
                found.arities.add(0 if sort == "Value" else item.arity)
                if found.guards:
                    self._rows[f"passes_{sort}"].append((found.name, number))
        found.tested = len(numbers)
        return found

    def _instantiate(self, pattern: Pattern, family: Family, lengths: Mapping[str, int]) -> None:
        lists = {name: [f"{name}.{at}" for at in range(n)] for name, n in lengths.items()}
        sorts = pattern.sorts | {name: "Tensor" for names in lists.values() for name in names}
        query = list(pattern.atoms)
        for slot in pattern.slots:
            sort, f = sorts[slot.variable.name], f"?{slot.variable.name}"
            operands = [f"?{name}" for name in (*slot.operands, *lists.get(slot.rest or "", ()))]
            if sort == "Original":
                query.append(f"(Original{len(operands)} {f} ?{slot.term} {' '.join(operands)})")
            else:
                constructor = "Leaf" if sort == "Value" else f"Apply{len(operands)}"
                query.append(f"(= ?{slot.term} ({' '.join([constructor, f, *operands])}))")
            if slot.guards:
                query.append(f'(passes_{sort} "{self._passing(slot, sort).name}" {f})')

        if not pattern.key and self._apply_directly(pattern, family, query):
            return
        key = " ".join(f"?{name}" for name in pattern.key) or "0"
        name, declare = _digest(*query, key), self._database.declare
        if name not in self._matchers:
            matcher = self._matchers[name] = _Matcher(name, " ".join(f"?{each}" for each in sorts))
            declare(f"matches_{name}", relation(f"matches_{name}", list(sorts.values())))
            declare(f"keys_{name}", relation(f"keys_{name}", _key_sorts(pattern)))
            found = [f"(matches_{name} {matcher.columns})", f"(keys_{name} {key})"]
            declare(f"match_{name}", rule(f"match_{name}", query, found))
            text = " ".join(f'" " (to-string {column})' for column in key.split())
            declare(
                f"report_{name}",
                rule(f"report_{name}", found[1:], [f'(new_keys (+ "{name}" {text}))']),
            )
            self._rulesets["report"][f"report_{name}"] = None
        matcher = self._matchers[name]
        matcher.patterns.append((pattern, family))
        self._rulesets["analyse" if family is analysis else "match"][f"match_{name}"] = None
        for known in matcher.keys:
            self._derive(pattern, family, matcher, known)

    def _apply_directly(self, pattern: Pattern, family: Family, query: list[str]) -> bool:
        """A rule that leaves Python nothing to work out is a plain egglog rule."""
        every = list(self._actions(pattern, family, {}))
        if any(actions.row for actions in every):
            return False
        for actions in every:
            self._add_rule(pattern, family, query, actions.lines)
        return True

    def _derive(
        self, pattern: Pattern, family: Family, matcher: _Matcher, key: tuple[int, ...]
    ) -> None:
        items = self._lifted.numbering.items
        bindings = {name: items[number] for name, number in zip(pattern.key, key, strict=False)}
        for actions in self._actions(pattern, family, bindings):
            form = pattern.name, matcher.name, *actions.atoms, *actions.lines
            if (table := self._tables.get(form)) is None:
                table = self._tables[form] = f"derived_{_digest(*form)}"
                for arity in sorted(actions.arities):
                    self._declare_arity(arity)
                self._database.declare(table, relation(table, _key_sorts(pattern) + actions.sorts))
                columns = [f"?{name}" for name in pattern.key] or ["0"]
                columns += [f"?.{at}" for at in range(len(actions.row))]
                query = [
                    f"(matches_{matcher.name} {matcher.columns})",
                    f"({table} {' '.join(columns)})",
                ]
                self._add_rule(pattern, family, query + actions.atoms, actions.lines)
            self._rows[table].append((*key, *actions.row))

    def _actions(
        self, pattern: Pattern, family: Family, bindings: dict[str, Any]
    ) -> Iterator[Actions]:
        bindings[_CONTEXT] = self._lifted
        try:
            for equation in pattern.equations(bindings):
                actions = self._fixed.get(pattern) or Actions(self._lifted, pattern, equation)
                if pattern.is_fixed:
                    self._fixed[pattern] = actions
                yield actions
        except TermTypeError as error:
            # Only a model whose shapes contradict each other gets one of ours here.
            if family not in _OURS:
                raise IllTypedRuleError(f"rule {pattern.name!r} is ill-typed: {error}.") from None
        except NotApplicableError as error:
            refusals = self.run.rules[pattern.name].refusals if error.args else set()
            if error.args and not (family in _OURS or refusals):
                warnings.warn(f"rule {pattern.name!r} was not applied: {error}.", stacklevel=1)
            refusals.update(error.args)

    def _add_rule(
        self, pattern: Pattern, family: Family, query: list[str], lines: list[str]
    ) -> None:
        name = f"{re.sub(r'[^A-Za-z0-9-]', '_', pattern.name)}_{_digest(*query, *lines)}"
        name = name if name[0].isalpha() else f"rule{name}"
        self._database.declare(name, rule(name, query, lines))
        self._rulesets["analyse" if family is analysis else "apply"][name] = pattern.name


def _constructors(opened: Database) -> list[str]:
    return ["Leaf", "Cast", "Transpose", "Reshape", *(f"Apply{n}" for n in sorted(opened.arities))]


def _key_sorts(pattern: Pattern) -> list[str]:
    """A relation needs a column, so an empty key is a 0."""
    return [pattern.sorts[name] for name in pattern.key] or ["i64"]


def _digest(*texts: str) -> str:
    """Equal rules have one name in every model, so a thread declares each once."""
    return blake2s("\n".join(texts).encode(), digest_size=6).hexdigest()
