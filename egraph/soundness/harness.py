"""Each rule alone, on sample graphs: whatever it makes equal must have the same bits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from egglog.declarations import RuleDecl

from egraph import formats
from egraph.api import saturate
from egraph.ir import Program
from egraph.ir.graph import Array
from egraph.soundness.agreement import find_disagreement
from egraph.soundness.samples import sample_models
from egraph.targets import Target, load
from rules import FAMILIES, Family
from rules.language import Rule
from rules.program import equates, rules_of

#: Between them these lack kernels and casts of every sort, so that every rule has work to do.
_TARGETS = ("any", "onnxruntime-cpu", "TOSA-1.0+INT+FP")


@cache
def _targets() -> list[Target]:
    """Without what their kernels do wrong, which would only keep rules from firing."""
    return [
        replace(target, rows=tuple(row for row in target.rows if row.verb != "departs"))
        for target in map(load, _TARGETS)
    ]


@dataclass(frozen=True)
class Counterexample:
    #: Two terms that the rule made equal,
    first: str
    second: str
    #: how they differ,
    detail: str
    #: and on what.
    inputs: dict[str, Array] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.first} is not {self.second}: {self.detail}"


@dataclass(frozen=True)
class RuleCheck:
    rule: str
    #: Whether the rule matched in any of the graphs. If not, nothing was learnt of it.
    fired: bool
    counterexample: Counterexample | None

    @property
    def passed(self) -> bool:
        return self.fired and self.counterexample is None

    def __str__(self) -> str:
        if self.counterexample:
            return f"{self.rule}: unsound. {self.counterexample}"
        return f"{self.rule}: " + ("no counterexample" if self.fired else "never fired")


def check_rules(
    family: Family, models: Iterable[object] | None = None, *, seed: int = 0
) -> list[RuleCheck]:
    """Look for a counterexample to each rule of `family` that makes terms equal.

    The graphs are `models`, or else small ones with every pair of common ops and of casts. Passing
    is evidence, and no proof.
    """
    programs = [formats.read(model) for model in (sample_models() if models is None else models)]
    # The rules that only derive facts are always there, as the others read those facts.
    supporting = [
        each
        for member in dict.fromkeys([*FAMILIES.values(), family])
        for each in rules_of(member)
        if not equates(each)
    ]
    return [_check(each, supporting, programs, seed) for each in rules_of(family) if equates(each)]


def _check(
    checked: Rule, supporting: Sequence[Rule], programs: Sequence[Program], seed: int
) -> RuleCheck:
    name = _name(checked) or str(checked)
    others = set(map(_name, supporting))
    alone: list[str | Family] = [lambda: [*supporting, checked], *(f"-{ours}" for ours in FAMILIES)]
    fired = False
    for program in programs:
        space = saturate(program, _targets(), "exact", rules=alone)
        if any(stats.matches for rule, stats in space.rules.items() if rule not in others):
            fired = True
            if found := find_disagreement(space.terms, seed):
                return RuleCheck(name, fired, Counterexample(*found))
    return RuleCheck(name, fired, None)


def _name(rule: Rule) -> str | None:
    return rule.decl.name if isinstance(rule.decl, RuleDecl) else None
