"""Families of rules as one egglog program."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache

from egglog import EGraph, ruleset

from rules import LEGALIZING, Family, groundwork

# egglog's Python layer keeps the ruleset that is being built in a global.
_compiling = threading.Lock()


@dataclass(frozen=True, eq=False)
class RuleProgram:
    #: Declares the rulesets `loading`, `groundwork`, `legalizing` and `improving`.
    text: str
    #: The tables of facts that some rule reads or writes.
    tables: frozenset[str]
    #: Those of the families, without the groundwork.
    rule_names: tuple[str, ...]


@lru_cache(16)
def compile_families(families: tuple[Family, ...]) -> RuleProgram:
    phases: dict[str, list[Family]] = {
        "loading": [groundwork.loading],
        "groundwork": [groundwork.plans, groundwork.analysis],
        "legalizing": [family for family in families if family in LEGALIZING.values()],
        "improving": [family for family in families if family not in LEGALIZING.values()],
    }
    with _compiling:
        egraph = EGraph(save_egglog_string=True)
        for phase, members in phases.items():
            rules = ruleset(name=phase)
            for family in members:
                rules.register(family)
            egraph.run(rules)
        text = egraph.as_egglog_string
        del egraph
    # A ruleset's name gains that of this module.
    text = re.sub(r"^\(run-schedule .*\n", "", text.replace(f"{__name__}.", ""), flags=re.MULTILINE)
    return RuleProgram(
        text,
        frozenset(re.findall(r"^\(relation (\S+)", text, flags=re.MULTILINE)),
        tuple(re.findall(r':ruleset (?:legalizing|improving) :name "(.*?)"', text)),
    )
