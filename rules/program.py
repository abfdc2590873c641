"""Families of rules as one egglog program."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import get_type_hints

from egglog import EGraph, ruleset, var

from rules import LEGALIZING, Family, groundwork
from rules.language import Rule

# egglog's Python layer resolves declarations lazily, in state that threads share.
_compiling = threading.RLock()


@dataclass(frozen=True, eq=False)
class RuleProgram:
    #: Declares the rulesets `loading`, `groundwork`, `legalizing` and `improving`.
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


@lru_cache(16)
def compile_families(families: tuple[Family, ...]) -> RuleProgram:
    phases: dict[str, list[Family]] = {
        "loading": [groundwork.loading],
        "groundwork": [groundwork.plans, groundwork.identities, groundwork.analysis],
        "legalizing": [family for family in families if family in LEGALIZING.values()],
        "improving": [family for family in families if family not in LEGALIZING.values()],
    }
    with _compiling:
        egraph = EGraph(save_egglog_string=True)
        try:
            for phase, members in phases.items():
                rules = [rule for family in members for rule in rules_of(family)]
                egraph.run(ruleset(*rules, name=phase))
            text = egraph.as_egglog_string
        finally:
            del egraph  # Only this thread can free it.
    # A ruleset's name gains that of this module.
    text = re.sub(r"^\(run-schedule .*\n", "", text.replace(f"{__name__}.", ""), flags=re.MULTILINE)
    return RuleProgram(
        text,
        frozenset(re.findall(r"^\(relation (\S+)", text, flags=re.MULTILINE)),
        tuple(re.findall(r':ruleset (?:legalizing|improving) :name "(.*?)"', text)),
        frozenset(re.findall(r':ruleset (?:loading|groundwork) :name "(.*?)"', text)),
    )
