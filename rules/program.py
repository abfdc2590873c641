"""Families of rules as one egglog program."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import get_type_hints

from egglog import EGraph, ruleset, var
from egglog.declarations import RuleDecl, UnionDecl

from rules import FAMILIES, LEGALIZING, Family, groundwork
from rules.language import Rule

#: Follows each step of the rules. A half-done operand list would look like a new one.
SETTLING = "(saturate (run planning)) (run tidying) (saturate (run groundwork))"

# egglog's Python layer resolves declarations lazily, in state that threads share.
_compiling = threading.RLock()


@dataclass(frozen=True, eq=False)
class RuleProgram:
    #: Declares the rulesets `loading`, `legalizing` and `everything`, and those of `SETTLING`.
    text: str
    #: The tables of facts that some rule reads or writes.
    tables: frozenset[str]
    #: Those of the families, without the groundwork.
    rule_names: tuple[str, ...]
    groundwork_names: frozenset[str]


def rules_of(family: Family) -> list[Rule]:
    """A family's rules. Each of its parameters is a pattern variable of the annotated sort."""
    sorts = get_type_hints(family)
    sorts.pop("return", None)
    with _compiling:
        return list(family(**{name: var(name, sort) for name, sort in sorts.items()}))


def equates(rule: Rule) -> bool:
    """Whether the rule makes terms equal, and does not just derive facts about them."""
    if not isinstance(rule.decl, RuleDecl):
        return True
    return any(isinstance(action, UnionDecl) for action in rule.decl.head)


@lru_cache(16)
def compile_families(families: tuple[Family, ...]) -> RuleProgram:
    with _compiling:
        phases: dict[str, list[Rule]] = {
            "loading": rules_of(groundwork.loading),
            "planning": rules_of(groundwork.plans),
            "tidying": rules_of(groundwork.identities),
            "groundwork": rules_of(groundwork.analysis),
            "legalizing": [],
            "improving": [],
        }
        for family in families:
            phase = "legalizing" if family in LEGALIZING.values() else "improving"
            for rule in rules_of(family):
                # Groundwork runs to its end with no budget, so it takes no rule of a user's.
                is_fact = family in FAMILIES.values() and not equates(rule)
                phases["groundwork" if is_fact else phase].append(rule)
        egraph = EGraph(save_egglog_string=True)
        try:
            for phase, rules in phases.items():
                egraph.run(ruleset(*rules, name=phase))
            text = egraph.as_egglog_string
        finally:
            # Only this thread can free the e-graph, and a cycle would leave it to the collector.
            vars(egraph._state).clear()
    # A ruleset's name gains that of this module.
    text = re.sub(r"^\(run-schedule .*\n", "", text.replace(f"{__name__}.", ""), flags=re.MULTILINE)
    text += "(unstable-combined-ruleset everything legalizing improving)\n"
    return RuleProgram(
        text,
        frozenset(re.findall(r"^\(relation (\S+)", text, flags=re.MULTILINE)),
        tuple(re.findall(r':ruleset (?:legalizing|improving) :name "(.*?)"', text)),
        frozenset(
            re.findall(r':ruleset (?:loading|planning|tidying|groundwork) :name "(.*?)"', text)
        ),
    )
